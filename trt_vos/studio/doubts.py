"""The stretches of frames that deserve a look, each with the frame from which a mend helps."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import pairwise
from typing import Literal

from trt_vos.results.open_result import uncertain_frames
from trt_vos.runtime.propagation.mask_store import Coverage
from trt_vos.runtime.propagation.plan import BACKWARD, NO_END, Plan
from trt_vos.runtime.propagation.ranges import Ranges, holds, joined, outside, without

Reason = Literal["maybe_here", "unrecognised", "cut", "vanishes", "appears", "uncertain", "jumps"]
_MAX_GAP = 2  # sound frames within one stretch


@dataclass(frozen=True)
class Doubt:
    id: int
    first: int
    last: int
    frame: int  # the one that was tracked first, so that a mark there reaches the others
    reason: Reason


def _backward_frames(plan: Plan, frames: range) -> dict[int, Ranges]:
    """Where each object's masks come from tracking backward."""
    found: dict[int, Ranges] = defaultdict(list)
    for own in plan.passes_in(frames):
        for stretch, span in own.spans(frames):
            added = [(span[0], span[-1])] * (own.direction == BACKWARD)
            for x in stretch.ids:
                found[x] = joined([*outside(found[x], span), *added])
    return found


def _stretches(flagged: Ranges, borders: list[int]) -> Ranges:
    """Ranges are joined where they are near, and parted before each of the `borders`."""
    found: Ranges = []
    for first, last in flagged:
        inside = borders[bisect_right(borders, first) : bisect_right(borders, last)]
        for start, stop in pairwise([first, *inside, last + 1]):
            before = found[-1][1] if found else -NO_END
            is_parted = bisect_right(borders, before) != bisect_right(borders, start)
            is_near = start - before <= _MAX_GAP + 1 and not is_parted
            found.append((found.pop()[0] if is_near else start, stop - 1))
    return found


def _doubts_of(
    plan: Plan, cuts: list[int], object_id: int, own: Coverage, backward: Ranges
) -> Iterator[Doubt]:
    marks = [n for n, x in plan.prompts.by_object[object_id].items() if x.score is None]
    marked_shots = {bisect_right(cuts, n) for n in marks}
    entries = set()  # the frames on which tracking enters a shot that no mark has settled
    for cut in cuts:
        entry = cut - 1 if holds(backward, cut - 1) else cut
        is_crossed = holds(own.stored, cut - 1) and holds(own.stored, cut)
        if is_crossed and bisect_right(cuts, entry) not in marked_shots:
            entries.add(entry)
    uncertain = uncertain_frames(plan, cuts, object_id, own)

    def reason(index: int) -> Reason:
        if holds(own.unrecognised, index):
            return "maybe_here" if holds(uncertain, index) else "unrecognised"
        if index in entries:
            return "cut"
        if not holds(own.shown, index):
            return "vanishes"
        if not holds(own.shown, index + 1 if holds(backward, index) else index - 1):
            return "appears"
        return "uncertain" if holds(uncertain, index) else "jumps"

    flagged = joined([*uncertain, *own.jumps, *((x, x) for x in entries)])
    turns = (x for first, last in backward for x in (first, last + 1))
    reviewed = plan.prompts.info(object_id).reviewed_frames
    for first, last in _stretches(without(flagged, reviewed), sorted({*cuts, *turns, *marks})):
        index = last if holds(backward, first) else first
        yield Doubt(object_id, first, last, index, reason(index))


def doubts(
    plan: Plan, cuts: list[int], coverage: Mapping[int, Coverage], frames: range
) -> list[Doubt]:
    """Those of all objects, in the order of their frames."""
    backward, ids = _backward_frames(plan, frames), plan.prompts.first_frames
    found = (y for x in ids for y in _doubts_of(plan, cuts, x, coverage[x], backward[x]))
    return sorted(found, key=lambda x: (x.frame, x.id))
