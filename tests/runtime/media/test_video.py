import os
import socket
import threading
from contextlib import closing
from fractions import Fraction
from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from support.videos import blocks, quarters, write
from trt_vos import InputError
from trt_vos.runtime.media.sources import video
from trt_vos.runtime.media.sources.decoding import Decoder
from trt_vos.runtime.media.sources.opening import open_source
from trt_vos.runtime.media.sources.viewing import Viewer


def assert_reads_as(path, expected, tolerance=4):
    source = open_source(str(path))
    frames = list(source.frames())
    assert source.problem is None
    assert [x.rgb.shape for x in frames] == [x.shape for x in expected]
    assert source.size == expected[0].shape[:2]
    for frame, rgb in zip(frames, expected, strict=True):
        assert np.abs(quarters(frame.rgb) - quarters(rgb)).max() <= tolerance
    return frames


FORMS = {
    "a.mp4": {},
    "12:30 café.MOV": {"codec": "prores", "pixels": "yuv422p10le"},
    "a.mkv": {},
    "a.webm": {"codec": "libvpx-vp9"},
    "a.avi": {"codec": "mpeg4", "options": {"b": "4M"}},
    "a.ts": {},
    "10-bit.mp4": {"pixels": "yuv420p10le"},
    "709.mp4": {"colour": (1, 1)},
    "709-full.mp4": {"colour": (1, 2)},
    "601-full.mkv": {"colour": (5, 2)},
    "ntsc.mp4": {"rate": Fraction(24000, 1001)},
    "longer-audio.mp4": {"audio_seconds": 2},
    "longer-audio.mkv": {"audio_seconds": 2},
    "variable.mp4": {"milliseconds": [0, 10, 20, 500, 510, 900]},
    "variable.mkv": {"milliseconds": [0, 10, 20, 500, 510, 900]},
    "late.mkv": {"milliseconds": [5000, 5040, 5080, 5120, 5160, 5200]},
}


@pytest.mark.parametrize("name", FORMS)
def test_each_form_gives_the_same_frames(name, tmp_path):
    frames = assert_reads_as(write(tmp_path / name, blocks(6), **FORMS[name]), blocks(6))
    assert [x.name for x in frames] == [f"0000{n}" for n in range(6)]


@pytest.mark.parametrize(
    ("count", "height", "width"), [(1, 48, 64), (3, 64, 36), (3, 47, 61), (2, 2160, 3840)]
)
def test_any_size_and_length(count, height, width, tmp_path):
    frames = blocks(count, height, width)
    how = {"pixels": "yuv444p", "colour": (1, 1), "options": {"preset": "ultrafast"}}
    path = write(tmp_path / "a.mp4", frames, **how)
    assert_reads_as(path, frames)


def test_grey_and_gif(tmp_path):
    grey = blocks(3)[..., [1, 1, 1]]
    assert_reads_as(write(tmp_path / "grey.mkv", grey, "ffv1", "gray"), grey)
    first, *rest = map(Image.fromarray, blocks(4))
    first.save(tmp_path / "a.gif", save_all=True, append_images=rest, duration=80, loop=0)
    assert assert_reads_as(tmp_path / "a.gif", blocks(4))[3].time == Fraction(24, 100)


@pytest.mark.parametrize("turns", range(4))
@pytest.mark.parametrize("is_mirrored", [False, True])
def test_rotation_metadata_is_applied(turns, is_mirrored, tmp_path):
    def prepare(stream):
        stream.set_display_rotation(90 * turns, hflip=is_mirrored)

    upright = np.rot90(blocks(2), turns, (1, 2))
    path = write(tmp_path / "a.mp4", blocks(2), prepare=prepare)
    assert_reads_as(path, upright[:, :, ::-1] if is_mirrored else upright)


def noisy(count):
    return blocks(count) + np.random.default_rng(0).integers(0, 12, (count, 48, 64, 3), np.uint8)


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.webm"])
def test_a_truncated_file_keeps_its_first_frames_and_says_so(name, tmp_path):
    how = {"container_options": {"movflags": "+faststart"}} if name == "a.mp4" else FORMS[name]
    path = write(tmp_path / name, noisy(30), **how)
    whole = [x.rgb for x in open_source(str(path)).frames()]
    os.truncate(path, path.stat().st_size * 6 // 10)
    source = open_source(str(path))
    kept = [x.rgb for x in source.frames()]
    assert 5 < len(kept) < 25 and f"truncated; its first {len(kept)} frames" in source.problem
    assert np.array_equal(kept[:-3], whole[: len(kept) - 3])


def test_what_is_no_video_is_refused(tmp_path):
    path = write(tmp_path / "cut.mp4", noisy(9))
    os.truncate(path, 2000)
    (tmp_path / "notes.txt").write_text("some words\n" * 500)
    (tmp_path / "empty.mp4").touch()
    (tmp_path / "folder").mkdir()
    for name, message in {
        "cut.mp4": "cut off",
        "notes.txt": "no video|not a video",
        "empty.mp4": "not a video",
        "folder": "no images",
        "absent.mp4": "does not exist",
    }.items():
        with pytest.raises(InputError, match=message):
            open_source(str(tmp_path / name))


GROUPS = {
    "a.mp4": {"options": {"g": "12"}},
    "one-keyframe.mp4": {"options": {"x264-params": "keyint=infinite:scenecut=0"}},
    "open.mp4": {"options": {"x264-params": "keyint=12:open-gop=1:scenecut=0:b-adapt=0"}},
    "a.ts": {"options": {"g": "12"}},
    "mpeg2.ts": {"codec": "mpeg2video", "options": {"g": "12", "bf": "2"}},
    "a.mkv": {"options": {"g": "12"}, "milliseconds": [n * n for n in range(200)]},
    "a.webm": {"codec": "libvpx-vp9", "options": {"g": "12", "cpu-used": "8"}},
    "a.avi": {"codec": "mjpeg", "pixels": "yuvj420p"},
    "a.h264": {"options": {"g": "12"}},
}


@pytest.fixture
def decoded(monkeypatch):
    """Gains an item for each frame that is decoded."""

    def counting(decoder, packet):
        pictures = decode(decoder, packet)
        items.extend([1] * len(pictures))
        return pictures

    items, decode = [], Decoder._decode
    monkeypatch.setattr(Decoder, "_decode", counting)
    return items


def plain(frames):
    return [(x.index, x.name, x.time, x.rgb.tobytes()) for x in frames]


@pytest.mark.parametrize("name", GROUPS)
def test_backward_gives_the_same_frames_in_linear_time(name, tmp_path, monkeypatch, decoded):
    monkeypatch.setattr(video, "_HELD_BYTES", 7 * 48 * 64 * 3)
    path = write(tmp_path / name, noisy(200), **GROUPS[name])
    forward = plain(open_source(path).frames())
    decoded.clear()
    assert plain(open_source(path).backward(3, 195)) == forward[195:2:-1]
    assert len(decoded) < 3 * 200


@pytest.mark.parametrize("name", GROUPS)
def test_frame_at_seeks_to_the_very_frame(name, tmp_path, decoded):
    path = write(tmp_path / name, noisy(200), **GROUPS[name])
    counted, unread = open_source(path), open_source(path)
    forward = plain(counted.frames())
    for source, index in product((counted, unread), (199, 100, 143, 144, 3)):
        decoded.clear()
        assert plain([source.frame_at(index)]) == [forward[index]]
        assert len(decoded) < 35 or name in ("one-keyframe.mp4", "a.h264")
    with pytest.raises(InputError, match="ends before frame 200"):
        unread.frame_at(200)
    assert counted.problem is None and unread.problem is None


def test_frames_keep_their_positions_beyond_damage_and_where_seeking_fails(tmp_path, monkeypatch):
    path = write(tmp_path / "a.ts", noisy(200), **GROUPS["a.ts"])
    data = path.read_bytes()
    path.write_bytes(data[: 188 * 100] + data[188 * 160 :])
    forward = plain(open_source(path).frames())
    assert len(forward) < 200 and plain(open_source(path).frames(150)) == forward[150:]
    monkeypatch.setattr(Decoder, "_packets_from", lambda *_: iter(()))
    assert plain(open_source(path).backward(100, 170)) == forward[170:99:-1]


def test_a_network_stream_goes_through_the_same_reader(tmp_path):
    data = write(tmp_path / "a.ts", blocks(6)).read_bytes()
    with socket.create_server(("127.0.0.1", 0)) as server:

        def serve():
            with server.accept()[0] as connection:
                connection.sendall(data)

        threading.Thread(target=serve, daemon=True).start()
        assert_reads_as(f"tcp://127.0.0.1:{server.getsockname()[1]}", blocks(6))


@given(
    st.sets(st.integers(0, 3000), min_size=2, max_size=8),
    st.sampled_from(["{}", "{:04d}", "frame_{}", "cam2 é.{:05d}", "{}_left"]),
    st.sampled_from([".png", ".PNG", ".JPG", ".tiff"]),
)
def test_frames_come_in_the_order_of_their_numbers(tmp_path_factory, numbers, pattern, suffix):
    folder = tmp_path_factory.mktemp("my clips é")
    names = [pattern.format(number) for number in sorted(numbers)]
    for name, rgb in zip(names, blocks(len(names)), strict=True):
        Image.fromarray(rgb).save(folder / f"{name}{suffix}")
    for stray in (".DS_Store", f"._{names[0]}{suffix}", "Thumbs.db", "notes.txt"):
        (folder / stray).write_text("x")
    Image.new("L", (5, 5)).save(folder / "poster.png")
    assert [x.name for x in assert_reads_as(folder, blocks(len(names)))] == names


def test_exif_rotation_and_16_bit_frames(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(blocks(1)[0]).save(tmp_path / "1.jpg", exif=exif)
    upright = np.rot90(blocks(1)[0], -1)
    Image.fromarray(upright[..., 1] * np.uint16(257)).save(tmp_path / "2.png")
    assert_reads_as(tmp_path, [upright, upright[..., [1, 1, 1]]])


def test_a_frame_of_another_size_is_named(tmp_path):
    Image.new("RGB", (9, 9)).save(tmp_path / "1.png")
    Image.new("RGB", (9, 8)).save(tmp_path / "2.png")
    with pytest.raises(InputError, match=r"2\.png is 9x8"):
        list(open_source(str(tmp_path)).frames())


@pytest.mark.parametrize(
    ("name", "codec"),
    [("a.mp4", "libx264"), ("a.mkv", "libx265"), ("a.ts", "libx264"), ("a.h264", "libx264")],
)
def test_a_viewer_gives_the_frames_that_tracking_reads_in_any_order(name, codec, tmp_path):
    noise = np.random.default_rng(0).integers(0, 255, (48, 300, 3), np.uint8)
    frames = [noise[:, n : n + 64] for n in range(120)]
    path = write(tmp_path / name, frames, codec, options={"g": "25", "bf": "3"})
    expected, source = [x.rgb for x in open_source(path).frames()], open_source(path)
    jumps = np.random.default_rng(1).integers(0, 118, 15).tolist()
    with closing(Viewer(source)) as viewer:
        for index in [0, 1, 119, *(x + n for x in jumps for n in (0, 1, 2, 2))]:
            assert np.array_equal(viewer.frame(index).rgb, expected[index]), index
        with pytest.raises(InputError, match="ends before"):
            viewer.frame(120)
    list(source.count_to(None))
    assert source.listed_count() == 120


@pytest.mark.parametrize("matrix", [3, 8, 10, 14])
def test_any_colour_matrix_decodes(matrix, tmp_path, caplog):
    def prepare(stream):
        stream.codec_context.colorspace = matrix

    path = write(tmp_path / "a.mkv", blocks(2), prepare=prepare)
    assert_reads_as(path, blocks(2), 40)
    assert ("rare colour matrix" in caplog.text) == (matrix in (8, 14))


def test_a_change_of_size_is_scaled_and_said(tmp_path):
    parts = [write(tmp_path / f"{n}.h264", blocks(3, 48, n)).read_bytes() for n in (64, 96)]
    (tmp_path / "a.h264").write_bytes(b"".join(parts))
    source = open_source(tmp_path / "a.h264")
    assert [x.rgb.shape for x in source.frames()] == [(48, 64, 3)] * 6
    assert "from 64x48 to 96x48" in source.problem
