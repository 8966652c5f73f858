"""The pixels under a stroke of the brush."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from trt_vos.runtime.prompts.prompt import Point


def stroke_mask(points: Sequence[Point], radius: float, size: tuple[int, int]) -> np.ndarray:
    """The pixels whose centres are within `radius` of a line, and those that hold its points."""
    mask, limits = np.zeros(size, bool), size[::-1]
    for first, last in pairwise(np.array([points[0], *points], float)):
        left, top = (np.minimum(first, last) - radius).clip(0, limits).astype(int)
        right, bottom = (np.maximum(first, last) + radius + 1).clip(0, limits).astype(int)
        x = np.arange(left, right) + 0.5 - first[0]
        y = np.arange(top, bottom)[:, None] + 0.5 - first[1]
        across, down = last - first
        along = ((x * across + y * down) / (across**2 + down**2 or 1)).clip(0, 1)
        mask[top:bottom, left:right] |= np.hypot(x - along * across, y - along * down) <= radius
        if (last >= 0).all() and (last < limits).all():
            mask[int(last[1]), int(last[0])] = True
    return mask
