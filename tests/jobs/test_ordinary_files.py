import json
import os
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from standins.colour_engine import BLUE, RED
from support import ordinary_files, squares, videos
from support.ordinary_files import CASES
from support.running import COMMAND, files_in, iou, masks_in
from trt_vos.jobs import opening
from trt_vos.runtime.inference.core import Core
from trt_vos.runtime.masks.labels import areas
from trt_vos.runtime.media.sources.reading import FIRST_READING

DISC = np.asarray(ordinary_files._mask()) > 0
DISC_AREA, SQUARE_AREA = 2909, 1681
# The number of masks, the objects' areas on the first, and what a warning must say.
READ = {
    "multi_page_tiff": (6, {1: DISC_AREA}, None),
    "animated_webp": (6, {1: DISC_AREA}, None),
    "thumbnail_track_first": (4, {1: DISC_AREA}, "and not 0 (160x90)"),
    "masks_beside_frames": (3, {1: DISC_AREA}, "skipping 0000_mask.png to 0002_mask.png"),
    "white_beside_grey": (2, {128: SQUARE_AREA}, "--no-void"),
    "inner_mask_listed_first": (2, {1: 2468, 2: 441}, None),
    "one_mask_file_for_each_object": (4, None, "--mask-per-object"),
    "black_object_touching_the_edge": (2, {1: 48000}, "--invert-mask"),
    "video_range_matte": (2, {1: DISC_AREA}, None),
    "hlg_video": (4, {1: DISC_AREA}, None),
    "rare_colour_matrix": (4, {1: DISC_AREA}, None),
    "latin1_metadata": (4, {1: DISC_AREA}, None),
    "exr_plates": (4, {1: DISC_AREA}, None),
    "heic_frames": (2, {1: DISC_AREA}, None),
    "float_rgb_tiff_frames": (2, {1: DISC_AREA}, None),
    "printf_pattern": (4, {1: DISC_AREA}, None),
    "mask_at_display_shape": (4, {1: 2194}, "resized"),
    "npy_mask": (2, {1: DISC_AREA}, None),
    "polygon_json_mask": (2, {1: 1600}, None),
    "logit_mask": (2, {1: DISC_AREA}, None),
}


@pytest.fixture
def infer(cli, colours):
    def infer(*arguments, engine=colours, **how):
        return cli("infer", "--engine", engine, "--out", "out", *arguments, **how)

    return infer


@pytest.fixture
def case(infer):
    def case(name, *more, **how):
        infer(*CASES[name](Path()), *more, **how)
        return list(masks_in("out").values())

    return case


def run():
    return json.loads(Path("out/run.json").read_text())


@pytest.mark.parametrize("name", READ)
def test_it_is_read_rightly_or_a_warning_names_the_doubt(name, case, cli):
    count, first, warning = READ[name]
    masks, warnings = case(name), run()["warnings"]
    assert len(masks) == count and first in (None, areas(masks[0]))
    assert [warning in x for x in warnings] == [True] * bool(warning)
    cli("export", "out", "--to", "blur")


@pytest.mark.parametrize(
    ("name", "flag", "first"),
    [
        ("white_beside_grey", "--no-void", {255: DISC_AREA, 128: SQUARE_AREA}),
        ("one_mask_file_for_each_object", "--mask-per-object", {1: DISC_AREA, 2: SQUARE_AREA}),
        ("black_object_touching_the_edge", "--invert-mask", {1: 9600}),
    ],
)
def test_the_flag_that_a_warning_names_gives_the_users_objects(name, flag, first, case):
    assert areas(case(name, flag)[0]) == first and not run()["warnings"]


def test_masks_that_name_no_frame_or_are_given_together_are_an_object_each(infer, cli):
    CASES["one_mask_file_for_each_object"](Path())
    Path("objects/obj_1.png").rename("objects/disc.png")
    Path("objects/obj_2.png").rename("objects/square.png")
    for masks in (
        ["objects"],
        ["objects/disc.png", "--mask", "objects/square.png", "--mask-per-object"],
    ):
        infer("frames", "--overwrite", "--mask", *masks)
        assert areas(masks_in("out")["00000"]) == {1: DISC_AREA, 2: SQUARE_AREA}
    infer("frames", "--overwrite", "--mask", "objects/disc.png", "--mask", "objects/square.png")
    assert "only the last --mask counts" in cli.err


@pytest.mark.parametrize(
    ("name", "colour"), [("float_grey_tiff_frames", [100] * 3), ("untagged_hd", ordinary_files.RED)]
)
def test_the_picture_has_its_real_colours(name, colour, case):
    case(name)
    rgba = np.asarray(Image.open(min(Path("out/cutouts/1").iterdir())))
    assert np.median(rgba[rgba[..., 3] > 0], 0)[:3] == pytest.approx(colour, abs=2)


@pytest.mark.parametrize(
    ("name", "files"),
    [
        ("frames_named_by_seconds", [f"{x}.png" for x in (0.0, 0.05, 0.1, 0.15, 0.2, 0.25)]),
        ("coco_file_names", ["0001.jpg", "0002.jpg"]),
    ],
)
def test_coco_lists_the_files_in_order(name, files, case):
    case(name)
    assert [
        x["file_name"] for x in json.loads(Path("out/coco.json").read_text())["images"]
    ] == files


def test_stacks_are_clips_in_a_batch_and_get_a_warning_as_frames_or_masks(infer, cli, colours):
    CASES["multi_page_tiff"](Path())
    Path("clips").mkdir()
    for name in "ab":
        shutil.copy("stack.tif", f"clips/{name}.tif")
        shutil.copy("disc.png", f"clips/{name}.png")
    cli("batch", "clips", "--engine", colours, "--out", "all")
    assert [len(masks_in(f"all/{name}")) for name in "ab"] == [6, 6]
    for name in "ab":
        Path(f"clips/{name}.png").unlink()
    Image.open("disc.png").save("masks.tif", save_all=True, append_images=[Image.open("disc.png")])
    infer("clips", "--mask", "masks.tif")
    assert "each file gives its first" in cli.err and "only its first is read" in cli.err


def test_a_plate_number_names_its_frame(case):
    assert np.array_equal(case("frame_by_plate_number")[1], DISC)
    assert run()["objects"][0]["prompted"] == 1


def test_an_empty_mask_says_that_the_objects_are_absent(case, sam2):
    assert not case("absent_after_a_cut", engine=sam2)[2].any()


def test_sam_follows_a_disc_in_12_bits(case, sam2):
    for n, mask in enumerate(case("twelve_bit_frames", engine=sam2)):
        assert iou(mask > 0, np.roll(DISC, 18 * n, 1)) > 0.9
    assert "1600 to 3328" in run()["warnings"][0]


def test_a_boxs_area_and_extent_are_printed(case, sam2, cli):
    (mask,) = case("box_as_xywh", engine=sam2)
    rows, columns = np.nonzero(mask)
    assert f"{len(rows)} pixels in {columns.min()},{rows.min()}," in cli.err


def test_a_box_may_start_left_of_the_frame(case, sam2):
    assert iou(case("box_starting_left_of_the_frame", engine=sam2)[0] > 0, DISC) > 0.9


def test_a_lone_negative_click_takes_only_its_part(case, sam2):
    assert iou(case("negative_click_alone", engine=sam2)[2] > 0, np.roll(DISC, 12, 1)) > 0.9


def test_a_negative_click_with_nothing_to_take_does_no_harm(case, sam2):
    assert len(case("negative_click_on_absent_object", engine=sam2)) == 5


@pytest.mark.parametrize(
    ("name", "message"),
    [("normalised_box", "coordinates are pixels"), ("one_point_not_in_a_list", "[[x, y]]")],
)
def test_a_slip_is_explained_and_nothing_is_written(name, message, case, cli):
    case(name, status=2)
    assert message in cli.err and not Path("out").exists()


def test_a_click_on_a_later_frame_has_its_area_printed_too(infer, cli):
    prompts = [{"id": 1, "points": [[55, 45]]}, {"id": 2, "frame": 8, "points": [[110, 18]]}]
    Path("p.json").write_text(json.dumps({"format": 1, "prompts": prompts}))
    infer(squares.save("street", squares.street()), "--prompts", "p.json")
    area = areas(masks_in("out")["00008"])[2]
    assert f"object 2 on frame 00008: {area} pixels in " in cli.err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--point", "55,45", "--point", "56,46"], "nearly the same"),
        (["--box", "40,30,30,30"], "not as x, y, width, height"),
        (["--mask", "wrong.png"], "another shape"),
        (["--point", "55,45", "--frame", "40"], "ends before frame 40"),
    ],
)
def test_a_bad_prompt_is_refused_before_anything_is_written(arguments, message, infer, cli):
    Image.new("L", (20, 90), 255).save("wrong.png")
    infer(videos.write("clip.mkv", squares.street(3)), *arguments, status=2)
    assert message in cli.err and not Path("out").exists()


@pytest.mark.parametrize("fault", ["damaged", "another size"])
def test_a_run_resumes_once_a_later_frame_is_mended(fault, infer, cli, colours):
    squares.save("clip", [squares.frame((RED, 40 + n % 9, 30, 30)) for n in range(40)])
    frame = Path("clip/00033.png")
    sound, arguments = frame.read_bytes(), ("clip", "--point", "55,45")
    frame.write_bytes(sound[:60]) if fault == "damaged" else Image.new("RGB", (9, 9)).save(frame)
    infer(*arguments, status=2)
    assert "00033.png" in cli.err
    frame.write_bytes(sound)
    first = Path("clip/00002.png").read_bytes()
    Path("clip/00002.png").write_bytes(sound)
    infer(*arguments, "--resume", status=2)  # a frame that is done must stay as it was
    Path("clip/00002.png").write_bytes(first)
    infer(*arguments, "--resume")
    assert run()["tracked"] == 10
    cli("infer", *arguments, "--engine", colours, "--out", "fresh")
    np.testing.assert_equal(masks_in("out"), masks_in("fresh"))


def write_two_sequences():
    squares.save("clip", squares.street(2), "a{}.png")
    return squares.save("clip", squares.street(3), "b{}.png")


@pytest.mark.parametrize(
    "write",
    [
        lambda: videos.write(
            "hd.mp4", squares.street(3, (720, 1280)), options={"preset": "ultrafast"}
        ),
        lambda: squares.save("clip", [x[..., 0] * np.uint16(16) for x in squares.street(3)]),
        write_two_sequences,
    ],
    ids=["untagged HD", "12 bits", "two sequences"],
)
def test_an_older_run_keeps_its_reading(write, infer, cli, monkeypatch):
    arguments = (write(), "--polygon", "40,30,70,30,70,60", "--cutouts")
    with monkeypatch.context() as patch:
        opened = opening.open_source
        patch.setattr(opening, "open_source", lambda *x: opened(*x[:2], FIRST_READING))
        infer(*arguments)
    before, record = files_in("out/cutouts"), run()
    del record["reading"]
    Path("out/run.json").write_text(json.dumps(record))
    max(Path("out/cutouts/1").iterdir()).unlink()
    infer(*arguments, "--resume")
    assert files_in("out/cutouts") == before
    cli("export", "out", "--to", "coco")
    infer(*arguments, "--overwrite")
    assert files_in("out/cutouts") != before


@pytest.mark.parametrize(
    "error",
    [
        MemoryError(),
        RuntimeError("[ONNXRuntimeError] : 6 : Failed to allocate memory for requested buffer"),
        RuntimeError("Exception during initialization: std::bad_alloc"),
    ],
)
def test_running_out_of_memory_is_said_plainly(error, infer, cli, monkeypatch):
    def exhausted(*_):
        raise error

    monkeypatch.setattr(Core, "commit", exhausted)
    infer(squares.save("street", squares.street(2)), "--point", "55,45", status=1)
    assert "error: out of memory;" in cli.err


@pytest.mark.thorough
def test_100000_clicks_are_refused(infer, cli):
    prompts = [{"id": 1, "points": [[n % 100, 5]]} for n in range(100_000)]
    Path("p.json").write_text(json.dumps({"format": 1, "prompts": prompts}))
    infer(squares.save("street", squares.street(1)), "--prompts", "p.json", status=2)
    assert "1 to 64 points" in cli.err
    infer("street", *["--point", "1:5,5"] * 100_000, status=2)
    assert "too many" in cli.err


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1251"])
def test_a_clip_list_may_have_any_names(encoding, cli, colours):
    names = ["~take2", "batch.json", "собака в парке"]
    for name in names:
        videos.write(f"{name}.mp4", [squares.frame((BLUE, 8, 60, 20))])
    Path("p.json").write_text(
        json.dumps({"format": 1, "prompts": [{"id": 1, "points": [[18, 70]]}]})
    )
    rows = ["video;prompts", *(f"{name}.mp4;p.json" for name in names), ""]
    Path("list.csv").write_bytes("\r\n".join(rows).encode(encoding))
    cli("batch", "list.csv", "--engine", colours, "--out", "out")
    clips = json.loads(Path("out/batch.json").read_text())["clips"]
    assert [x["clip"] for x in clips] == ["~take2", "batch.json-vos", names[2]]
    assert {x["status"] for x in clips} == {"done"}


def test_accented_names_work_in_an_ascii_locale(cli, colours):
    squares.save("été", squares.street(2), "café {}.png")
    Image.fromarray(squares.street(1)[0][..., 0] > 200).save("masqué.png")
    prompts = [{"frame": "café 1", "id": 1, "name": "Zoë", "mask": "masqué.png"}]
    Path("p.json").write_text(json.dumps({"format": 1, "prompts": prompts}))
    Path("list.csv").write_text("video,prompts\nété,p.json\n", "utf-8")
    plain = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    subprocess.run(
        [*COMMAND, "batch", "list.csv", "--engine", colours, "--out", "out"], env=plain, check=True
    )
    assert list(masks_in("out/été")) == ["café 0", "café 1"]


def test_a_name_that_is_not_utf_8_is_tracked_and_exported(infer, cli):
    clip = videos.write(os.fsdecode(b"caf\xe9.mp4"), squares.street(2))
    infer(clip, "--point", "55,45")
    cli("export", "out", "--to", "matte")
    assert len(masks_in("out")) == 2
