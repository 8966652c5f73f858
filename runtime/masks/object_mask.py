"""What tracking gives for one object on one frame."""

from dataclasses import dataclass

import numpy as np

from trt_vos.runtime.masks.logits import Logits
from trt_vos.runtime.masks.packed import EMPTY, PackedMask


@dataclass(frozen=True)
class ObjectMask:
    packed: PackedMask
    confidence: float = 1.0  # NaN for a mask that was read from a file with no scores
    is_prompted: bool = False
    logits: Logits | None = None  # None where the mask was prompted, read from a file, or lost
    is_unrecognised: bool = False  # it is absent, because it has not been recognised since a cut
    is_unsure: bool = False  # it is unrecognised, but something on the frame is much like it

    def opacity(self, size: tuple[int, int]) -> np.ndarray:
        """uint8 [H, W], which is at least 128 exactly inside the mask."""
        inside = self.packed.mask(size)
        if self.logits is None:
            return inside * np.uint8(255)
        opacity, rect = np.zeros(size, np.uint8), self.logits.rect
        opacity[rect.slices] = 128 + 127.5 * np.tanh(self.logits.within(rect) / 2)
        return np.where(inside, np.maximum(opacity, 128), np.minimum(opacity, 127))


ABSENT = ObjectMask(EMPTY)
