"""Grows, shrinks and feathers a matte."""

import math
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from trt_vos.runtime.masks.packed import box_of


@dataclass(frozen=True)
class Edges:
    grow: float = 0  # pixels; a negative number shrinks
    feather: float = 0  # the width of the soft edge, in pixels

    def applied(self, matte: np.ndarray) -> np.ndarray:
        """An opacity, uint8 [H, W], grown and feathered. The frame's border is no object's edge."""
        if not (self.grow or self.feather) or (box := box_of(matte > 0)) is None:
            return matte
        reach = math.ceil(max(self.grow, 0) + self.feather) + 1
        left, top = (max(0, x - reach) for x in box[:2])
        window = np.s_[top : box[3] + reach, left : box[2] + reach]
        part, inside = matte[window], matte[window] >= 128
        if self.grow > 0 and inside.any():
            part = (ndimage.distance_transform_edt(~inside) <= self.grow) * np.uint8(255)
        elif self.grow < 0 and not inside.all():
            part = (ndimage.distance_transform_edt(inside) > -self.grow) * np.uint8(255)
        if self.feather:
            part = ndimage.gaussian_filter(part, self.feather / 4, output=float, mode="nearest")
        result = np.zeros_like(matte)
        result[window] = np.rint(part)
        return result
