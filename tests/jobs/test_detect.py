import json
import shutil
import threading
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from standins.colour_engine import BLUE, GREEN, RED, YELLOW
from support import squares
from support.running import iou, masks_in, result_in
from trt_vos import Engine, InputError, Prompt, Tracker, track
from trt_vos.jobs import infer as job
from trt_vos.jobs.request import Request
from trt_vos.runtime.detection.detector import Detection


@pytest.fixture
def infer(detecting, cli):
    squares.save("street", squares.street())
    return ("infer", "street", "--engine", detecting)


def found_in(run):
    return [(x["id"], x["class_name"], x["prompted"]) for x in run["objects"]]


def write_prompts(*prompts):
    Path("p.json").write_text(json.dumps({"format": 1, "prompts": prompts}))
    return "--prompts", "p.json"


def test_the_bare_command_takes_the_large_central_object_and_names_it(infer, cli):
    assert found_in(cli.json(*infer, "--frame", 8)) == [(1, "person", 8)]
    assert "object 1, person, on frame 00008" in cli.err
    assert iou(masks_in("street-vos")["00000"] == 1, (squares.street()[0] == RED).all(2)) > 0.85


def test_the_bare_command_says_why_it_searches(colours, detecting, cli):
    squares.save("purple", [squares.frame(((200, 20, 200), 40, 30, 30))])
    for engine, reason in ((colours, "has no detector"), (detecting, "detector finds nothing")):
        run = cli.json("infer", "purple", "--engine", engine, "--overwrite")
        assert reason in cli.err and found_in(run) == [(1, None, 0)]


def test_a_search_goes_on_as_it_began_in_a_folder_that_gained_a_detector(colours, infer, cli):
    before = cli.json("infer", "street", "--engine", colours, "--end", 5)
    after = cli.json(*infer, "--update")
    assert found_in(after) == found_in(before) and after["frames"] == 12


def test_those_that_enter_are_added_and_none_is_doubled(infer, cli):
    run = cli.json(*infer, "--detect", "Person, DOG")
    assert found_in(run) == [(1, "person", 0), (2, "dog", 0), (3, "person", 10)]
    assert run["objects"][2]["absent"] == [[0, 6]] and "3, person, from frame 00007" in cli.err
    assert [bool((x == 3).any()) for x in masks_in("street-vos").values()][6:] == [0, 1, 1, 1, 1, 1]
    run = cli.json(*infer, "--detect", "person", "--detect-every", 1, "--overwrite")
    assert found_in(run) == [(1, "person", 0), (2, "person", 7)]


def test_a_second_box_on_a_tracked_object_adds_nothing(detecting, monkeypatch):
    boxes = [(40, 30, 70, 60), (42, 32, 56, 46), (20, 10, 90, 80)]
    found = [Detection(x, 0.95, box) for x in ("person", "dog") for box in boxes]
    monkeypatch.setattr("trt_vos.runtime.inference.core.Core.detect", lambda *_: found)
    results = track(squares.street(3), detecting, detect="person,dog", detect_every=1)
    assert [list(x.objects) for x in results] == [[1]] * 3


def test_an_unknown_class_lists_the_known_ones(infer, colours, cli):
    message = cli.refuses(*infer, "--detect", "dog,persons")
    assert "(is it 'person'?); it knows dog, person, traffic light" in message
    assert "no detector" in cli.refuses("infer", "street", "--engine", colours, "--detect", "dog")
    assert "need --detect" in cli.refuses(*infer, "--detect-every", 2)
    assert "it knows" in cli.refuses("batch", ".", *infer[2:], "--detect", "cat")
    assert [x.name for x in Path().iterdir()] == ["street"]
    assert "found no traffic light" in cli.json(*infer, "--detect", "traffic_light")["warnings"][0]


def test_marked_objects_keep_their_ids_and_are_not_found_again(infer, cli):
    run = cli.json(*infer, "--detect", "person,dog", "--box", "2:40,30,70,60")
    assert found_in(run) == [(1, "dog", 0), (2, None, 0), (3, "person", 10)]


def test_found_objects_are_corrected_by_their_ids(infer, cli):
    flags = (*infer, "--detect", "person,dog", "--mattes", "hard", "--coco")
    cli(*flags)
    edits = write_prompts(
        {"id": 1, "name": "Ada"}, {"frame": 6, "id": 2, "remove": True}, {"id": 9, "name": "?"}
    )
    run = cli.json(*flags, *edits, "--update")
    assert found_in(run)[2:] == [(3, "person", 10)] and "object 9" in cli.err
    assert (run["objects"][0]["name"], run["objects"][1]["absent"]) == ("Ada", [[6, 11]])
    assert run["tracked"] == 0 and len(list(Path("street-vos/mattes/2").iterdir())) == 6


@pytest.mark.parametrize(("stop_after", "left"), [(3, 12), (8, 7), (11, 1)])
def test_a_stopped_run_resumes_to_the_same_result(stop_after, left, infer, cli, monkeypatch):
    flags = (*infer, "--detect", "person,dog", "--detect-every", 4, "--cutouts", "--coco")
    whole = cli.json(*flags, "--out", "whole")
    with monkeypatch.context() as patch:
        execute = job.Run.execute

        def stopping(run, on_frame, stop):
            return execute(run, on_frame=lambda n: n == stop_after and stop.set(), stop=stop)

        patch.setattr(job.Run, "execute", stopping)
        cli(*flags, status=130)
    assert (whole["tracked"], cli.json(*flags, "--resume")["tracked"]) == (15, left)
    assert result_in("street-vos") == result_in("whole")


def test_a_preview_shows_what_would_be_found(infer, cli):
    assert "object 3, person" in cli(*infer, "--detect", "person,dog", "--preview", 10)


@pytest.mark.thorough
def test_ids_go_past_255(detecting, cli, monkeypatch):
    monkeypatch.setattr("trt_vos.runtime.detection.finding.RETIRED_AFTER", 0)
    monkeypatch.setattr("trt_vos.runtime.detection.finding._SAME_COLOURS", 2)
    pairs = [(RED, GREEN), (BLUE, YELLOW)] * 66
    squares.save("crowd", [squares.frame((a, 8, 8, 30), (b, 70, 50, 30)) for a, b in pairs])
    flags = ("--detect", "person,dog,traffic light", "--detect-every", 1, "--coco")
    run = cli.json("infer", "crowd", "--engine", detecting, *flags)
    assert [x["id"] for x in run["objects"]] == [x for x in range(1, 266) if x != 255]
    modes = [Image.open(x).mode for x in sorted(Path("crowd-vos/masks").iterdir())]
    assert modes == ["P"] * 127 + ["I;16"] * 5
    last = masks_in("crowd-vos")["00131"]
    assert (last[20, 20], last[60, 80]) == (264, 265)
    shutil.copytree("crowd-vos/masks", "truth")
    assert cli.json("eval", "--pred", "crowd-vos", "--truth", "truth")["jf"] == 100
    cli("export", "crowd-vos", "--to", "coco", "--objects", "265")
    assert '"track_id": 265' in Path("crowd-coco/annotations/instances_default.json").read_text()
    mask = ("--mask", "crowd-vos/masks/00131.png", "--start", 131)
    again = cli.json("infer", "crowd", "--engine", detecting, *mask, "--out", "again")
    assert [x["id"] for x in again["objects"]] == [264, 265]


def test_large_ids_track_as_small_ones_do(either_family, tmp_path):
    frames, ids = squares.street(4), np.array([0, 1, 300, 65534], np.uint16)
    first = sum((frames[0] == colour).all(2) * n for n, colour in enumerate((RED, BLUE), 1))
    late = np.zeros_like(first)
    late[8:28, 100:120] = 3
    masks = [first, None, late, None]
    with Tracker(either_family) as small, Tracker(either_family) as large:
        for rgb, mask in zip(frames, masks, strict=True):
            expected = small.step(rgb, mask)
            assert expected.dtype == np.uint8
            assert np.array_equal(
                large.step(rgb, None if mask is None else ids[mask]), ids[expected]
            )
            large.save(tmp_path / "state.npz")
            large.load(tmp_path / "state.npz")
        assert large.objects == [1, 300, 65534]


def test_more_than_255_at_once_are_refused(colours):
    mask = np.zeros(squares.SIZE, np.uint16)
    mask.flat[:256] = np.arange(1000, 1256)
    with Tracker(colours) as tracker, pytest.raises(InputError, match="at most 255 objects"):
        tracker.step(squares.frame(), mask)


def test_a_result_converts_to_detections(detecting):
    marked = Prompt(7, box=(8, 60, 28, 80))
    frames = [*squares.street(1), squares.frame()]
    first, empty = track(frames, detecting, prompts=[marked], detect="person")
    found = first.to_detections()
    assert (found.tracker_id.tolist(), found.class_id.tolist()) == ([1, 7], [0, 3])
    assert found["class_name"].tolist() == ["person", "object"]
    assert found.xyxy.tolist() == [list(x.box) for x in first.objects.values()]
    assert np.array_equal(found.mask[1], first.labels == 7) and found.confidence[0] == np.float32(
        0.95
    )
    assert len(empty.to_detections()) == 0


def test_a_search_that_finds_nobody_shows_its_progress_and_can_be_stopped(detecting, cli):
    request = Request(str(squares.save("empty", [squares.frame()] * 9)), Path("out"), detect="dog")
    stop = threading.Event()
    with pytest.raises(KeyboardInterrupt, match="3 frames are done"):
        job.Run(Engine(detecting), request).execute(
            on_frame=lambda n: n == 3 and stop.set(), stop=stop
        )
