"""Sets of frames, as sorted lists of first and last frames."""

from collections.abc import Iterable

Ranges = list[tuple[int, int]]


def include(ranges: Ranges, index: int, gap: int = 1) -> None:
    """Add a frame at either end. It joins a range that ends `gap` frames before it."""
    if ranges and index == ranges[-1][1] + gap:
        ranges[-1] = ranges[-1][0], index
    elif ranges and index == ranges[0][0] - 1:
        ranges[0] = index, ranges[0][1]
    else:
        ranges.insert(0 if ranges and index < ranges[0][0] else len(ranges), (index, index))


def within(ranges: Ranges, frames: range) -> Ranges:
    cut = ((max(first, frames.start), min(last, frames.stop - 1)) for first, last in ranges)
    return [(first, last) for first, last in cut if first <= last]


def joined(ranges: Iterable[tuple[int, int]]) -> Ranges:
    result: Ranges = []
    for first, last in sorted(ranges):
        if result and first <= result[-1][1] + 1:
            result[-1] = result[-1][0], max(last, result[-1][1])
        else:
            result.append((first, last))
    return result


def gaps(ranges: Ranges, frames: range) -> Ranges:
    """Those of `frames` that are in none of the ranges."""
    firsts = [frames.start, *(last + 1 for _, last in ranges)]
    lasts = [*(first - 1 for first, _ in ranges), frames.stop - 1]
    return within(list(zip(firsts, lasts, strict=True)), frames)
