"""Where on a frame SAM 2 looks for each object, and when it must look again at all of it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from trt_vos.engines.manifest import Network
from trt_vos.runtime.grid import Rect

# A part of an object can come out from behind something, far from the rest. About once a second,
# the whole frame is searched for such parts.
_SWEEP_FRAMES = 30
_LEAST_CONFIDENCE = 0.5  # the predicted IoU under which a window's mask is not trusted
_RETRY_CHANCE = 0.06  # roughly, for one object on one frame
_LEAST_KEPT = 2 / 3  # of its area; a mask that shrinks to less may have a part outside its window


@dataclass(frozen=True)
class Sighting:
    """Where an object was on the last frame."""

    box: Rect
    area: int  # in tokens
    earlier_box: Rect  # on the frame before

    @classmethod
    def of(cls, covered: np.ndarray, earlier: "Sighting | None") -> "Sighting | None":
        """`covered` [rows, columns] says which tokens a mask touches."""
        if not covered.any():
            return None
        box = Rect.around(covered)
        return cls(box, int(np.count_nonzero(covered)), earlier.box if earlier else box)

    def expected(self) -> Rect:
        """All that the object covers if it either stays or keeps its speed."""
        (top, left, bottom, right), before = self.box, self.earlier_box
        down = (top + bottom - before.top - before.bottom) // 2
        across = (left + right - before.left - before.right) // 2
        return self.box | Rect(top + down, left + across, bottom + down, right + across)


class Focus:
    def __init__(self, network: Network) -> None:
        assert network.windows is not None
        self.sizes, self.grid = network.windows, network.grid
        self.whole = Rect.whole(self.grid)

    def target(self, sighting: Sighting | None, frame: int) -> Rect:
        """The least that an object's window holds."""
        if sighting is None or frame % _SWEEP_FRAMES == 0:
            return self.whole
        return sighting.expected().grown(self.sizes.margin) & self.whole

    def window_size(self, least: float) -> int:
        return next(size for size in self.sizes.tokens if size >= least)

    def region(self, targets: Sequence[Rect], tokens: int) -> Rect:
        """What the encoder runs on: all the targets, and at least so many tokens."""
        top, left, bottom, right = zip(*targets, strict=True)
        first, last = (min(top), min(left)), (max(bottom), max(right))
        cells = Rect(*(x - x % 2 for x in first), *(x + x % 2 for x in last))
        shape = next(x for x in self.sizes.regions if cells.fits(x) and x[0] * x[1] >= tokens)
        # A retry encodes the whole frame as well, so a small saving is not worth the risk.
        if shape[0] * shape[1] / self.whole.area > (1 - _RETRY_CHANCE) ** len(targets):
            return self.whole
        return cells.widened(shape, self.grid, step=2)

    def window(self, target: Rect, size: int, region: Rect) -> np.ndarray:
        """The places of the `size` tokens of a region that are nearest to the target."""
        y, x = np.ogrid[region.top : region.bottom, region.left : region.right]
        down = np.maximum(target.top - y, y + 1 - target.bottom).clip(0)
        across = np.maximum(target.left - x, x + 1 - target.right).clip(0)
        # The place breaks ties, so that the choice does not depend on how NumPy partitions.
        ranks = ((down**2 + across**2) * self.whole.area + region.places(self.whole)).ravel()
        return np.sort(np.partition(ranks, size - 1)[:size] % self.whole.area)

    def flags(self, places: np.ndarray) -> np.ndarray:
        flags = np.zeros(self.grid, bool)
        flags.flat[places] = True
        return flags

    def must_retry(
        self, window: np.ndarray, covered: np.ndarray, confidence: float, last: Sighting | None
    ) -> bool:
        """Whether the mask that was found in a window may be wrong for want of the rest."""
        if last is None or len(window) == self.whole.area:
            return False
        outside = np.pad(~self.flags(window), 1)
        edge = outside[:-2, 1:-1] | outside[2:, 1:-1] | outside[1:-1, :-2] | outside[1:-1, 2:]
        has_shrunk = np.count_nonzero(covered) < _LEAST_KEPT * last.area
        return bool(has_shrunk or confidence < _LEAST_CONFIDENCE or (covered & edge).any())

    def remembered(self, sighting: Sighting, region: Rect) -> Rect:
        """What the memory keeps of a frame on which the object shows."""
        return sighting.box.grown(self.sizes.memory_margin) & region

    def patch(self, remembered: Rect) -> Rect:
        """What the memory encoder runs on."""
        return remembered.widened(next(filter(remembered.fits, self.sizes.patches)), self.grid)
