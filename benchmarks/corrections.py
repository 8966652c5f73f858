"""What corrective clicks do to `sam2.1-tiny` on real video: `corrections.py DAVIS_FOLDER...`.

Every click lands on the innermost pixel of the largest wrong area. Each is also decoded without
memory, as it is for AOT folders.
"""

import sys
from collections import defaultdict
from collections.abc import Iterator
from itertools import product
from typing import NamedTuple
from unittest import mock

import numpy as np
from models import built
from scipy import ndimage
from tracked_clips import TrackedClip, iou, tracked_clips

from trt_vos import Engine, Prompt, Session
from trt_vos.commands.printing import print_table
from trt_vos.runtime.families.sam2 import Sam2Family
from trt_vos.runtime.masks.labels import ids_in

FIRST_FRAME, EVERY = 12, 10  # the rules for clicks were chosen on frames 10, 20, ...
MAX_CLICKS, CLOSE = 3, 0.02


class Outcome(NamedTuple):
    is_positive: bool
    is_obeyed: bool
    gain: float  # in IoU


def largest(mask: np.ndarray) -> np.ndarray:
    numbers, count = ndimage.label(mask)
    return numbers == np.bincount(numbers[mask]).argmax() if count else mask


def middle(area: np.ndarray) -> tuple[int, int]:
    depths = ndimage.distance_transform_edt(np.pad(area, 1))[1:-1, 1:-1]
    y, x = np.unravel_index(depths.argmax(), area.shape)
    return int(x), int(y)


def both_ways() -> Iterator[str]:
    yield "with memory"
    with mock.patch.object(Sam2Family, "recalled", return_value=None):
        yield "without"


def single_clicks(engine: Engine, clip: TrackedClip) -> Iterator[tuple[str, Outcome]]:
    with Session(engine, clip.request.video, void=False) as session:
        session.mark(0, mask=clip.truth[0])
        for index in range(FIRST_FRAME, len(clip.truth), EVERY):
            tracked = session.result(index).objects
            for object_id, is_positive in product(ids_in(clip.truth[0]), (True, False)):
                before, truth = tracked[object_id].mask, clip.truth[index] == object_id
                wrong = (before != truth) & (truth == is_positive)
                if not wrong.any():
                    continue
                x, y = click = middle(largest(wrong))
                prompt = Prompt(object_id, *([[click]] if is_positive else [[], [click]]))
                for way in both_ways():
                    after = session.mark(index, prompt).objects[object_id].mask
                    session.undo()
                    session.result(0)  # so that the other way does not get this one's preview
                    gain = iou(after, truth) - iou(before, truth)
                    yield way, Outcome(is_positive, after[y, x] == is_positive, gain)


def end_quarters(mask: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Along its longer side."""
    places = max(np.indices(mask.shape), key=lambda x: np.ptp(x[mask]))
    low, high = np.quantile(places[mask], (0.25, 0.75))
    return mask & (places < low), mask & (places > high)


def mend(session: Session, truth: np.ndarray, goal: float) -> list[float]:
    """The IoU that frame 1 lacks at first, and after each click."""
    found = session.result(1).objects[1].mask
    lacking = [goal - iou(found, truth)]
    while lacking[-1] > CLOSE and len(lacking) <= MAX_CLICKS:
        missed, extra = largest(truth & ~found), largest(found & ~truth)
        if missed.sum() >= extra.sum():
            prompt = Prompt(1, points=[middle(missed)])
        else:
            prompt = Prompt(1, negative_points=[middle(extra)])
        found = session.mark(1, prompt).objects[1].mask
        lacking.append(goal - iou(found, truth))
    session.clear(1)
    return lacking


def missing_parts(engine: Engine, clip: TrackedClip) -> Iterator[tuple[str, list[float]]]:
    """An object is marked without a quarter. The goal is the IoU that its whole mask would give."""
    with Session(engine, clip.request.video) as session:
        for object_id in ids_in(clip.truth[0]):
            whole, truth = (labels == object_id for labels in clip.truth[:2])
            session.mark(0, mask=whole)
            goal = iou(session.result(1).objects[1].mask, truth)
            for part in end_quarters(whole):
                session.mark(0, mask=whole & ~part)
                yield from ((way, mend(session, truth, goal)) for way in both_ways())


def cells(clicks: list[Outcome], parts: list[list[float]]) -> list[str]:
    row = [f"{sum(x.is_obeyed for x in clicks)} of {len(clicks)}"]
    for is_positive in (True, False):
        gains = [x.gain for x in clicks if x.is_positive == is_positive] or [np.nan]
        too_costly = sum(gain < -CLOSE for gain in gains)
        row.append(f"{np.mean(gains):+.3f}, {min(gains):+.3f}, {too_costly} of {len(gains)}")
    missing = [lacking for lacking in parts if lacking[0] > CLOSE]
    needed = [len(lacking) - 1 for lacking in missing if lacking[-1] <= CLOSE]
    left = [f"{x[0]:.2f} to {x[-1]:.2f}" for x in missing if x[-1] > CLOSE]
    return [*row, f"{needed.count(1)}, {len(needed)} of {len(missing)}", "; ".join(left)]


def main(roots: list[str]) -> None:
    folder = built("sam2.1-tiny")
    engine, clicks, parts = Engine(folder), defaultdict(list), defaultdict(list)
    for clip in tracked_clips(folder, roots):
        for found, measure in ((clicks, single_clicks), (parts, missing_parts)):
            for way, outcome in measure(engine, clip):
                found[way, clip.name].append(outcome)
                found[way, "ALL"].append(outcome)
    gains = f"positive: mean gain, worst, losing over {CLOSE}"
    print_table(
        ["", "clip", "obeyed", gains, "negative", "restored in 1, in 3", "the rest lack"],
        [[*key, *cells(clicks[key], parts[key])] for key in sorted(parts)],
    )


if __name__ == "__main__":
    main(sys.argv[1:])
