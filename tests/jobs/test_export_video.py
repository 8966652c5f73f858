import json
import resource
import shutil
import subprocess
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import OpenEXR
import pytest

from standins.colour_engine import BLUE, RED
from support import squares, videos
from support.running import COMMAND, files_in, masks_in
from support.watching import alpha_in, pictures_in, sound_in, times_in
from trt_vos.runtime.media.planes import planes_of

VIDEOS = [("prores", "a.mov"), ("webm", "a.webm"), ("matte", "a.mov"), ("matte", "a.mp4")]
UNEVEN = [0, 33, 66, 120, 150, 260, 300, 333, 400, 480, 500, 640]  # milliseconds


@pytest.fixture
def track(detecting, cli):
    def run(clip, *flags):
        marks = ("--detect", "person,dog", "--detect-every", 1)
        cli("infer", clip, "--engine", detecting, *marks, "--no-overlay", "--out", "r", *flags)
        return np.array(list(masks_in("r").values()))

    return run


@pytest.mark.parametrize(
    ("kind", "out"), [*VIDEOS, ("blur", "a.mp4"), ("blur", "a.mov"), ("mp4", "a.mp4")]
)
def test_a_video_has_the_masks_and_the_sources_times_and_sound(kind, out, track, cli):
    clip = videos.write("clip.mp4", squares.street(), milliseconds=UNEVEN, audio_seconds=1)
    masks = track(clip)
    assert cli.json("export", "r", "--to", kind, "--out", out, "--hard")["frames"] == 12
    assert times_in(out) == times_in(clip) == [Fraction(x, 1000) for x in UNEVEN]
    assert sound_in(out) == pytest.approx(sound_in(clip), abs=0.01)
    if (kind, out) == ("matte", "a.mp4"):
        assert np.array_equal(alpha_in(out) > 127, masks > 0)
    elif kind not in ("blur", "mp4"):
        assert np.array_equal(alpha_in(out), (masks > 0) * 255)


@pytest.mark.parametrize(("kind", "out"), [*VIDEOS[:2], ("blur", "a.mp4")])
@pytest.mark.parametrize(
    ("clip", "codec", "sound"),
    [
        ("c.webm", "libvpx-vp9", "libopus"),
        ("c.ts", "libx264", "aac"),
        ("c.avi", "mpeg4", "pcm_s16le"),
    ],
)
def test_other_containers_keep_their_times_and_sound(kind, out, clip, codec, sound, track, cli):
    videos.write(clip, squares.street(), codec, audio_seconds=1, audio_codec=sound)
    track(clip)
    cli("export", "r", "--to", kind, "--out", out)
    start = times_in(clip)[0]
    expected = [x - start for x in times_in(clip)]
    assert times_in(out) == pytest.approx(expected, abs=1e-3 if kind == "webm" else 0)
    assert sound_in(out) == pytest.approx(sound_in(clip) - float(start), abs=0.01)


@pytest.mark.parametrize(("kind", "out"), VIDEOS[:2])
def test_part_of_a_clip_starts_at_once_with_its_own_sound(kind, out, track, cli):
    track(videos.write("clip.mp4", squares.street(20), audio_seconds=1), "--start", 5, "--end", 14)
    cli("export", "r", "--to", kind, "--out", out)
    assert times_in(out) == [Fraction(n, 25) for n in range(10)]
    assert sound_in(out) == pytest.approx([videos.TONE_STARTS - 0.2, 0.4], abs=0.01)


def tags_of(picture):
    return picture.colorspace, picture.color_primaries, picture.color_trc


@pytest.mark.parametrize(("kind", "out"), [("prores", "a.mov"), ("blur", "a.mp4")])
def test_ten_bits_and_colour_tags_are_kept(kind, out, track, cli):
    with av.open("clip.mkv", "w") as container:
        stream = container.add_stream("ffv1", 25, width=128, height=96, pix_fmt="yuv420p10le")
        encoder = stream.codec_context
        encoder.colorspace, encoder.color_primaries, encoder.color_trc = 9, 9, 18  # HLG
        for rgb in squares.street(3):
            picture = av.VideoFrame.from_ndarray(rgb, "rgb24")
            picture = picture.reformat(format="yuv420p10le", dst_colorspace=9)
            planes_of(picture)[0][:16, :64] = 402  # half way between two levels of 8 bits
            container.mux(stream.encode(picture))
        container.mux(stream.encode(None))
    assert track("clip.mkv").any()
    cli("export", "r", "--to", kind, "--out", out)
    picture = pictures_in(out)[0]
    assert tags_of(picture) == (9, 9, 18)
    level = planes_of(picture)[0][:8, :32].mean() / 2 ** (picture.format.components[0].bits - 10)
    assert level == pytest.approx(402, abs=1)
    cli("export", "r", "--to", "webm")
    assert "keeps 8" in cli.err


@pytest.mark.parametrize(("kind", "out"), [*VIDEOS[:2], ("blur", "a.mp4")])
@pytest.mark.parametrize("colour", [(1, 1), (6, 2), None])
def test_colours_look_the_same(kind, out, colour, track, cli):
    frames = squares.street(2)
    for rgb in frames:
        rgb[:24, :24] = (200, 120, 160)
    track(videos.write("clip.mp4", frames, colour=colour))
    cli("export", "r", "--to", kind, "--out", out)
    found = pictures_in(out)[0].to_ndarray(format="rgb24")[10, 10]
    assert found.tolist() == pytest.approx([200, 120, 160], abs=4)


@pytest.mark.parametrize(("kind", "out"), VIDEOS[:3])
def test_a_turned_anamorphic_video_comes_out_upright(kind, out, track, cli):
    def prepare(stream):
        stream.set_display_rotation(90)
        stream.codec_context.sample_aspect_ratio = Fraction(4, 3)

    masks = track(videos.write("clip.mp4", squares.street(3), prepare=prepare))
    cli("export", "r", "--to", kind, "--out", out, "--hard")
    assert masks.shape == (3, 128, 96) and np.array_equal(alpha_in(out), (masks > 0) * 255)
    with av.open(out) as container:
        is_kept = container.streams.video[0].sample_aspect_ratio == Fraction(3, 4)
    assert "square pixels" in cli.err if kind == "webm" else is_kept
    if kind != "matte":
        rgb = pictures_in(out)[0].to_ndarray(format="rgb24")
        assert np.median(rgb[masks[0] == 1], 0) == pytest.approx(RED, abs=8)


@pytest.mark.parametrize(("kind", "out"), [*VIDEOS, ("blur", "a.mp4")])
def test_frames_of_an_odd_size_take_a_rate(kind, out, track, cli):
    masks = track(squares.save("frames", squares.street(3, (97, 129))))
    cli("export", "r", "--to", kind, "--out", out, "--fps", "23.976", "--hard")
    assert times_in(out)[2] == pytest.approx(2002 / 24000, abs=1e-3 if kind == "webm" else 1e-9)
    if out.endswith(".mp4"):
        masks = np.pad(masks, [(0, 0), (0, 1), (0, 1)], "edge")
        assert "padded to 130x98" in cli.err
    assert alpha_in(out).shape == masks.shape
    assert kind == "blur" or np.array_equal(alpha_in(out) > 127, masks > 0)


def test_plates_of_16_bits_keep_10(track, cli):
    Path("plates").mkdir()
    for number, rgb in enumerate(squares.street(2)):
        deep = rgb.astype(np.uint16) * 257
        deep[:16, :32], deep[:16, 32:64] = 0x6010, 0x60F0  # one level of 8 bits
        encoder = av.CodecContext.create("png", "w")
        encoder.width, encoder.height, encoder.pix_fmt = 128, 96, "rgb48be"
        [packet] = encoder.encode(av.VideoFrame.from_ndarray(deep, "rgb48le"))
        Path(f"plates/{number}.png").write_bytes(bytes(packet))
    track("plates")
    cli("export", "r", "--to", "prores", "--out", "a.mov")
    luma = planes_of(pictures_in("a.mov")[0])[0].astype(int)
    assert (luma[4, 48] - luma[4, 16]) / 4 == pytest.approx(3, abs=1)


def test_blur_smooths_the_chosen_objects_alone(track, cli):
    frames = squares.street(2)
    for rgb in frames:
        rgb[::2] = rgb[::2] * 0.8
    masks = track(videos.write("clip.mp4", frames, options={"crf": "1"}))
    cli("export", "r", "--to", "blur", "--objects", "person", "--out", "a.mp4")
    luma = planes_of(pictures_in("a.mp4")[0])[0].astype(int)
    stripes = np.abs(np.diff(luma, axis=0, append=0))
    person, dog = (np.median(stripes[masks[0] == x]) for x in (1, 2))
    assert person <= 1 and dog >= 4 and np.median(stripes[masks[0] == 0]) >= 10


def test_grow_shrink_and_feather_move_the_edge(track, cli):
    mask = track(squares.save("frames", squares.street(1)))[0] == 1

    def row(*flags):
        cli("export", "r", "--to", "matte", "--objects", 1, "--overwrite", "--hard", *flags)
        return alpha_in("r-matte.mov")[0, 45].astype(int)

    width = mask[45].sum()
    assert (row("--grow", 4).sum(), row("--grow", -3).sum()) == (
        255 * (width + 8),
        255 * (width - 6),
    )
    soft = row("--feather", 8)
    assert (soft > 127).sum() == width and 12 <= ((soft > 4) & (soft < 251)).sum() <= 18


def test_an_object_keeps_the_part_that_another_covers(colours, cli):
    squares.save("frames", [squares.frame((RED, 20, 20, 60), (BLUE, 40, 40, 10))])
    outlines = ("--polygon", "20,20,80,20,80,80,20,80", "--polygon", "40,40,50,40,50,50,40,50")
    cli("infer", "frames", "--engine", colours, *outlines, "--out", "r")
    cli("export", "r", "--to", "matte", "--objects", 1)
    assert (masks_in("r")["00000"] == 1).sum() == 3500 and (
        alpha_in("r-matte.mov") > 0
    ).sum() == 3600


def test_exr_has_the_plates_numbers_and_a_layer_for_each_object(track, cli):
    names = [{"id": 1, "name": "lead actor.v2"}, {"id": 3, "name": "alpha"}]
    Path("p.json").write_text(json.dumps({"format": 1, "prompts": names}))
    plates = squares.save("plates", squares.street(9), "shot.{}.tif", 1001)
    masks = track(plates, "--prompts", "p.json", "--start", "shot.1002")
    cli("export", "r", "--to", "exr", "--out", "exr", "--hard")
    files = sorted(Path("exr").glob("*.exr"))
    assert [x.name for x in files] == [f"shot.{n}.exr" for n in range(1002, 1010)]
    for path, labels in zip(files, masks, strict=True):
        channels = OpenEXR.File(str(path), separate_channels=True).channels()
        expected = {"lead_actor_v2.A": labels == 1, "dog_2.A": labels == 2}
        expected |= {"alpha_3.A": labels == 3, "A": labels > 0}
        assert channels.keys() == expected.keys()
        assert all(np.array_equal(channels[x].pixels, expected[x]) for x in expected)


def test_a_moved_or_changed_source_is_named(track, cli):
    Path("old").mkdir()
    track(videos.write("old/clip.mp4", squares.street(3)))
    export = ("export", "r", "--to", "matte", "--overwrite")
    Path("old").rename("new")
    assert "old/clip.mp4; pass --video" in cli.refuses(*export)
    cli(*export, "--video", "new/clip.mp4")
    cli(*export, "--video", "new")
    videos.write("graded.mp4", [x // 2 for x in squares.street(3)])
    assert "--accept-changed" in cli.refuses(*export, "--video", "graded.mp4")
    cli(*export, "--video", "graded.mp4", "--accept-changed")
    assert "warning: graded.mp4 differs" in cli.err
    videos.write("small.mp4", videos.blocks(3))
    assert "64x48" in cli.refuses(*export, "--video", "small.mp4", "--accept-changed")
    shutil.copy("new/clip.mp4", ".")  # beside the result
    cli(*export)


def test_an_export_that_fails_leaves_the_earlier_one_and_nothing_else(track, cli):
    track(videos.write("clip.mp4", squares.street(6)))
    orders = [("--to", "prores", "--out", "x/a.mov"), ("--to", "yolo", "--out", "x/set")]
    for order in orders:
        cli("export", "r", *order)
        assert "--overwrite" in cli.refuses("export", "r", *order)
    before = {x: x.is_file() and x.read_bytes() for x in Path("x").rglob("*")}
    Path("r/masks/00004.png").write_bytes(b"damaged")
    for order in orders:
        assert "00004.png" in cli.refuses("export", "r", *order, "--overwrite")
    assert {x: x.is_file() and x.read_bytes() for x in Path("x").rglob("*")} == before


def test_exr_on_a_full_disk_says_so_and_leaves_the_earlier_export(track, cli):
    track(squares.save("frames", squares.street(2)))
    cli("export", "r", "--to", "exr")
    before, limits = files_in("r-exr"), resource.getrlimit(resource.RLIMIT_FSIZE)
    done = subprocess.run(
        [*COMMAND, "export", "r", "--to", "exr", "--overwrite"],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (600, limits[1])),
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.returncode == 1 and "the disk is full" in done.stderr
    assert files_in("r-exr") == before


def test_only_an_export_is_ever_replaced(track, cli):
    track(videos.write("clip.mp4", squares.street(2)))
    export = ("export", "r", "--overwrite", "--to")
    assert "not an export of ours" in cli.refuses(*export, "blur", "--out", "clip.mp4")
    assert "a folder of its own" in cli.refuses(*export, "coco", "--out", "r")
    cli(*export, "coco", "--out", "set")
    cli(*export, "yolo", "--out", "set")
    assert not Path("set/annotations").exists()
    Path("set/notes.txt").write_text("mine")
    assert "notes.txt is not ours" in cli.refuses(*export, "coco", "--out", "set")


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--to prores --out a.mp4", "must end in .mov"),
        ("--to matte --objects cat", "no object 'cat'; it has person, dog, 1, 2"),
        ("--to coco --grow 2", "--grow is for"),
        ("--to webm --fps 30", "keeps its own timing"),
        ("--to cvat --val 0.1", "--val is for --to yolo, coco"),
        ("--to webm --skip-doubtful", "--skip-doubtful is for"),
        ("--to mp4 --background beach.jpg", "neither an image file nor a colour"),
        ("--to gif", "invalid choice"),
    ],
)
def test_a_bad_order_is_refused(flags, cause, track, cli):
    track(videos.write("clip.mp4", squares.street(2)))
    assert cause in cli.refuses("export", "r", *flags.split())
    assert {x.name for x in Path().iterdir()} == {"clip.mp4", "r"}


def test_results_of_the_first_release_export_once_they_are_finished(cli):
    shutil.copytree(Path(__file__).parents[1] / "formats/1/runs", ".", dirs_exist_ok=True)
    cli("export", "complete", "--to", "matte")
    assert np.array_equal(
        alpha_in("complete-matte.mov") > 0, np.array([*masks_in("complete").values()]) > 0
    )
    cli("export", "complete", "--to", "coco")
    assert "has no scores" in cli.err
    assert "--resume" in cli.refuses("export", "forward", "--to", "coco")
