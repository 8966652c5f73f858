"""Outlines and run lengths, as labelling tools store them, turned into masks."""

from collections.abc import Sequence
from typing import Annotated, Self

import numpy as np
from pycocotools import mask as coco
from pydantic import BaseModel, Field, NonNegativeInt, model_validator

from trt_vos.engines.manifest import MAX_SIDE
from trt_vos.errors import InputError
from trt_vos.runtime.masks import rle

_MAX_CHARACTERS = 7  # of one count, which is enough for the largest frame
_Side = Annotated[int, Field(ge=1, le=MAX_SIDE)]
_Coordinate = Annotated[float, Field(ge=-MAX_SIDE, le=2 * MAX_SIDE)]
Coordinates = tuple[_Coordinate, _Coordinate]
Polygon = Annotated[list[Coordinates], Field(min_length=3)]


def _counts_in(text: str) -> list[int]:
    """COCO's text has 5 bits in a character. From the fourth on, a count is a difference."""
    codes = np.frombuffer(text.encode(), np.uint8).astype(np.int64) - 48
    ends = np.flatnonzero(codes & 32 == 0)
    lengths = np.diff(ends, prepend=-1)
    if not len(ends) or lengths.max() > _MAX_CHARACTERS:
        return []
    starts, codes = ends + 1 - lengths, codes[: ends[-1] + 1]
    shifts = 5 * (np.arange(len(codes)) - starts.repeat(lengths))
    counts = np.add.reduceat((codes & 31) << shifts, starts) - (
        (codes[ends] & 16) << (5 * lengths - 4)
    )
    for first in (1, 2):
        counts[first::2] = counts[first::2].cumsum()
    return counts.tolist()


class RunLengths(BaseModel):
    """COCO's RLE, compressed or not."""

    size: tuple[_Side, _Side]  # height and width
    counts: str | list[NonNegativeInt]

    @model_validator(mode="after")
    def _fills_its_size(self) -> Self:
        """pycocotools would make a mask of whatever is in memory."""
        counts = _counts_in(self.counts) if isinstance(self.counts, str) else self.counts
        if min(counts, default=0) < 0 or sum(counts) != self.size[0] * self.size[1]:
            raise ValueError("its counts do not add up to its size")
        self.counts = counts
        return self

    def mask(self) -> np.ndarray:
        runs = np.repeat(np.arange(len(self.counts)) % 2 == 1, list(map(int, self.counts)))
        return runs.reshape(self.size, order="F")


def filled(polygons: Sequence[Polygon], size: tuple[int, int]) -> np.ndarray:
    """The pixels whose centres are inside any of them."""
    # pycocotools takes 80 bytes for each pixel of an outline's length, also outside the frame.
    length = sum(np.abs(np.roll(x, 1, axis=0) - x).max(1).sum() for x in polygons)
    if length > (most := size[0] * size[1] // 4 + 16 * MAX_SIDE):
        raise InputError(
            f"an outline is {length:.0f} pixels long, and a frame of {size[1]}x{size[0]} takes "
            f"{most}; check its coordinates, or give a mask"
        )
    outlines = [[number for point in polygon for number in point] for polygon in polygons]
    return rle.decode(coco.merge(coco.frPyObjects(outlines, *size)))
