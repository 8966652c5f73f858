"""Finding, joining, splitting and leaving out objects, and the doubts about them."""

import json
from pathlib import Path

import numpy as np
import pytest

from standins.colour_engine import BLUE, GREEN, RED
from support import squares
from support.projects import DOG, PERSON, check_equals_infer
from support.running import masks_in
from support.serving import until
from trt_vos import Engine, InputError
from trt_vos.studio.background import Job
from trt_vos.studio.doubts import Doubt
from trt_vos.studio.edits import Travel
from trt_vos.studio.exports import Export


@pytest.fixture
def finder(opening, detecting):
    engine = Engine(detecting)
    return lambda: opening(engine=engine)


def classes_and_frames(state):
    assert state.failure is None
    return [(x.class_name, x.shown) for x in state.objects]


PEOPLE, THE_DOG = [("person", [(0, 11)]), ("person", [(7, 11)])], ("dog", [(0, 11)])


def test_searches_add_up_find_nothing_twice_and_are_undone_whole(finder, detecting, cli):
    work = finder()
    work.find_classes(["person"])
    assert classes_and_frames(work.idle()) == PEOPLE
    work.find_classes(["dog", "person"])
    assert classes_and_frames(work.idle()) == [*PEOPLE, THE_DOG]
    work.find_classes(["traffic light"])
    assert "no new traffic light" in work.idle().notice.text
    work = finder()
    for expected in ([*PEOPLE, THE_DOG], PEOPLE, []):
        work.do("undo")
        assert classes_and_frames(work.state()) == expected
    work = finder()
    assert not work.state().searching
    work.do("redo")
    state = work.state()
    assert classes_and_frames(state) == PEOPLE and not state.left_forward
    work.tracked()
    cli("infer", "street", "--engine", detecting, "--detect", "person", "--out", "own")
    np.testing.assert_equal(masks_in("out"), masks_in("own"))


def test_a_range_that_is_widened_after_a_search_is_searched_too(finder):
    work = finder()
    work.do("span", start=6, end=None)
    work.find_classes(["person"])
    found = classes_and_frames(work.idle())
    work.do("span", start=0, end=None)
    assert work.state().searching == ("person",)
    state = finder().tracked()
    assert any(x.shown[0][0] == 0 for x in state.objects) and not state.searching
    work = finder()
    work.do("undo")
    assert classes_and_frames(work.tracked()) == found


def test_a_stopped_search_goes_on_after_a_restart_and_spares_a_new_id(finder, monkeypatch):
    def stopping(job, done=1, frame=None):
        if frame == 3:
            job.stop.set()
        advance(job, done, frame)

    work, advance = finder(), Job.advance
    with monkeypatch.context() as patch:
        patch.setattr(Job, "advance", stopping)
        work.find_classes(["person"])
        assert work.idle().searching == ("person",)
    work.do("describe", id=2, class_name="cat")
    with pytest.raises(InputError, match="search for person is not finished"):
        work.find_classes(["dog"])
    assert classes_and_frames(finder().tracked()) == [PEOPLE[0], ("cat", []), PEOPLE[1]]


def test_the_main_objects_are_those_that_have_no_mask_yet(finder):
    work = finder()
    work.do("click", frame=0, id=1, **DOG)
    work.find_main_objects(4)
    assert classes_and_frames(work.idle()) == [(None, [(0, 11)]), PEOPLE[0]]
    work.find_main_objects(4)
    assert "no other object" in work.idle().notice.text


def changing(first, second):
    """A square whose colour changes on frame 6."""
    return [squares.frame((first if n < 6 else second, 40 + n, 30, 30)) for n in range(12)]


def test_objects_that_follow_each_other_are_joined_with_no_tracking(finder, detecting):
    squares.save("street", changing(RED, GREEN))
    work = finder()
    work.do("click", frame=2, id=1, **PERSON)
    work.do("end", frame=6, id=1)
    work.do("click", frame=9, id=2, **PERSON)
    work.do("describe", id=2, name="Ann")
    with pytest.raises(InputError, match="press Track first"):
        work.do("join", id=1, other=2)
    work.tracked()
    before = masks_in("out")
    work.do("join", id=1, other=2)
    (lane,) = work.state().objects
    assert (lane.name, lane.shown, lane.tracked) == ("Ann", [(0, 11)], [(0, 11)])
    work.tracked()
    np.testing.assert_equal(masks_in("out"), {x: y > 0 for x, y in before.items()})
    check_equals_infer(detecting)
    work.do("undo")
    assert [x.shown for x in work.state().objects] == [[(0, 5)], [(6, 11)]]


def test_objects_that_show_together_are_joined_in_one_mask(opening):
    work = opening()
    work.do("click", frame=0, id=1, **PERSON)
    work.do("click", frame=0, id=2, **DOG)
    work.do("join", id=1, other=2)
    work.tracked()
    labels = masks_in("out")["00000"]
    assert labels[45, 58] == labels[75, 18] == labels.max() == 1


@pytest.mark.parametrize(("marked", "border"), [(2, 6), (9, 6), (6, 6), (0, 11), (11, 1)])
def test_a_split_parts_the_frames_and_a_join_mends_it(marked, border, opening, colours):
    work = opening()
    work.do("click", frame=marked, id=1, **PERSON)
    work.tracked()
    work.do("split", frame=border, id=1)
    parts = [[(0, border - 1)], [(border, 11)]][:: 1 if marked < border else -1]
    assert work.idle().objects[0].shown == parts[0]
    assert [x.shown for x in work.tracked().objects] == parts
    check_equals_infer(colours)
    work.do("join", id=1, other=2)
    assert [x.shown for x in work.tracked().objects] == [[(0, 11)]]


def test_an_object_is_left_out_of_a_range_with_no_tracking(opening, colours, cli):
    work = opening()
    work.do("click", frame=5, id=1, **PERSON)
    work.tracked()
    before = masks_in("out")
    work.do("leave_out", id=1, frames=[[3, 7]])
    state = work.state()
    assert state.objects[0].absent == [(3, 7)] and not (state.left_forward or state.is_complete)
    with pytest.raises(InputError, match="absent on frames 3 to 7"):
        work.do("click", frame=4, id=1, **PERSON)
    work.tracked()
    np.testing.assert_equal(
        masks_in("out"), {x: y * (not 3 <= int(x) <= 7) for x, y in before.items()}
    )
    assert json.loads(Path("out/run.json").read_text())["objects"][0]["absent"] == [[3, 7]]
    check_equals_infer(colours)
    work.do("clear", frame=5, id=1)
    work.tracked()
    np.testing.assert_equal(masks_in("out"), before)
    Path("bad.json").write_text('{"format": 1, "prompts": [{"id": 1, "absent_frames": [[5, 2]]}]}')
    assert "[[first, last]" in cli.refuses(
        "infer", "street", "--engine", colours, "--prompts", "bad.json"
    )


def test_one_undo_restores_the_masks_after_many_tracked_tries(opening):
    work = opening()
    work.do("click", frame=0, id=1, **PERSON)
    work.tracked()
    for x in range(90, 110, 4):
        work.do("stroke", frame=3, id=1, points=[[x, 80]], radius=3)
        work.tracked()
        work.do("undo")
        assert work.idle().tracked == [(0, 11)]


def test_cuts_show_before_tracking_and_a_lane_tells_absent_from_unrecognised(opening):
    shown = {0: [(RED, 40, 30, 30)], 1: [(BLUE, 40, 30, 30)]}
    frames = [squares.frame(*shown[n // 6] * (n != 3), shot=n // 6) for n in range(12)]
    work = opening(squares.save("edited", frames))
    assert until(lambda: work.state().cuts) == [6]
    work.do("click", frame=0, id=1, **PERSON)
    work.do("end", frame=10, id=1)
    state = work.tracked()
    lane = state.objects[0]
    assert (lane.shown, lane.absent, lane.unrecognised) == ([(0, 2), (4, 5)], [(3, 3)], [(6, 9)])
    assert state.doubts == [Doubt(1, 3, 4, 3, "vanishes"), Doubt(1, 6, 6, 6, "unrecognised")]


def test_an_export_takes_hard_edges_classes_and_a_file_type(opening):
    work = opening()
    work.do("click", frame=0, id=1, **PERSON)
    work.tracked()
    for export in (
        Export(format="matte", ending=".mp4", hard=True),
        Export(format="coco", classes=["cat"], every=6),
    ):
        work.export(export)
        assert work.idle().failure is None
    assert [(x.name, x.is_current) for x in work.state().exports] == [
        ("out-coco", True),
        ("out-matte.mp4", True),
    ]
    exported = json.loads(next(Path("out/exports").rglob("instances*.json")).read_text())
    assert exported["categories"][0]["name"] == "cat" and len(exported["images"]) == 2
    work.do("absent", frame=3, id=1)
    assert not any(x.is_current for x in work.tracked().exports)


def test_an_edit_that_comes_again_after_a_restart_is_made_once(opening):
    work = opening()
    work.do("click", frame=0, id=1, **PERSON)
    work.do("click", frame=0, id=2, **DOG)
    work.edit(Travel(kind="undo"), "key")
    (work := opening()).edit(Travel(kind="undo"), "key")
    assert work.prompts.ids == [1]
