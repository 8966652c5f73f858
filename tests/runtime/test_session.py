"""`Session`, `track` and `FrameResult`."""

import random
import time
import tracemalloc
from collections import Counter
from itertools import cycle, islice

import numpy as np
import pytest
from PIL import Image

from support import edits
from support.running import box_of, centre_of, drawn, iou, masks_in
from trt_vos import Engine, InputError, Prompt, Session, Tracker, TrtVosError, track
from trt_vos.checks.watching import Watched
from trt_vos.runtime.inference import encoder

FRAMES, TRUTH = drawn(edits.LENGTH)


def boxed(index, object_id=1):
    return Prompt(object_id, box=box_of(TRUTH[index] == object_id))


@pytest.fixture
def counted(colours):
    """An engine, and how often each of its stages has run."""

    def count(step):
        calls[step.stage.name[:-7]] += 1
        if "sources" in step.inputs and step.inputs["sources"].shape == (24, 32):
            calls["whole frames"] += 1

    engine, calls = Engine(colours), Counter()
    watched = Watched(engine.runner, count)
    return Engine(engine.manifest, watched), calls


def apply(session, entry):
    if entry.get("remove"):
        return session.remove(entry["frame"], entry["id"])
    clicks = {x: entry[x] for x in entry.keys() - {"frame", "correction"}}
    return session.mark(entry["frame"], Prompt(**clicks), correction=entry.get("correction", False))


def summary(result):
    objects = result.objects.items()
    return result.labels.tobytes(), {x: (y.confidence, y.soft_mask.tobytes()) for x, y in objects}


@pytest.mark.parametrize(
    "seed", [*range(6), *(pytest.param(n, marks=pytest.mark.slow) for n in range(6, 60))]
)
def test_any_edits_undos_and_stops_end_as_a_fresh_session(seed, colours, long_fish):
    chance, engine, clip = random.Random(seed), Engine(colours), long_fish / "clip.mp4"
    done, undone = [edits.start(chance, 1)], []
    with Session(engine, clip) as session:
        apply(session, done[0])
        for _ in range(14):
            action = chance.random()
            if action < 0.2 and len(done) > 1:
                assert session.undo() == done[-1]["frame"]
                undone.append(done.pop())
            elif action < 0.35 and undone:
                assert session.redo() == undone[-1]["frame"]
                done.append(undone.pop())
            else:
                entries = edits.edited(done, chance)
                try:
                    apply(session, entries[-1])
                    done, undone = entries, []
                except InputError as error:  # two boxes on one fish, or a click on open water
                    assert "nearly the same" in str(error) or "selects nothing" in str(error)
            results = session.propagate(chance.randrange(20), changed_only=chance.random() < 0.5)
            for _ in islice(results, chance.randrange(25)):
                if chance.random() < 0.1:
                    session.result(chance.randrange(edits.LENGTH))
        looked_at = {x: summary(session.result(x)) for x in chance.sample(range(edits.LENGTH), 3)}
        found = [(x.index, summary(x)) for x in session.propagate()]
    with Session(engine, clip) as fresh:
        for entry in sorted(done, key=lambda x: ("box" not in x, x["frame"])):
            apply(fresh, entry)
        expected = [(x.index, summary(x)) for x in fresh.propagate()]
    assert found == expected and dict(expected) | looked_at == dict(expected)


def test_a_session_track_and_infer_give_the_same_masks(colours, long_fish, cli):
    clip, prompt = long_fish / "clip.mp4", boxed(9)
    cli("infer", clip, "--engine", colours, "--frame", 9, "--box", ",".join(map(str, prompt.box)))
    tracked = list(track(clip, colours, prompts=[prompt], frame=9))
    with Session(colours, clip) as session:
        preview = session.mark("00009", prompt)
        results = list(session.propagate())
    assert [x.index for x in results] == [*range(9, 40), *range(8, -1, -1)]
    assert [(x.name, x.time) for x in tracked] == [(f"{n:05d}", n / 12) for n in range(40)]
    assert summary(preview) == summary(results[0])
    written = masks_in("clip-vos")
    assert all(np.array_equal(x.labels, written[x.name]) for x in [*results, *tracked])


def test_a_correction_tracks_only_its_object(counted):
    engine, calls = counted
    with Session(engine, FRAMES) as session:
        session.mark(0, boxed(0), boxed(0, 2))
        before = [x.objects[2].soft_mask for x in session.propagate()]
        calls.clear()
        session.mark(30, Prompt(1, absent=True))
        after = [x.objects[2].soft_mask for x in session.propagate()]
        assert 10 <= calls["propagate"] <= 14 and np.array_equal(before, after)
        session.undo()
        calls.clear()
        assert [x.index for x in session.propagate(changed_only=True)] == [*range(30, 40)]
        assert not calls


def test_with_either_family_a_late_object_is_tracked_backward_and_a_tracker_agrees(either_family):
    marks = {1: TRUTH[1] == 1, 3: (TRUTH[3] == 2) * np.uint8(2)}
    with Session(either_family, FRAMES[:5]) as session, Tracker(session.engine) as tracker:
        for index, mask in marks.items():
            session.mark(index, mask=mask)
        results = {x.index: x for x in session.propagate()}
        fed = [tracker.step(rgb, marks.get(n)) for n, rgb in enumerate(FRAMES[:5])]
    assert [list(results[n].objects) for n in range(5)] == [[1, 2]] * 5
    assert all(np.array_equal(results[n].labels, fed[n]) for n in (3, 4))


def test_a_second_click_runs_only_the_click_stage(counted):
    engine, calls = counted
    with Session(engine, FRAMES) as session:
        session.mark(3, boxed(3))
        session.mark(20, Prompt(1, [(5, 5)]))
        calls.clear()
        assert session.mark(20, Prompt(1, [(250, 5)])).objects[1].mask[5, [5, 250]].all()
        assert set(calls) == {"click"}
        session.mark(3, Prompt(1, [(5, 5)]))
        assert "whole frames" not in calls


def test_only_outdated_frames_are_tracked_and_leaving_the_loop_cancels(counted):
    engine, calls = counted
    with Session(engine, FRAMES) as session:
        session.mark(10, boxed(10))
        assert len(list(islice(session.propagate(), 5))) == 5 and calls["propagate"] == 4
        assert len(list(session.propagate())) == 40 and calls["propagate"] == 39
        session.mark(35, Prompt(1, [(5, 5)]))
        session.mark(2, Prompt(1, [(5, 5)]))
        changed = [x.index for x in session.propagate(changed_only=True)]
        assert changed == [35, 36, 37, 38, 39, 2, 1, 0]
        calls.clear()
        assert [x.index for x in session.propagate(8, 11)] == [10, 11, 9, 8]
        assert len(list(session.propagate())) == 40 and not calls


def test_a_click_before_the_first_mark_mends_the_backward_tracking(colours):
    with Session(colours, FRAMES) as session:
        first = session.mark(10, boxed(10))
        mended = session.mark(4, Prompt(1, [(5, 5)])).objects[1].mask
        assert mended[5, 5] and mended[TRUTH[4] == 1].mean() > 0.8
        assert summary(session.result(10)) == summary(first)
        session.clear(4)
        assert not session.result(4).objects[1].mask[5, 5]
        session.remove(6, 1)
        assert not session.result(5).objects and session.result(7).objects


def test_bad_input_is_no_edit(colours):
    with Session(colours, FRAMES) as session:
        with pytest.raises(InputError, match="no object is marked"):
            session.propagate()
        session.mark(0, boxed(0))
        for arguments, message in (
            ((40, boxed(0)), "ends before frame 40"),
            ((-1, boxed(0)), "no frame -1"),
            ((1,), "needs a Prompt"),
            ((1, Prompt(2, absent=True)), "not marked"),
            ((0, Prompt(2, box=boxed(0).box)), "objects 1 and 2 have nearly the same mask"),
        ):
            with pytest.raises(InputError, match=message):
                session.mark(*arguments)
        results = session.propagate()
        assert list(next(results).objects) == [1]
        assert (session.undo(), session.undo(), session.redo(), session.redo()) == (
            0,
            None,
            0,
            None,
        )
        with pytest.raises(InputError, match="marks changed"):
            next(results)
    with pytest.raises(TrtVosError, match="closed"):
        session.result(0)


def test_memory_stays_flat_however_many_frames_are_tracked_and_marked(colours):
    with Session(colours, list(islice(cycle(FRAMES), 400))) as session:
        session.mark(0, boxed(0))
        sizes = []
        tracemalloc.start()
        for index in range(20, 400, 20):
            session.mark(index, Prompt(1, [(5, 5)]))
            sizes.append(tracemalloc.get_traced_memory()[0])
        tracemalloc.stop()
    assert sizes[-1] - sizes[encoder._CACHED_FRAMES] < 4 * FRAMES[0].nbytes


def test_an_objects_measures_agree_with_its_mask(colours):
    labels = np.zeros_like(TRUTH[0])
    labels[10:20, 30:70] = 9
    marked, _, gone = track(FRAMES[:3], colours, labels, prompts={2: [Prompt(9, absent=True)]})
    found = marked.objects[9]
    assert (found.box, found.centroid, found.area) == ((30, 10, 70, 20), (50, 15), 400)
    assert np.array_equal(found.soft_mask, (labels > 0) * 255) and found.confidence == 1
    assert (gone.objects[9].box, gone.objects[9].centroid, gone.objects[9].area) == (None, None, 0)


class OnlyDlpack:
    def __init__(self, array):
        array = array.copy()
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


@pytest.mark.parametrize(
    "convert", [Image.fromarray, lambda x: Image.fromarray(x).convert("RGBA"), OnlyDlpack]
)
def test_frames_may_be_pil_images_or_have_dlpack(convert, colours):
    expected = [x.labels for x in track(FRAMES[:3], colours, TRUTH[0])]
    for frames in (list(map(convert, FRAMES[:3])), map(convert, FRAMES[:3])):
        assert np.array_equal([x.labels for x in track(frames, colours, TRUTH[0])], expected)
    with Tracker(colours) as tracker:
        tracker.step(convert(FRAMES[0]), OnlyDlpack(TRUTH[0]))
        assert np.array_equal(tracker.step(convert(FRAMES[1])), expected[1])


def test_track_takes_a_mask_file_and_refuses_before_the_loop(colours, fish):
    *_, last = track(fish / "clip.mp4", colours, fish / "first.png")
    assert iou(last.objects[2].mask, TRUTH[5] == 2) > 0.75
    for how, message in (
        ({}, "no object is marked"),
        ({"prompts": [Prompt(1, [(999, 5)])]}, "outside"),
        ({"mask": TRUTH[0], "frame": 6}, "no frame 6"),
        ({"mask": TRUTH[0], "latest": True}, "only a camera"),
    ):
        with pytest.raises(InputError, match=message):
            track(fish / "clip.mp4", colours, **how)


def test_a_live_source_drops_to_its_latest_frame_but_keeps_marked_ones(colours):
    def camera():
        yield from FRAMES
        sent.append(True)

    sent, prompts = [], {0: [boxed(0)], 7: [Prompt(2, [centre_of(TRUTH[7] == 2)])]}
    results = track(camera(), colours, prompts=prompts, latest=True)
    while not sent:
        time.sleep(0.01)
    assert [(x.index, len(x.objects)) for x in results] == [(0, 1), (7, 2), (39, 2)]
