"""The edge of a matte: soft or hard, and then grown, shrunk or feathered."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from trt_vos.runtime.masks.packed import box_of
from trt_vos.runtime.media.writers.matting import soft_matte


@dataclass(frozen=True)
class Edges:
    grow: float = 0  # pixels; a negative number shrinks
    feather: float = 0  # the width of the soft edge, in pixels
    is_hard: bool = False  # the mask's own edge, and not the one that the picture shows

    def matte(self, rgb: np.ndarray, masks: Sequence[np.ndarray]) -> np.ndarray:
        """The opacity, uint8 [H, W], of some objects of a frame together."""
        union, matte = np.zeros(rgb.shape[:2], bool), np.zeros(rgb.shape[:2], np.uint8)
        for mask in masks:
            union |= mask
        if self.is_hard:
            return self._moved(union * np.uint8(255))
        for mask in masks:
            np.maximum(matte, soft_matte(rgb, mask, union), out=matte)
        return self._moved(matte)

    def _moved(self, matte: np.ndarray) -> np.ndarray:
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
