"""Only what trt-vos wrote is ever replaced or deleted, and never an input."""

import json
import shutil
from pathlib import Path

import pytest
from PIL import Image

from support.running import drawn, files_in, masks_in, result_in
from trt_vos.ownership import OwnedFiles
from trt_vos.results.locks import claim
from trt_vos.runtime.media.images import write_labels

FRAMES, TRUTH = drawn(6)


@pytest.fixture
def infer(colours, fish):
    clip = ("--video", fish / "clip.mp4", "--mask", fish / "first.png")
    return ("infer", "--engine", colours, *clip, "--out", "out")


def put(*names, text="mine"):
    for path in map(Path, names):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)


def assert_refused_untouched(cli, arguments, message):
    before = files_in("out", hidden=True)
    assert message in cli.refuses(*arguments)
    assert files_in("out", hidden=True) == before


@pytest.mark.parametrize("flag", [(), ("--overwrite",), ("--resume",), ("--update",)])
@pytest.mark.parametrize("run", ['{"format": 1, "status": "complete"}', '{"lr": 0.1}', "[]", "?"])
def test_another_tools_run_json_makes_nothing_ours(run, flag, infer, cli):
    put("out/masks/cat.tif", "out/mattes/a.png", "out/coco.json")
    put("out/run.json", text=run)
    assert_refused_untouched(cli, (*infer, *flag), "another --out")
    assert not Path("out/.trt-vos").exists()


def test_a_result_whose_masks_were_moved_away_is_still_a_result(infer, cli):
    cli(*infer, "--mattes", "hard", "--coco")
    shutil.move("out/masks", "kept")
    assert_refused_untouched(cli, infer, "already holds results")


def test_folders_named_like_our_working_ones_stay(infer, cli):
    mine = ["out/.next/app.js", "out/.ready/masks/00000.png", "out/.lock", "out/.state.npz.txt"]
    put(*mine)
    put("out/.next/run.json", text='{"format": 1, "status": "complete"}')
    cli(*infer)
    cli(*infer, "--overwrite")
    assert all(Path(x).read_text() == "mine" for x in mine) and Path("out/.next/run.json").exists()


@pytest.mark.parametrize("has_record", [True, False])
def test_overwrite_leaves_the_users_files_inside_the_result(has_record, infer, cli):
    cli(*infer, "--mattes", "hard")
    if not has_record:  # as when the result is copied without its hidden folder
        shutil.rmtree("out/.trt-vos")
    mine = ["out/masks/notes.txt", "out/mattes/1/best.png", "out/cutouts/x.png", "out/coco.json"]
    put(*mine)
    Image.fromarray(TRUTH[5]).save("out/masks/00005.png")
    cli(*infer, "--overwrite", "--end", 1)
    ours = {"run.json", "overlay.mp4", "masks/00000.png", "masks/00001.png"}
    assert set(files_in("out")) == ours | {x[4:] for x in mine} | {"masks/00005.png"}


@pytest.mark.parametrize("flag", ["--overwrite", "--update"])
def test_a_mask_that_was_edited_by_hand_is_never_replaced(flag, infer, cli):
    cli(*infer)
    Image.fromarray(TRUTH[4]).save("out/masks/00004.png")
    assert_refused_untouched(cli, (*infer, "--point", "1:5,5", flag), "00004.png was changed")


def test_a_users_file_with_the_name_of_a_new_output_is_never_replaced(infer, cli):
    cli(*infer)
    put("out/coco.json")
    assert_refused_untouched(cli, (*infer, "--coco", "--overwrite"), "coco.json is not ours")


@pytest.mark.parametrize(
    "given",
    [
        ("--mask", "out/masks/00003.png"),
        ("--mask", "out/masks"),
        ("--mask", "link.png"),
        ("--video", "out/overlay.mp4"),
        ("--video", "out/cutouts/1"),
    ],
)
def test_a_part_of_the_result_cannot_be_its_input(given, infer, cli):
    cli(*infer, "--cutouts")
    Path("link.png").symlink_to("out/masks/00003.png")
    assert_refused_untouched(cli, (*infer, *given, "--overwrite"), "is an input")


def test_inputs_that_the_user_keeps_inside_the_result_stay(infer, fish, cli):
    cli(*infer)
    mask, video = (shutil.copy(fish / x, "out/masks") for x in ("first.png", "clip.mp4"))
    cli(*infer, "--mask", mask, "--video", video, "--overwrite")
    assert Path(mask).exists() and Path(video).exists()


def test_our_own_damaged_run_json_can_be_overwritten(infer, cli):
    cli(*infer)
    whole = result_in("out")
    Path("out/run.json").write_text('{"format": 1, "fingerprints": 3}')
    assert "run.json is damaged (" in cli.refuses(*infer, "--resume")
    cli(*infer, "--overwrite")
    assert result_in("out") == whole


@pytest.mark.parametrize("moves", [0, 2, 7])
def test_a_swap_that_was_cut_off_is_finished(moves, infer, cli, monkeypatch):
    def move_some(files, source, name):
        if files.folder == Path("out") and len(moved) == moves:
            raise KeyboardInterrupt
        moved.extend([name] * (files.folder == Path("out")))
        move_in(files, source, name)

    again, moved, move_in = (*infer, "--point", "1:5,5", "--coco"), [], OwnedFiles.move_in
    cli(*infer, "--cutouts")
    with monkeypatch.context() as patch:
        patch.setattr(OwnedFiles, "move_in", move_some)
        cli(*again, "--overwrite", status=130)
    cli(*again, "--out", "fresh")
    with claim(Path("out")):
        assert result_in("out") == result_in("fresh") and not Path("out/.trt-vos/next").exists()


def test_build_leaves_engines_that_are_not_its_own(colours, cli):
    build = ("build", "--from", colours, "--target", "onnx", "--out", "out")
    put("out/detector.engine")
    assert_refused_untouched(cli, build, "not an engine folder")
    put("out/manifest.json", text='{"format": 1}')
    assert_refused_untouched(cli, build, "not an engine folder")
    shutil.copytree(colours, "out", dirs_exist_ok=True)
    put("out/mine.cpu.onnx", ".out.old/a.engine", ".out.draft/b")
    cli(*build)
    mine = ("out/detector.engine", "out/mine.cpu.onnx", ".out.old/a.engine", ".out.draft/b")
    assert all(Path(x).read_text() == "mine" for x in mine)


def test_a_batch_into_its_own_folder_finishes_an_unfinished_clip(colours, cli):
    Path("clips/shot").mkdir(parents=True)
    for index, rgb in enumerate(FRAMES):
        Image.fromarray(rgb).save(f"clips/shot/{index}.png")
    write_labels(Path("clips/shot.png"), TRUTH[0])
    batch = ("batch", "clips", "--engine", colours, "--out", "clips")
    cli(*batch)
    Path("clips/shot/masks/5.png").unlink()
    assert cli.json(*batch)["done"] == 1 and len(masks_in("clips/shot")) == 6


def test_a_batch_leaves_another_tools_summary(colours, fish, cli):
    put("out/batch.json", text=json.dumps({"jobs": []}))
    assert_refused_untouched(
        cli, ("batch", fish, "--engine", colours, "--out", "out"), "batch.json"
    )


@pytest.mark.parametrize("name", ["../up", "/tmp/up", "..", "a\\..\\b"])
def test_a_split_cannot_lead_outside_the_output(name, colours, cli):
    put("set/JPEGImages/a/x", "set/Annotations/a/x")
    put("set/ImageSets/2017/val.txt", text=f"a\n{name}\n")
    batch = ("batch", "set", "--engine", colours, "--split", "val", "--out", "out")
    assert "cannot name a folder" in cli.refuses(*batch)
    assert [x.name for x in Path().iterdir()] == ["set"]
