"""Folders of frames and files of several, in any depth and format."""

import av
import numpy as np
import OpenEXR
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from support import squares
from support.videos import blocks, quarters
from trt_vos.runtime.media.sources.opening import open_source

FRAMES = blocks(5)
GREY = FRAMES[..., 1]


def pictures(path):
    source = open_source(path)
    forward = np.array([x.rgb for x in source.frames()])
    assert np.array_equal([x.rgb for x in source.backward(0, len(forward) - 1)], forward[::-1])
    return forward


def assert_shows(found, expected, tolerance=0):
    expected = np.broadcast_to(expected.reshape(*expected.shape[:3], -1), found.shape)
    assert np.abs(np.array([*map(quarters, found)]) - [*map(quarters, expected)]).max() <= tolerance


def encoded(path, codec, pixels, frames, form):
    with av.open(str(path), "w") as container:
        stream = container.add_stream(codec, 25, height=48, width=64, pix_fmt=pixels)
        for values in frames:
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(values), form)
            container.mux(stream.encode(frame.reformat(format=pixels)))
        container.mux(stream.encode(None))
    return path


@pytest.mark.parametrize("name", ["a.tif", "a.png", "a.apng", "a.webp", "a.avif"])
def test_each_picture_of_an_animation_or_stack_is_a_frame(name, tmp_path):
    first, *rest = map(Image.fromarray, FRAMES)
    how = {} if name == "a.tif" else {"duration": 100, "quality": 95}
    first.save(tmp_path / name, save_all=True, append_images=rest, **how)
    assert_shows(pictures(tmp_path / name), FRAMES, 4)
    assert open_source(tmp_path / name).rate == (24 if name == "a.tif" else 10)


def test_a_phones_jpeg_and_a_tiffs_thumbnail_add_no_frames(tmp_path, caplog):
    first, second = map(Image.fromarray, FRAMES[:2])
    first.save(tmp_path / "a.jpg", "MPO", save_all=True, append_images=[second])
    for rgb in (FRAMES[0, ::4, ::4], *FRAMES[:2]):
        tifffile.imwrite(tmp_path / "a.tif", rgb, append=True, metadata=None)
    assert len(pictures(tmp_path / "a.jpg")) == 1
    assert_shows(pictures(tmp_path / "a.tif"), FRAMES[:2])
    assert "1 smaller" in caplog.text


ON_A_SCALE = {
    "8 bits in 16": GREY.astype(np.uint16),
    "12 bits": GREY * np.uint16(16),
    "14 bits, signed": GREY * np.int16(64),
    "16 bits": GREY * np.uint16(257),
    "16-bit RGB": FRAMES * np.uint16(257),
    "half floats": (GREY / 255).astype(np.float16),
    "doubles": GREY / 255,
    "floats to 255": GREY.astype(np.float32),
    "float RGB": (FRAMES / 255).astype(np.float32),
}


@pytest.mark.parametrize("kind", ON_A_SCALE)
@pytest.mark.parametrize("is_stack", [False, True])
def test_deep_frames_on_a_usual_scale_read_as_in_8_bits(kind, is_stack, tmp_path):
    values = ON_A_SCALE[kind]
    how = {"compression": "lzw", "photometric": "rgb" if values.ndim == 4 else "minisblack"}
    for n, content in enumerate([values] if is_stack else values):
        tifffile.imwrite(tmp_path / f"{n}.tif", content, **how)
    found = pictures(tmp_path / "0.tif" if is_stack else tmp_path)
    assert_shows(found, FRAMES if values.ndim == 4 else GREY, 1)


@pytest.mark.parametrize("name", ["%d.png", "%d.tif", "clip.mkv"])
def test_a_narrow_range_is_stretched_alike_for_the_whole_clip(name, tmp_path, caplog):
    thermal = 29000 + GREY.astype(np.uint16)
    thermal[:, 0, 0] = 65535  # a dead pixel
    codec = {"png": "png", "tif": "tiff", "mkv": "ffv1"}[name[-3:]]
    pixels = "gray16be" if codec == "png" else "gray16le"
    found = pictures(encoded(tmp_path / name, codec, pixels, thermal, "gray16le"))
    assert_shows(found, ((GREY - 20) * 1.6).clip(0, 255).astype(np.uint8), 1)
    assert "from 29020 to 29180" in caplog.text


def test_floats_with_holes_and_any_range_are_stretched(tmp_path):
    depths = GREY / np.float32(10) - 9
    depths[:, 0, :2] = np.nan, np.inf
    tifffile.imwrite(tmp_path / "a.tif", depths, photometric="minisblack")
    assert_shows(pictures(tmp_path / "a.tif"), ((GREY - 20) * 1.6).clip(0, 255).astype(np.uint8), 1)


@pytest.mark.parametrize(
    ("dtype", "channels"), [(np.float16, "RGBA"), (np.float32, "RGB"), (np.float16, "Y")]
)
def test_linear_exr_gets_the_curve_of_srgb(dtype, channels, tmp_path):
    shown = GREY if channels == "Y" else FRAMES
    linear = ((shown / 255 + 0.055) / 1.055) ** 2.4
    linear[:, :4] = 30  # a highlight
    for n, values in enumerate(linear):
        values = np.dstack([values, np.ones((48, 64))]) if channels == "RGBA" else values
        OpenEXR.File({}, {channels: values.astype(dtype)}).write(str(tmp_path / f"50%d.{n}.exr"))
    assert_shows(pictures(tmp_path), shown, 1)


@pytest.mark.parametrize(
    ("ending", "codec", "pixels"),
    [
        ("dpx", "dpx", "gbrp10le"),
        ("jp2", "jpeg2000", "rgb24"),
        ("sgi", "sgi", "rgb24"),
        ("pfm", "pfm", "gbrpf32le"),
        ("png", "png", "rgb48be"),
        ("qoi", "qoi", "rgb24"),
    ],
)
def test_what_ffmpeg_decodes_works_in_a_folder_by_a_pattern_and_alone(
    ending, codec, pixels, tmp_path
):
    encoded(tmp_path / f"plate.%04d.{ending}", codec, pixels, FRAMES, "rgb24")
    for name in ("", f"plate.%04d.{ending}", f"plate.####.{ending}"):
        assert_shows(pictures(tmp_path / name), FRAMES, 2)
    assert_shows(pictures(tmp_path / f"plate.0002.{ending}"), FRAMES[1:2], 2)


@pytest.mark.parametrize(
    ("frames", "others"),
    [
        ("{}.jpg", ["{}.png"]),
        ("frame_{}.jpg", ["mask_{}.png", "{}_preview.png"]),
        ("{}.jpg", ["{}_mask_left.png", "{}_mask_right.png"]),
        ("shot.{}.jpg", ["poster.png"]),
    ],
)
def test_the_main_sequence_is_taken_and_the_rest_named(frames, others, tmp_path, caplog):
    squares.save(tmp_path, FRAMES, frames)
    for name in others:
        squares.save(tmp_path, GREY > 100, name)
    assert [x.name for x in open_source(tmp_path).paths] == [frames.format(n) for n in range(5)]
    assert all(name.format(0) in caplog.text for name in others)


def test_images_with_no_numbers_are_all_frames(tmp_path):
    for name in ("b", "A", "c"):
        squares.save(tmp_path, FRAMES[:1], f"{name}.png")
    assert [x.name for x in open_source(tmp_path).frames()] == ["A", "b", "c"]


@given(
    st.sets(st.integers(0, 3000), min_size=2, max_size=8),
    st.sampled_from(["{}", "t={:g}s", "{:.3f}", "{:07.2f}"]),
)
def test_names_in_seconds_come_in_the_order_of_time(tmp_path_factory, hundredths, pattern):
    folder, names = (
        tmp_path_factory.mktemp("seconds"),
        [pattern.format(x / 100) for x in sorted(hundredths)],
    )
    for name in names:
        Image.new("RGB", (2, 2)).save(folder / f"{name}.png")
    assert [x.stem for x in open_source(folder).paths] == names


def test_a_counter_after_a_dot_is_no_fraction(tmp_path):
    squares.save(tmp_path, FRAMES, "take2.{}.png", first=8)
    assert [x.stem for x in open_source(tmp_path).paths] == [f"take2.{n}" for n in range(8, 13)]
