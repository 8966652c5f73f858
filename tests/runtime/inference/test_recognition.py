"""What becomes of an object at a cut. The stand-in takes any red thing for the red square."""

import json
import random
from pathlib import Path

import numpy as np
import pytest

from standins import colour_engine
from standins.colour_engine import RED
from support import squares
from support.running import iou, masks_in, result_in
from trt_vos import Engine, Prompt, Session, Tracker, track
from trt_vos.runtime.inference.state import read_state

DARK_RED = (110, 10, 10)
FIRST, MOVED = (40, 30, 72, 62), (8, 8, 56, 56)


def shot(number, kind, count=4):
    """The object, a stranger, the object in other light, or nothing."""
    things = {
        "first": [(RED, 40, 30, 32)],
        "object": [(RED, 8, 8, 48)],
        "stranger": [(DARK_RED, 40, 30, 32)],
        "shaded": [(RED, 8, 8, 48), (DARK_RED, 8, 8, 27)],
        "nothing": [],
    }
    return [squares.frame(*things[kind], shot=number) for _ in range(count)]


def edit(*kinds):
    return [x for number, kind in enumerate(kinds) for x in shot(number, kind)]


def shown(results):
    return [x.index for x in sorted(results, key=lambda x: x.index) if x.labels.any()]


def test_an_object_is_absent_beside_a_stranger_and_goes_on_where_it_is_recognised(colours):
    frames = edit("first", "stranger", "nothing", "object")
    results = list(track(frames, colours, prompts=[Prompt(1, box=FIRST)]))
    assert shown(results) == [*range(4), *range(12, 16)]
    assert iou(results[12].labels == 1, (frames[12] == RED).all(2)) > 0.85
    assert not any(x.objects[1].is_unsure or x.objects[1].soft_mask.any() for x in results[4:12])
    backward = track(frames, colours, prompts=[Prompt(1, box=MOVED)], frame=15)
    assert shown(backward) == shown(results)


def test_a_flash_loses_no_object(colours):
    for added in (70, 255):
        frames = shot(0, "first", 6)
        frames[3] = np.minimum(frames[3].astype(int) + added, 255).astype(np.uint8)
        found = shown(track(frames, colours, prompts=[Prompt(1, box=FIRST)]))
        assert found == [0, 1, 2, *[3] * (added < 255), 4, 5]


def check_memory_stands_still(engine):
    frames = edit("first", "stranger")
    with Tracker(engine) as tracker:
        tracker.step(frames[0], (frames[0] == RED).all(2))
        tracker.step(frames[1])
        tracker.save("before.npz")
        assert not any(tracker.step(rgb).any() for rgb in frames[4:6])
        tracker.save("after.npz")
    before, after = (read_state(Path(x)).tensors for x in ("before.npz", "after.npz"))
    assert before.keys() == after.keys()
    assert all(np.array_equal(before[name], after[name]) for name in before)
    with Tracker(engine) as loaded:
        loaded.load("after.npz")
        assert not loaded.step(frames[6]).any()


def test_another_shot_never_enters_the_memory(either_family, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    check_memory_stands_still(either_family)


@pytest.mark.parametrize("exact", [False, True])
def test_nor_does_it_on_crops_or_on_whole_frames(exact, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "engine").mkdir()
    check_memory_stands_still(colour_engine.write(tmp_path / "engine", exact=exact))


def test_an_unsure_object_is_absent_and_flagged(colours):
    with Tracker(colours) as tracker:
        tracker.step(shot(0, "first")[0], prompts=[Prompt(1, box=FIRST)])
        assert not tracker.step(shot(1, "shaded")[0]).any() and tracker.unsure == [1]
        tracker.step(shot(1, "shaded")[0], prompts=[Prompt(1, absent=True)])
        assert not tracker.step(shot(1, "shaded")[0]).any() and tracker.unsure == []


@pytest.mark.parametrize("order", [1, -1])
def test_one_prompt_anywhere_in_a_shot_settles_all_of_it(order, colours, cli):
    def placed(*indices):
        return sorted(x if order == 1 else 15 - x for x in indices)

    def run(*prompts, out="out"):
        entries = [{"id": 1, "frame": placed(n)[0], **said} for n, said in prompts]
        Path("p.json").write_text(json.dumps({"format": 1, "prompts": entries}))
        flags = ("--engine", colours, "--prompts", "p.json", "--out", out, "--update")
        (own,) = cli.json("infer", "clip", *flags)["objects"]
        frames = [n for n, mask in enumerate(masks_in(out).values()) if mask.any()]
        return frames, [n for first, last in own["uncertain"] for n in range(first, last + 1)]

    squares.save("clip", edit("first", "stranger", "shaded", "nothing")[::order])
    first = (0, {"box": FIRST})
    assert run(first) == (placed(0, 1, 2, 3), placed(8, 9, 10, 11))
    assert run(first, (10, {"absent": True, "correction": True})) == (placed(0, 1, 2, 3), [])
    marks = first, (10, {"box": MOVED, "correction": True})
    assert run(*marks) == run(*marks, out="fresh") == (placed(0, 1, 2, 3, 8, 9, 10, 11), [])
    assert result_in("out") == result_in("fresh")


@pytest.mark.parametrize("seed", range(8))
def test_marks_in_any_order_give_the_masks_of_one_run(seed, colours):
    chance, engine = random.Random(seed), Engine(colours)
    kinds = ["first", *chance.choices(["object", "stranger", "shaded", "nothing"], k=3), "shaded"]
    frames, marks = edit(*kinds), {1: [Prompt(1, box=FIRST)]}
    for index in chance.sample(range(4, 20), 3):
        is_there = kinds[index // 4] in ("object", "shaded")
        marks[index] = [Prompt(1, box=MOVED) if is_there else Prompt(1, absent=True)]
    expected = [x.labels for x in track(frames, engine, prompts=marks)]
    with Session(engine, frames) as session:
        for index, prompts in marks.items():
            session.mark(index, *prompts)
            session.result(chance.randrange(20))
        index = chance.randrange(20)
        assert np.array_equal(session.result(index).labels, expected[index])
        assert all(np.array_equal(x.labels, expected[x.index]) for x in session.propagate())


def test_with_either_family_a_mark_fills_in_its_shot_as_a_backward_run_would(either_family):
    frames, engine = [*shot(0, "first", 2), *shot(1, "stranger", 3)], Engine(either_family)
    first, last = (frames[0] == RED).all(2), (frames[4] == DARK_RED).all(2)
    alone = [x.labels for x in track(frames[2:], engine, last, frame=2)]
    with Session(engine, frames) as session:
        session.mark(0, mask=first)
        assert not session.result(3).labels.any()
        session.mark(4, mask=last)
        found = [x.labels for x in session.propagate(2)]
    assert found[1].any() and np.array_equal(found[1:], alone[1:])
