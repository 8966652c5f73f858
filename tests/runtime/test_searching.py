"""The rules of a search, through the Python API. Red and green squares are people."""

import random
from contextlib import closing

import numpy as np
import pytest

from standins.colour_engine import BLUE, GREEN, RED
from support import squares
from trt_vos import Engine, InputError, Prompt, Session, Tracker, track
from trt_vos.runtime.detection.detector import Detection
from trt_vos.runtime.detection.search import SearchOptions
from trt_vos.runtime.inference.core import Core
from trt_vos.runtime.loop import Loop, Storage
from trt_vos.runtime.media.sources.opening import open_source
from trt_vos.runtime.prompts.history import History
from trt_vos.runtime.prompts.prompt_set import PromptSet

ADA, BEN, DOG = (RED, 40, 32, 28), (GREEN, 92, 8, 24), (BLUE, 4, 60, 24)


def frames_of(results):
    """The frames on which each id has pixels."""
    shown = {}
    for result in results:
        for x in (x for x, own in result.objects.items() if own.area):
            shown.setdefault(x, []).append(result.index)
    return shown


def span(*bounds):
    return [n for pair in zip(bounds[::2], bounds[1::2], strict=True) for n in range(*pair)]


@pytest.fixture
def detector(monkeypatch):
    """Replaces the detector's answers with the boxes and scores that are listed for each look."""

    def detect(core, rgb, classes, min_score):
        boxes = answers.pop(0) if len(answers) > 1 else answers[0]
        return [Detection("person", score, box) for box, score in boxes if score >= min_score]

    answers = []
    monkeypatch.setattr(Core, "detect", detect)
    return answers


@pytest.mark.parametrize("seed", range(8))
def test_nobody_is_missed_who_is_there_at_a_look_or_at_either_end_of_a_shot(seed, detecting):
    chance, frames, people = random.Random(seed), [], []
    for shot in range(3):
        length = chance.randint(2, 7)
        enters, leaves = chance.randint(0, length), chance.randint(0, length)
        for n in range(length):
            people.append([*[ADA] * (n >= enters), *[BEN] * (n < leaves)])
            frames.append(squares.frame(*people[-1], shot=shot))
    results = list(track(frames, detecting, detect="person", detect_every=100))
    assert [x.index for x in results] == list(range(len(frames)))
    for result, present in zip(results, people, strict=True):
        ids = {result.labels[top + 12, left + 12] for _, left, top, _ in present}
        assert ids == {x for x, own in result.objects.items() if own.area}
    assert len(frames_of(results)) <= 2


def test_a_live_source_is_not_tracked_back(detecting):
    live = track(iter(squares.street()), detecting, detect="person")
    assert frames_of(live) == {1: span(0, 12), 2: span(10, 12)}


def test_a_person_who_is_long_gone_is_retired_and_gets_their_id_back(detecting):
    frames = [squares.frame(ADA), *[squares.frame()] * 66, *[squares.frame(BEN, ADA)] * 6]
    results = list(track(frames, detecting, detect=["person"]))
    assert [x.index for x in results if not x.objects] == span(61, 67)
    assert frames_of(results) == {1: span(0, 1, 67, 73), 2: span(67, 73)}
    assert results[-1].labels[40, 50] == 1


def test_an_id_is_not_given_back_where_two_people_look_alike(detecting, monkeypatch):
    monkeypatch.setattr("trt_vos.runtime.detection.finding.RETIRED_AFTER", 0)
    monkeypatch.setattr("trt_vos.runtime.detection.finding.colours_of", lambda *_: "/w==")
    frames = [squares.frame(ADA, BEN), squares.frame(), squares.frame(ADA)]
    assert frames_of(track(frames, detecting, detect="person")) == {1: [0], 2: [0], 3: [2]}


@pytest.mark.parametrize(("score", "last"), [(0.6, 9), (0.85, 19)])
def test_an_object_is_dropped_unless_even_a_weak_box_confirms_it(score, last, detecting, detector):
    detector += [[((40, 32, 68, 60), x)] for x in (0.95, score)]
    results = track([squares.frame(ADA)] * 20, detecting, detect="person")
    assert frames_of(results) == {1: span(0, last + 1)}


def test_an_object_that_has_drifted_is_prompted_again_from_its_box(detecting, detector):
    whole, mended = squares.frame((RED, 20, 10, 70)), squares.frame((GREEN, 20, 10, 70))
    mended[10:30, 20:40] = RED  # the tracker stays on this corner
    mended[10:30, 20:40, 1] = 60
    detector.append([((20, 10, 90, 80), 0.95)])
    real = Core.boxed
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Core, "boxed", lambda core, rgb, *rest: real(core, whole, None, rest[1]))
        with Tracker(detecting, detect="person") as tracker:
            areas = [np.count_nonzero(tracker.step(x)) for x in (whole, *[mended] * 5)]
            assert tracker.objects == [1] and areas[4] < 1000 and areas[5] > 4000


def test_of_two_objects_with_one_mask_the_one_that_has_strayed_is_ended(detecting, detector):
    dark, bright = ((170, 15, 15), 4, 32, 28), ((240, 22, 22), 92, 32, 28)
    detector += [[((4, 32, 32, 60), 0.95)], [((92, 32, 120, 60), 0.95)]]
    with Tracker(detecting, detect="person", detect_every=1) as tracker:
        for people in ([dark], [bright]):
            tracker.step(squares.frame(*people))
        assert tracker.objects == [1, 2]
        for _ in range(4):
            tracker.step(squares.frame((bright[0], 4, 32, 116), (dark[0], 4, 32, 52)))
        assert tracker.objects == [2]


def test_an_object_that_the_user_removes_stays_removed_where_it_was_found_again(detecting):
    frames = [squares.frame(*[ADA] * (n != 1), shot=n) for n in (0, 0, 0, 1, 1, 2, 2)]
    with Session(detecting, frames, detect="person") as session:
        assert frames_of(session.propagate()) == {1: span(0, 3, 5, 7)}
        session.remove(2, 1)
        assert frames_of(session.propagate()) == {1: span(0, 2)}


def test_a_tracker_finds_what_a_live_run_finds_also_after_a_load(detecting, tmp_path):
    frames, engine = squares.street(), Engine(detecting)
    expected = track(iter(frames), engine, detect="person,dog", detect_every=4)
    for rgb, result in zip(frames, expected, strict=True):
        with Tracker(engine, detect="person,dog", detect_every=4) as tracker:
            if result.index:
                tracker.load(tmp_path / "state.npz")
            assert np.array_equal(tracker.step(rgb), result.labels)
            assert tracker.classes == {x: own.class_name for x, own in result.objects.items()}
            tracker.save(tmp_path / "state.npz")
    assert len(result.objects) == 3


def test_a_session_finds_objects_beside_the_marked_ones(detecting):
    with Session(detecting, squares.street(), detect="person") as session:
        session.mark(2, Prompt(1, box=(8, 62, 28, 82)))
        assert session.result(7).objects[3].class_name == "person"
        assert frames_of(session.propagate()) == {1: span(0, 12), 2: span(0, 12), 3: span(7, 12)}
        session.remove(9, 2)
        assert frames_of(session.propagate())[2] == span(0, 9)


def test_each_front_end_takes_the_score(detecting):
    frames, strict = squares.street(1), {"detect": "person", "detect_score": 0.99}
    with Tracker(detecting, **strict) as tracker, Session(detecting, frames, **strict) as session:
        assert not tracker.step(frames[0]).any() and not session.result(0).objects
    assert not next(track(frames, detecting, **strict)).objects
    with pytest.raises(InputError, match="detect_score must be"):
        Tracker(detecting, detect="person", detect_score=90)


def test_with_either_family_a_found_object_is_tracked_back(either_family, detector, monkeypatch):
    frames, engine = [squares.frame(ADA, BEN, shot=0)] * 4, Engine(either_family)
    ada, ben = ((40, 32, 68, 60), 0.95), ((92, 8, 116, 32), 0.95)
    detector += [[ada], [ben]]

    def boxed(core, pixels, key, box):
        return (pixels.rgb == (RED if box == ada[0] else GREEN)).all(2)

    monkeypatch.setattr(Core, "boxed", boxed)
    monkeypatch.setattr(
        "trt_vos.runtime.detection.association.SAME", 1.1
    )  # AOT's weights are random
    storage = Storage(History(PromptSet(), SearchOptions(("person",))))
    with closing(open_source(frames)) as source, Loop(engine, source, storage) as loop:
        found = [loop.masks(plan, frame.index) for plan, frame in loop.walk(range(4))]
    alone = list(track(frames, engine, found[3].mask(2) * 2, frame=3))
    assert found[2].mask(2).any() and np.array_equal(found[2].mask(2), alone[2].objects[2].mask)
