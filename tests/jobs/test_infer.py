import json
import os
import shutil
import signal
import subprocess
import threading
import time
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from pycocotools.coco import COCO
from scipy import ndimage

from support import squares, videos
from support.running import (
    COMMAND,
    box_of,
    centre_of,
    commas,
    drawn,
    files_in,
    iou,
    masks_in,
    result_in,
)
from trt_vos.runtime.masks.labels import ids_in
from trt_vos.runtime.media.images import PALETTE, write_labels
from trt_vos.runtime.media.sources.opening import open_source

FRAMES, TRUTH = drawn(6)


@pytest.fixture
def infer(colours, fish):
    return ("infer", "--engine", colours, "--video", fish / "clip.mp4")


def assert_tracks(masks, ids, frames=range(6)):
    """`ids` maps the user's id to the drawn object's."""
    for index in frames:
        for own, true in ids.items():
            assert iou(masks[f"{index:05d}"] == own, TRUTH[index] == true) > 0.75, (index, own)


def test_the_outputs_are_as_documented(infer, fish, cli):
    run = cli.json(*infer, "--mask", fish / "first.png", "--mattes", "hard", "--cutouts", "--coco")
    masks = masks_in("clip-vos")
    assert_tracks(masks, {1: 1, 2: 2})
    assert Image.open("clip-vos/masks/00003.png").getpalette()[:12] == [
        0,
        0,
        0,
        128,
        0,
        0,
        0,
        128,
        0,
        128,
        128,
        0,
    ]
    assert json.loads(Path("clip-vos/run.json").read_text()) == run
    assert (run["frames"], run["status"], len(run["objects"])) == (6, "complete", 2)
    assert (
        run["fps"] > 0
        and run["stage_ms"]["propagate"] > 0
        and run["backend"] in cli.err.lower().replace(" ", "")
    )
    assert "object 2 on frame 00000" in cli.err
    assert len(list(open_source("clip-vos/overlay.mp4").frames())) == 6

    own = masks["00004"] == 2
    assert np.array_equal(Image.open("clip-vos/mattes/2/00004.png"), own * 255)
    cutout = np.asarray(Image.open("clip-vos/cutouts/2/00004.png"))
    assert np.array_equal(cutout[..., 3], own * 255)
    assert np.abs(cutout[own, :3].astype(int) - FRAMES[4][own]).mean() < 12
    coco = COCO("clip-vos/coco.json")
    (annotation,) = coco.loadAnns(coco.getAnnIds(imgIds=4, catIds=2))
    left, top, right, bottom = box_of(own)
    assert np.array_equal(coco.annToMask(annotation), own) and annotation["area"] == own.sum()
    assert annotation["bbox"] == [left, top, right - left, bottom - top]


def test_soft_mattes_have_soft_edges(infer, fish, cli):
    cli(*infer, "--mask", fish / "first.png", "--mattes", "soft", "--end", 1)
    matte = np.asarray(Image.open("clip-vos/mattes/1/00001.png"))
    mask = masks_in("clip-vos")["00001"] == 1
    assert (matte[ndimage.binary_erosion(mask, iterations=8)] == 255).all()
    assert not matte[~ndimage.binary_dilation(mask, iterations=8)].any()
    assert iou(matte >= 128, TRUTH[1] == 1) >= iou(mask, TRUTH[1] == 1)
    assert len(np.unique(matte)) > 20


def test_points_and_boxes_get_ids_in_order(infer, sam2, cli):
    point, box = commas(centre_of(TRUTH[0] == 2)), commas(box_of(TRUTH[0] == 1))
    cli(*infer, "--engine", sam2, "--point", point, "--box", box, "--negative-point", "5,5")
    assert_tracks(masks_in("clip-vos"), {1: 2, 2: 1})


def test_the_bare_command_finds_the_fish_with_every_family(either_family, fish, cli):
    cli(
        "infer",
        "--engine",
        either_family,
        "--video",
        fish / "clip.mp4",
        "--max-objects",
        2,
        "--end",
        0,
    )
    (found,) = masks_in("clip-vos").values()
    assert ids_in(found) == [1, 2] and iou(found > 0, TRUTH[0] > 0) > 0.75


def test_a_middle_prompt_is_tracked_both_ways(infer, cli):
    write_labels(Path("mask.png"), TRUTH[3])
    cli(*infer, "--mask", "mask.png", "--frame", 3, "--start", 1, "--end", 4, "--coco")
    masks = masks_in("clip-vos")
    assert list(masks) == ["00001", "00002", "00003", "00004"]
    assert_tracks(masks, {1: 1, 2: 2}, range(1, 5))
    assert list(COCO("clip-vos/coco.json").imgs) == [1, 2, 3, 4]
    run = cli.json(*infer, "--mask", "mask.png", "--frame", 3, "--forward-only", "--overwrite")
    assert run["objects"][0]["absent"] == [[0, 2]]


def test_a_prompts_file_adds_names_and_removes(infer, cli):
    Image.fromarray(TRUTH[0] == 1).save("one.png")
    prompts = [
        {"frame": 0, "id": 200, "name": '=Zoë "<b>"', "mask": "one.png"},
        {"frame": 2, "id": 3, "box": box_of(TRUTH[2] == 2)},
        {"frame": "00004", "id": 200, "remove": True},
    ]
    Path("p.json").write_text(json.dumps({"format": 1, "prompts": prompts}), "utf-16")
    late, named = cli.json(*infer, "--prompts", "p.json", "--coco")["objects"]
    assert (late["id"], late["prompted"], late["absent"]) == (3, 2, [])
    assert (named["name"], named["absent"]) == (prompts[0]["name"], [[4, 5]])
    assert COCO("clip-vos/coco.json").cats[200]["name"] == prompts[0]["name"]
    assert_tracks(masks_in("clip-vos"), {200: 1, 3: 2}, (2, 3))


def test_masks_are_named_after_the_frames_of_a_folder(colours, cli):
    for folder in ("shot é", "marks"):
        Path(folder).mkdir()
    for index, rgb in enumerate(FRAMES[:3]):
        Image.fromarray(rgb).save(f"shot é/plate.{1001 + 2 * index}.PNG")
    Image.fromarray(PALETTE[TRUTH[1]]).save("marks/matte_1003.png")
    cli("infer", "--engine", colours, "--video", "shot é/", "--mask", "marks")
    masks = masks_in("shot é-vos")
    assert list(masks) == ["plate.1001", "plate.1003", "plate.1005"]
    assert np.array_equal(masks["plate.1003"], TRUTH[1]) and ids_in(masks["plate.1001"]) == [1, 2]


def test_a_truncated_video_keeps_its_frames_and_is_reported(colours, fish, cli):
    path = videos.write(Path("cut.mkv"), drawn(12)[0], options={"g": "1"})
    os.truncate(path, path.stat().st_size // 2)
    run = cli.json("infer", "--engine", colours, "--video", path, "--mask", fish / "first.png")
    assert 2 < run["frames"] == len(masks_in("cut-vos")) < 12
    assert "truncated" in run["problem"] and "warning: cut.mkv is truncated" in cli.err


def test_a_pipe_is_read_once(colours, fish, cli):
    data = videos.write(Path("a.ts"), FRAMES).read_bytes()
    os.mkfifo("feed")
    threading.Thread(target=Path("feed").write_bytes, args=[data], daemon=True).start()
    cli("infer", "--engine", colours, "--video", "feed", "--mask", fish / "first.png")
    assert_tracks(masks_in("feed-vos"), {1: 1, 2: 2})


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("--mask", "empty.png"), "is empty"),
        (("--mask", "square.png"), "another shape"),
        (("--mask", "absent.png"), "No such file"),
        (("--point", "300,5"), "outside the 256x144"),
        (("--point", "5"), "is not X,Y"),
        (("--negative-point", "5,5"), "needs an ID"),
        (("--box", "1:1,1,9,9", "--box", "1:2,2,9,9"), "two boxes"),
        (("--point", "5,5", "--frame", "6"), "no frame 6"),
        (("--point", "5,5", "--start", "3", "--end", "2"), "comes before"),
        (("--overwrite", "--resume"), "not allowed"),
    ],
)
def test_bad_input_is_refused_before_anything_is_written(arguments, message, infer, cli):
    Image.new("P", (256, 144)).save("empty.png")
    Image.new("L", (90, 90), 1).save("square.png")
    assert message in cli.refuses(*infer, *arguments)
    assert not Path("clip-vos").exists()


def test_a_folder_without_a_prompter_says_so(swinb, fish, cli):
    assert "--no-prompter" in cli.refuses("infer", "--engine", swinb, "--video", fish / "clip.mp4")


def test_results_are_replaced_only_on_request_and_only_whole(infer, fish, cli):
    cli(*infer, "--mask", fish / "first.png", "--cutouts")
    Path("clip-vos/notes.txt").write_text("mine")
    before = files_in("clip-vos")
    assert "--overwrite" in cli.refuses(*infer, "--mask", fish / "first.png")

    Path("frames").mkdir()
    Image.fromarray(FRAMES[0]).save("frames/0.png")
    Path("frames/1.png").write_text("damaged")
    again = (
        *infer[:3],
        "--video",
        "frames",
        "--mask",
        fish / "first.png",
        "--out",
        "clip-vos",
        "--overwrite",
    )
    assert "1.png" in cli.refuses(*again)
    assert files_in("clip-vos") == before
    cli(*again, "--end", 0)
    assert set(files_in("clip-vos")) == {"masks/0.png", "overlay.mp4", "run.json", "notes.txt"}


def test_a_users_own_masks_folder_is_never_replaced(infer, fish, cli):
    Path("masks").mkdir()
    write_labels(Path("masks/00000.png"), TRUTH[0])
    assert "another --out" in cli.refuses(*infer, "--mask", "masks", "--out", ".", "--overwrite")


def test_the_last_line_names_a_cut_and_a_sudden_change_of_area(colours, cli):
    frames, truth = drawn(30, objects=1)
    covered = frames[8].copy()
    covered[:, : centre_of(truth[8])[0]] = frames[8][:, :1]
    videos.write(
        "a.mp4", [*frames[:8], covered, *frames[9:20], *[squares.scenery(0, (144, 256))] * 9]
    )
    write_labels(Path("first.png"), truth[0])
    assert cli("infer", "a.mp4", "--engine", colours, "--mask", "first.png").endswith(
        "worth a look: 00008 to 00009, 00020\n"
    )
    run = json.loads(Path("a-vos/run.json").read_text())
    assert (run["cuts"], run["objects"][0]["jumps"]) == ([20], [[8, 9], [20, 20]])
    assert run["objects"][0]["unrecognised"] == [[20, 28]]


def test_the_only_engine_folder_in_build_need_not_be_named(colours, fish, cli):
    infer = ("infer", fish / "clip.mp4", "--mask", fish / "first.png")
    assert "make engines" in cli.refuses(*infer)
    shutil.copytree(colours, "build/one")
    assert cli.json(*infer)["model"] == "colours"
    shutil.copytree(colours, "build/two")
    assert "build/one, build/two" in cli.refuses(*infer)


def test_overlapping_masks_keep_whole_mattes_in_either_order(infer, cli):
    Image.fromarray(TRUTH[0] > 0).save("both.png")
    Image.fromarray(TRUTH[0] == 2).save("one.png")
    prompts = [{"id": 1, "mask": "both.png"}, {"id": 2, "mask": "one.png"}]
    for order in (prompts, prompts[::-1]):
        Path("p.json").write_text(json.dumps({"format": 1, "prompts": order}))
        cli(*infer, "--prompts", "p.json", "--mattes", "hard", "--end", 0, "--overwrite")
        assert np.array_equal(masks_in("clip-vos")["00000"], TRUTH[0])
        assert np.array_equal(Image.open("clip-vos/mattes/1/00000.png"), (TRUTH[0] > 0) * 255)


@pytest.mark.parametrize("flags", [(), ("--latest",)])
def test_a_stalled_stream_ends_with_its_frames_at_one_ctrl_c(flags, colours, fish, tmp_path):
    data = videos.write(tmp_path / "a.mkv", drawn(60)[0], "mjpeg", "yuvj420p").read_bytes()
    command = [*COMMAND, "infer", "-", "--engine", colours, "--mask", fish / "first.png", *flags]
    with subprocess.Popen(command, stdin=subprocess.PIPE, cwd=tmp_path) as process:
        process.stdin.write(data)
        process.stdin.flush()
        while not (tmp_path / "stream-vos/masks/00059.png").exists() and process.poll() is None:
            time.sleep(0.02)
        process.send_signal(signal.SIGINT)
        assert process.wait(timeout=20) == 0  # FFmpeg itself gives up after 30 s
    files, run = result_in(tmp_path / "stream-vos")
    assert run["status"] == "complete" and run["frames"] == len(files) - 1
