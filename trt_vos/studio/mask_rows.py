"""Masks in the form that the page draws."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from trt_vos.runtime.masks.packed import PackedMask


@dataclass(frozen=True)
class MaskRows:
    id: int
    top: int
    rows: list[list[int]]  # for each row from `top`: the x at which each run starts and stops

    @classmethod
    def of(cls, object_id: int, region: PackedMask) -> "MaskRows":
        left, top, _, bottom = region.box
        rows, columns = np.nonzero(np.diff(region.inside(), axis=1, prepend=False, append=False))
        places, stops = (columns + left).tolist(), np.searchsorted(rows, range(bottom - top + 1))
        return cls(object_id, top, [places[first:stop] for first, stop in pairwise(stops.tolist())])
