"""Outlines and run lengths, as labelling tools store them, turned into masks."""

from collections.abc import Sequence
from typing import Annotated, Self

import numpy as np
from pycocotools import mask as coco
from pydantic import BaseModel, Field, NonNegativeInt, model_validator

from trt_vos.engines.manifest import MAX_SIDE
from trt_vos.runtime.masks import rle

_Side = Annotated[int, Field(ge=1, le=MAX_SIDE)]
_Coordinate = Annotated[float, Field(ge=-MAX_SIDE, le=2 * MAX_SIDE)]
Polygon = Annotated[list[tuple[_Coordinate, _Coordinate]], Field(min_length=3)]


def _counts_in(text: str) -> list[int]:
    """COCO's text has 5 bits in a character. From the fourth on, a count is a difference."""
    counts: list[int] = []
    value = shift = 0
    for code in (ord(character) - 48 for character in text):
        value, shift = value | (code & 31) << shift, shift + 5
        if not code & 32:
            value -= (code & 16) << (shift - 4)
            counts.append(value + (counts[-2] if len(counts) > 2 else 0))
            value = shift = 0
    return counts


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
    outlines = [[number for point in polygon for number in point] for polygon in polygons]
    return rle.decode(coco.merge(coco.frPyObjects(outlines, *size)))
