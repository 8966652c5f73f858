"""Sets of frames, as sorted lists of first and last frames."""

import sys
from bisect import bisect_left, bisect_right
from collections.abc import Iterable

Ranges = list[tuple[int, int]]


def range_holding(ranges: Ranges, index: int) -> tuple[int, int] | None:
    place = bisect_right(ranges, index, key=lambda x: x[0])
    return ranges[place - 1] if place and index <= ranges[place - 1][1] else None


def holds(ranges: Ranges, index: int) -> bool:
    return range_holding(ranges, index) is not None


def include(ranges: Ranges, first: int, last: int) -> None:
    """Add frames in place."""
    low = bisect_left(ranges, first - 1, key=lambda x: x[1])
    high = bisect_right(ranges, last + 1, key=lambda x: x[0])
    ranges[low:high] = joined([*ranges[low:high], (first, last)])


def exclude(ranges: Ranges, index: int) -> None:
    """Take a frame out in place."""
    if holds(ranges, index):
        place = bisect_right(ranges, index, key=lambda x: x[0]) - 1
        first, last = ranges[place]
        ranges[place : place + 1] = gaps([(index, index)], range(first, last + 1))


def within(ranges: Ranges, frames: range) -> Ranges:
    cut = ((max(first, frames.start), min(last, frames.stop - 1)) for first, last in ranges)
    return [(first, last) for first, last in cut if first <= last]


def outside(ranges: Ranges, frames: range) -> Ranges:
    return within(ranges, range(frames.start)) + within(ranges, range(frames.stop, sys.maxsize))


def joined(ranges: Iterable[tuple[int, int]]) -> Ranges:
    result: Ranges = []
    for first, last in sorted(ranges):
        if result and first <= result[-1][1] + 1:
            result[-1] = result[-1][0], max(last, result[-1][1])
        else:
            result.append((first, last))
    return result


def gaps(ranges: Ranges, frames: range) -> Ranges:
    """The `frames` that are in none of the ranges."""
    firsts = [frames.start, *(last + 1 for _, last in ranges)]
    lasts = [*(first - 1 for first, _ in ranges), frames.stop - 1]
    return within(list(zip(firsts, lasts, strict=True)), frames)


def frame_count(ranges: Ranges) -> int:
    return sum(last + 1 - first for first, last in ranges)


def without(ranges: Ranges, others: Ranges) -> Ranges:
    """The frames of `ranges` that are in none of the `others`."""
    return [x for first, last in ranges for x in gaps(others, range(first, last + 1))]
