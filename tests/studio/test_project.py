"""The studio's work on a result folder, without its page."""

import errno
import json
import shutil
import threading
from contextlib import closing, suppress
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from standins.colour_engine import RED
from support import squares, videos
from support.projects import DOG, PERSON, Work, check_equals_infer
from support.running import files_in, masks_in
from support.serving import PATIENCE, Server, until
from trt_vos import Engine, InputError
from trt_vos.cli import main
from trt_vos.jobs.export_results.job import FORMATS
from trt_vos.runtime.inference.core import Core
from trt_vos.runtime.media.images import write_labels
from trt_vos.studio.background import Job
from trt_vos.studio.brush import stroke_mask
from trt_vos.studio.doubts import Doubt
from trt_vos.studio.exports import Export, export_path


def an_edit(kind, **fields):
    return st.fixed_dictionaries({"kind": st.just(kind), **fields})


ON_FRAME = {"frame": st.sampled_from([0, 2, 5, 8, 11]), "id": st.integers(1, 2)}
POINTS = st.lists(st.tuples(st.floats(30, 80), st.floats(20, 70)), min_size=1, max_size=3)
STEPS = st.one_of(
    an_edit("click", **ON_FRAME, x=st.floats(52, 68), y=st.floats(32, 58), negative=st.booleans()),
    an_edit("box", **ON_FRAME, box=st.just([8, 60, 28, 88])),
    an_edit("stroke", **ON_FRAME, points=POINTS, radius=st.floats(1, 30), erase=st.booleans()),
    *(an_edit(kind, **ON_FRAME) for kind in ("absent", "end", "clear")),
    an_edit("describe", id=st.integers(1, 3), name=st.text(max_size=5), hidden=st.booleans()),
    an_edit("delete", id=st.just(2)),
    an_edit("split", **ON_FRAME),
    an_edit("join", id=st.integers(1, 3), other=st.integers(1, 3)),
    an_edit("leave_out", id=st.just(1), frames=st.sampled_from([[[0, 3]], [[4, 9]]])),
    an_edit("dismiss", frames=st.just({1: [[2, 6]]})),
    an_edit("undo"),
    an_edit("redo"),
    st.sampled_from(["both", "forward", "backward", "restart"]),
)


@settings(max_examples=30)
@given(st.lists(STEPS, min_size=4, max_size=12))
def test_any_work_reopens_the_same_ends_as_infer_and_can_all_be_undone(
    engine, colours, tmp_path_factory, steps
):
    folder = tmp_path_factory.mktemp("work")
    clip = squares.save(folder / "street", squares.street())
    work = Work(engine, clip, folder / "out")
    work.do("click", frame=5, id=1, **PERSON)
    for step in [*steps, "restart", "both"]:
        if step == "restart":
            work.close()
            before, work = work.prompts, Work(engine, clip, folder / "out")
            assert work.prompts == before
        with suppress(InputError):
            if isinstance(step, dict):
                work.do(**step)
            elif step != "restart":
                work.track(step)
                work.idle()
    with closing(work):
        if failure := work.idle().failure:  # such as two objects with one mask
            assert failure.startswith("frame ")
        elif work.prompts.annotations:
            check_equals_infer(colours, folder)
        while work.state().can_undo:
            work.do("undo")
        assert not work.prompts.objects and not work.prompts.annotations


@given(
    st.lists(st.tuples(st.floats(-9, 40), st.floats(-9, 30)), min_size=1, max_size=4),
    st.floats(1, 12),
)
def test_a_stroke_holds_the_pixels_near_its_line(points, radius):
    ends = np.array([points[0], *points])
    line = np.linspace(ends[:-1], ends[1:], 400).reshape(-1, 1, 1, 2)
    distance = np.linalg.norm(
        np.indices((20, 30))[::-1].transpose(1, 2, 0) + 0.5 - line, axis=3
    ).min(0)
    mask = stroke_mask(points, radius, (20, 30))
    assert mask[distance < radius - 1e-6].all() and not mask[distance > radius + 0.1].any()


def test_a_correction_outdates_only_its_own_leg_and_earlier_masks_stay(opening):
    work = opening()
    work.do("click", frame=5, id=1, **PERSON)
    assert work.tracked("backward").tracked == [(0, 4)] and work.tracked().is_complete
    work.do("stroke", frame=3, id=1, points=[[100, 80]], radius=5)
    state = work.idle()
    assert (state.tracked, state.stored, state.left_backward) == ([(4, 11)], [(0, 11)], 4)
    assert work.masks(1)[0] == "outdated" and work.masks(1)[1][1].any()
    status, previewed = work.masks(3)
    assert status == "marked" and previewed[1][80, 100]
    work.tracked()
    np.testing.assert_equal(work.masks(3), ("tracked", previewed))


def test_a_correction_on_a_frame_that_tracking_has_not_reached_is_a_draft(opening):
    work = opening()
    work.do("click", frame=0, id=1, **PERSON)
    work.do("click", frame=9, id=1, **PERSON)
    assert work.idle().stored == [] and work.masks(9)[0] == "draft" and work.masks(9)[1][1][45, 58]


@pytest.mark.parametrize("frame", [0, 10])
def test_a_second_object_is_tracked_both_ways_and_leaves_the_first(frame, opening):
    work = opening()
    work.do("click", frame=8, id=1, **PERSON)
    work.tracked()
    before = [work.masks(x)[1][1] for x in range(12)]
    assert not work.do("click", frame=frame, id=2, **DOG)
    assert [x.tracked for x in work.idle().objects] == [[(0, 11)], []]
    assert [x.absent for x in work.tracked().objects] == [[], []]
    np.testing.assert_equal([work.masks(x)[1][1] for x in range(12)], before)


def test_a_correction_counts_after_another_object_is_marked_before_it(opening):
    work = opening()
    work.do("click", frame=4, id=1, **PERSON)
    work.tracked()
    work.do("stroke", frame=2, id=1, points=[[100, 80]], radius=5)
    work.do("click", frame=1, id=2, **DOG)
    work.tracked()
    assert masks_in("out")["00002"][80, 100] == 1


def test_a_newer_result_opens_in_place_of_older_clicks(opening, detecting, cli):
    opening().do("click", frame=0, id=1, **DOG)
    opening().tracked()
    opening.close()
    clicks = Path("out/prompts.json").read_text()
    cli(
        "infer",
        "street",
        "--engine",
        detecting,
        "--out",
        "out",
        "--detect",
        "person",
        "--overwrite",
    )
    before, work = masks_in("out"), opening()
    assert [x.class_name for x in work.tracked().objects] == ["person", "person"]
    np.testing.assert_equal(masks_in("out"), before)
    work.do("describe", id=1, name="Ann")
    assert Path("out/prompts-earlier-1.json").read_text() == clicks


def test_masks_outside_a_new_range_stay(opening):
    work = opening()
    work.do("click", frame=5, id=1, **PERSON)
    work.tracked()
    before = files_in("out/masks")
    work.do("span", start=3, end=8)
    assert work.tracked().is_complete and files_in("out/masks") == before
    work.do("undo")
    assert work.state().tracked == [(0, 11)]


def test_a_mask_that_was_edited_by_hand_is_shown_and_exported(opening):
    work = opening()
    work.do("click", frame=0, id=1, **PERSON)
    work.tracked()
    write_labels(Path("out/masks/00004.png"), np.ones(squares.SIZE, np.uint8))
    work.do("describe", id=1, name="Ann")
    work.export(Export(format="coco"))
    assert work.idle().failure is None and work.masks(4)[1][1].all()
    exported = json.loads(next(Path("out/exports").rglob("instances*.json")).read_text())
    assert exported["annotations"][4]["area"] == np.prod(squares.SIZE)


def test_painting_on_the_last_written_frame_reaches_coco_json(opening, colours, cli):
    cli("infer", "street", "--engine", colours, "--out", "out", "--point", "58,45", "--coco")
    work = opening()
    work.do("absent", frame=10, id=1)
    work.tracked()
    write_labels(Path("out/masks/00011.png"), np.ones(squares.SIZE, np.uint8))
    work.do("describe", id=1, name="Ann")
    work.tracked()
    annotations = json.loads(Path("out/coco.json").read_text())["annotations"]
    assert annotations[-1]["area"] == np.prod(squares.SIZE)


def test_a_kill_between_the_two_saves_loses_no_edit_or_history(opening):
    work = opening()
    work.do("click", frame=0, id=1, **PERSON)
    behind = Path("out/prompts.json").read_bytes()
    work.do("click", frame=0, id=2, **DOG)
    latest = Path("out/prompts.json").read_bytes()
    Path("out/prompts.json").write_bytes(behind)
    work = opening()
    assert work.prompts.ids == [1, 2] and Path("out/prompts.json").read_bytes() == latest
    work.do("undo")
    assert work.prompts.ids == [1] and work.state().can_undo


def test_a_stop_while_the_overlay_is_written_keeps_the_whole_one(opening, monkeypatch):
    def stopping(job, *arguments):
        if job.phase == "finishing":
            job.stop.set()
        advance(job, *arguments)

    work, advance = opening(), Job.advance
    work.do("click", frame=0, id=1, **PERSON)
    work.tracked()
    whole = Path("out/overlay.mp4").read_bytes()
    work.do("absent", frame=6, id=1)
    monkeypatch.setattr(Job, "advance", stopping)
    state = work.tracked()
    assert Path("out/overlay.mp4").read_bytes() == whole
    assert not state.is_complete and state.left_forward == 0


def test_a_refused_or_unsaved_edit_changes_nothing(opening, monkeypatch):
    work = opening()
    work.do("click", frame=0, id=1, **PERSON)
    before, document = files_in("out", hidden=True), work.prompts
    for kind, fields, complaint in (
        ("click", {"frame": 0, "id": 2, **PERSON}, "nearly the same"),
        ("click", {"frame": 0, "id": 2, "negative": True, **DOG}, "click on it before"),
        ("click", {"frame": 12, "id": 1, **DOG}, "no frame 12"),
        ("span", {"start": 3, "end": None}, "must hold frame 0"),
    ):
        with pytest.raises(InputError, match=complaint):
            work.do(kind, **fields)

    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr("os.fsync", full)
    with pytest.raises(OSError):
        work.do("describe", id=1, name="Ann")
    assert (files_in("out", hidden=True), work.prompts) == (before, document)


@pytest.mark.parametrize("cause", ["stop", "mark"])
def test_tracking_stops_after_the_frame_at_hand(cause, opening, colours, monkeypatch):
    reached, may_go_on, commit, count = threading.Event(), threading.Event(), Core.commit, []

    def held_up(*arguments):
        count.append(1)
        if len(count) == 4:
            reached.set()
            may_go_on.wait(PATIENCE)
        return commit(*arguments)

    monkeypatch.setattr(Core, "commit", held_up)
    work = opening()
    work.do("click", frame=0, id=1, **PERSON)
    work.track("both")
    reached.wait(PATIENCE)
    work.do("describe", id=1, name="Ann")
    activity = work.state().activity
    assert (activity.done, activity.total, activity.is_stopping) == (3, 12, False)
    assert activity.seconds_left is not None and work.masks(2)[0] == "tracked"
    work.stop() if cause == "stop" else work.do("click", frame=9, id=2, x=110, y=18)
    may_go_on.set()
    assert work.idle().objects[0].tracked == [(0, 3)]
    # The second object's backward pass has ten frames, and its forward pass joins the first's.
    assert opening().tracked().is_complete and len(count) == 12 + 10 * (cause == "mark")
    check_equals_infer(colours)


@pytest.mark.thorough
def test_a_server_that_is_killed_while_tracking_goes_on_from_near_there(opening, colours):
    squares.save("street", [squares.frame((RED, 40 + n % 9, 30, 30)) for n in range(400)])
    with Server("studio", "street", "--out", "out", "--engine", colours, cwd=Path.cwd()) as server:
        server.edit("click", frame=0, id=1, **PERSON)
        server.ask("POST", "track")
        until(Path("out/masks/00060.png").exists)
    work = opening()
    assert work.state().tracked[0][1] >= 45
    work.tracked()
    check_equals_infer(colours)


def test_doubts_show_while_tracking_backward_and_after_a_restart(opening):
    clip = squares.save("jumping", [squares.frame((RED, 40, 30, x)) for x in [16] * 3 + [30] * 6])
    work = opening(clip)
    work.do("click", frame=6, id=1, **PERSON)
    assert work.tracked("backward").doubts == [Doubt(1, 2, 2, 2, "jumps")]
    assert opening(clip).state().doubts == [Doubt(1, 2, 2, 2, "jumps")]


def test_a_range_limits_tracking(opening, colours):
    work = opening()
    work.do("click", frame=5, id=1, **PERSON)
    work.do("span", start=3, end=8)
    with pytest.raises(InputError, match="outside the range"):
        work.do("click", frame=9, id=1, **PERSON)
    assert opening().tracked().is_complete
    check_equals_infer(colours, Path(), "--start", 3, "--end", 8)


def test_a_result_of_infer_opens_with_its_prompts_and_keeps_its_options(opening, colours, cli):
    flags = ("--start", 1, "--end", 9, "--mattes", "soft", "--no-overlay", "--forward-only")
    infer = ("infer", "street", "--engine", colours, "--out", "out", *flags)
    cli(*infer, "--point", "18,75")
    cli(*infer, "--box", "44,30,74,60", "--frame", 4, "--overwrite")
    work = opening()
    state = work.state()
    assert state.is_complete and not state.warnings and (state.start, state.end) == (1, 9)
    assert state.objects[0].marks[0].box == (44, 30, 74, 60)
    work.do("click", frame=6, id=2, **DOG)
    work.tracked()
    assert "another run" in cli.refuses(*infer, "--prompts", "out/prompts.json", "--update")
    opening.close()
    assert cli.json(*infer, "--prompts", "out/prompts.json", "--update")["skipped"]
    check_equals_infer(colours, Path(), *flags)


def test_detected_objects_keep_their_outputs_and_are_corrected_alone(opening, detecting, cli):
    flags = ("--detect", "person,dog", "--mattes", "hard", "--cutouts", "--coco")
    cli("infer", "street", "--engine", detecting, "--out", "out", *flags)
    before, work = files_in("out"), opening()
    state = work.state()
    assert state.is_complete and not state.warnings
    assert [(x.first_frame, x.class_name) for x in state.objects] == [
        (0, "person"),
        (0, "dog"),
        (10, "person"),
    ]
    work.export(Export(format="matte"))
    assert work.idle().failure is None and before.items() <= files_in("out").items()
    work.do("absent", frame=6, id=2)
    assert [x.tracked for x in work.idle().objects] == [[(0, 11)], [(0, 5)], [(0, 11)]]
    work.tracked()
    changed = {x for x, content in files_in("out").items() if before.get(x, content) != content}
    assert (
        before.keys() <= files_in("out").keys() and {"coco.json", "mattes/2/00006.png"} <= changed
    )
    assert not any("/1/" in x or "/3/" in x for x in changed)


@pytest.mark.parametrize("run", ["complete", "forward"])
def test_a_result_of_the_first_release_opens(run, opening):
    runs = Path(__file__).parents[1] / "formats/1/runs"
    shutil.copytree(runs / run, "out")
    work = opening(runs / "frames")
    assert work.state().objects and work.masks(3)[1]
    assert work.masks(3)[0] == ("tracked" if run == "complete" else "outdated")
    assert work.tracked().is_complete


def test_a_prompts_file_that_someone_else_wrote_is_read_and_kept(opening):
    text = json.dumps({"format": 1, "prompts": [{"id": 4, "name": "Ann", "points": [[55, 45]]}]})
    Path("out").mkdir()
    Path("out/prompts.json").write_text(text)
    work = opening()
    assert "prompts-earlier-1.json" in work.do("describe", id=4, class_name="person")[0]
    assert not work.do("describe", id=4, name="")
    assert Path("out/prompts-earlier-1.json").read_text() == text
    Path("labels.txt").write_text("0 0.14 0.73 0.16 0.2\n")
    work = opening(prompts=Path("labels.txt"))
    assert list(work.prompts.objects) == [1]
    work.do("undo")
    assert work.prompts.objects[4].class_name == "person"


def test_another_clip_and_a_lost_clip_are_explained(opening, colours, cli):
    opening().do("click", frame=0, id=1, **PERSON)
    with pytest.raises(InputError, match="another clip"):
        opening(squares.save("other", squares.street(3)))
    Path("street").rename("moved")
    assert "--out out" in cli.refuses("studio", "out", "--engine", colours)
    assert "trt-vos serve" in cli.refuses("studio", "camera:0", "--engine", colours)
    assert opening("moved").prompts.annotations


def test_every_format_exports_and_can_be_made_again(opening):
    work = opening(videos.write("clip.mp4", squares.street(4)))
    work.do("click", frame=0, id=1, **PERSON)
    for kind in (*FORMATS, "prores", "coco"):
        work.export(Export(format=kind))
        state = work.idle()
        assert (state.failure, state.exported.format) == (None, kind)
        assert export_path(Path("out"), kind).exists()


def test_frames_far_from_a_keyframe_are_decoded_ahead_round_the_one_shown(opening, monkeypatch):
    pixels = squares.SIZE[0] * squares.SIZE[1]
    monkeypatch.setattr("trt_vos.studio.prefetcher._QUICK_PIXELS", 3 * pixels)
    monkeypatch.setattr("trt_vos.studio.prefetcher._REACH_PIXELS", 8 * pixels)
    options = {"g": "10", "sc_threshold": "0"}
    pictures = opening(videos.write("clip.mp4", squares.street(40), options=options)).pictures
    pictures.picture(30)
    until(lambda: pictures.has(29))
    assert [x for x in range(20, 40) if pictures.has(x)] == [*range(24, 31), *range(34, 38)]


@pytest.mark.thorough
def test_an_aot_model_takes_clicks_and_strokes_too(opening, deaott, fish):
    shutil.copy(fish / "clip.mp4", "clip.mp4")
    work = opening("clip.mp4", Engine(deaott))
    work.do("box", frame=2, id=1, box=[30, 30, 125, 100])
    work.tracked()
    work.do("stroke", frame=4, id=1, points=[[60, 60]], radius=20)
    work.do("click", frame=4, id=1, x=60, y=60, negative=True)
    work.tracked()
    work.do("split", frame=3, id=1)
    assert work.tracked().objects[0].shown[-1][1] == 2
    work.do("join", id=1, other=2)
    work.do("leave_out", id=1, frames=[[0, 1]])
    assert work.tracked().objects[0].shown[0][0] == 2
    flags = ["--engine", str(deaott), "--prompts", "out/prompts.json", "--out", "own"]
    assert main(["infer", "clip.mp4", *flags]) == 0
    np.testing.assert_equal(masks_in("out"), masks_in("own"))
    assert masks_in("out")["00004"][60, 60] == 0
