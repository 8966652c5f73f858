"""The network's coarse logits, and resizing between their grid and the frame's."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from trt_vos.runtime.inference.grid import Rect

_LOWEST, _STEP = -12, 1 / 8  # 8 bits so hold the logits from -12 to 20


def upsample(
    coarse: np.ndarray, size: Sequence[int], align_corners: bool = False, part: Rect | None = None
) -> np.ndarray:
    """Bilinear, as the stages do it. With a `part`, only that much of the result is made."""
    for axis in (1, 0):
        old, new = coarse.shape[axis], size[axis]
        centres = (np.arange(new) + 0.5) * old / new - 0.5
        place = np.linspace(0, old - 1, new) if align_corners else centres.clip(0, old - 1)
        place = place[part.slices[axis]] if part else place
        low = place.astype(int)
        share = np.expand_dims((place - low).astype(np.float32), 1 - axis)
        first = coarse.take(low, axis)
        coarse = first + (coarse.take(np.minimum(low + 1, old - 1), axis) - first) * share
    return coarse


def coverage(mask: np.ndarray, size: Sequence[int]) -> np.ndarray:
    """How much of each pixel a mask covers at another size, from 0 to 1."""
    from PIL import Image

    image = Image.fromarray(mask.astype(np.float32))
    return np.asarray(image.resize((size[1], size[0]), Image.Resampling.BILINEAR))


def margins(odds: np.ndarray) -> np.ndarray:
    """How far each of several objects leads the background and the others, [objects, h, w].

    `odds` are their logits over the background's.
    """
    is_best = odds == (best := odds.max(0))
    second = np.where(is_best, 0, odds).max(0)
    return odds - np.where(is_best, second, best).clip(0)


@dataclass(frozen=True, eq=False)
class Logits:
    """One object's coarse logits in a part of the frame, in 8 bits each."""

    levels: np.ndarray  # uint8 [h, w]
    rect: Rect
    align_corners: bool

    @classmethod
    def of(cls, values: np.ndarray, rect: Rect, align_corners: bool) -> "Logits":
        levels = (values - _LOWEST) / _STEP
        levels = levels.round(out=levels).clip(0, 255, out=levels).astype(np.uint8)
        return cls(levels, rect, align_corners)

    def within(self, part: Rect) -> np.ndarray:
        """The logit of each pixel in a part of `rect`."""
        values = self.levels * np.float32(_STEP) + np.float32(_LOWEST)
        return upsample(values, self.rect.shape, self.align_corners, part.relative_to(self.rect))
