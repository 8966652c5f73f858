"""Makes objects unrecognisable, with a blur, a mosaic or a solid fill that follows their size."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple, get_args

import numpy as np
from PIL import Image
from scipy import ndimage

from trt_vos.runtime.inference.grid import Rect
from trt_vos.runtime.masks.packed import Box

Style = Literal["blur", "mosaic", "solid"]
STYLES = get_args(Style)
# Shares of an object's size, which is the side of a square of its area:
_STRENGTH, _MARGIN, _FEATHER = 1 / 5, 1 / 4, 1 / 24
_MIN_STRENGTH, _MIN_MARGIN = 1 / 100, 1 / 200  # shares of the frame's longer side
_BLUR_CELLS = 2  # a blur is made on a grid with so many cells to its deviation
_MOSAIC_CELL = 2  # the side of a mosaic's cell, in deviations of the blur that it stands for
_MIN_FILL = 0.25  # of a detector's box; a mask with less of it is poor
_MAX_SHORTFALL = 0.08  # of the box's side; so is a mask that ends further from one of its edges


class Region(NamedTuple):
    """What is concealed of one object."""

    rect: Rect
    opacity: np.ndarray  # float32 of the shape of `rect`, from 0 to 1
    strength: float  # the blur's deviation, in pixels


def _is_poor(mask: np.ndarray, box: Rect) -> bool:
    """Whether a mask leaves out much of what the detector saw in a box."""
    inside = mask[box.slices]
    if inside.mean() < _MIN_FILL:
        return True
    shortfall = np.abs(np.subtract(Rect.around(inside), Rect.whole(box.shape)))
    return bool((shortfall > _MAX_SHORTFALL * np.tile(box.shape, 2)).any())


@dataclass(frozen=True)
class Concealer:
    """Each length is in pixels, or None to follow the object's size."""

    style: Style = "blur"
    strength: float | None = None
    margin: float | None = None  # a negative one shrinks the object
    feather: float | None = None  # the width of the soft edge, which lies outside the margin

    def region(self, mask: np.ndarray, boxes: Sequence[Box] = ()) -> Region | None:
        """An object's mask with its margin, and with any of the detector's boxes that it misses."""
        frame, covered = Rect.whole((mask.shape[0], mask.shape[1])), mask.copy()
        for left, top, right, bottom in boxes:
            if (box := Rect(top, left, bottom, right) & frame).overlaps(frame):
                covered[box.slices] |= _is_poor(mask, box)
        if not (area := np.count_nonzero(covered)):
            return None
        own, side = Rect.around(covered), max(frame.shape)
        # A sliver, as of someone who enters the picture, is as large as its length suggests.
        size = max(math.sqrt(area), max(own.shape) / 3)
        margin = max(_MARGIN * size, _MIN_MARGIN * side, 2) if self.margin is None else self.margin
        feather = _FEATHER * size if self.feather is None else self.feather
        reach = math.ceil(max(margin, 0) + feather) + 1
        rect = (own.moved(-reach, -reach) | own.moved(reach, reach)) & frame
        inside = covered[rect.slices]
        if margin < 0 and not inside.all():
            inside = ndimage.distance_transform_edt(inside) > -margin
        if not inside.any():
            return None
        beyond = ndimage.distance_transform_edt(~inside) - max(margin, 0)
        opacity = (1 - beyond / max(feather, 1e-3)).clip(0, 1).astype(np.float32)
        return Region(rect, opacity, self.strength or max(_STRENGTH * size, _MIN_STRENGTH * side))

    def _concealed(self, plane: np.ndarray, rect: Rect, strength: float) -> np.ndarray:
        """A part of a plane, blurred or as a mosaic."""
        is_blur = self.style == "blur"
        cell = max(1, round(strength / _BLUR_CELLS if is_blur else strength * _MOSAIC_CELL))
        reach = 3 * _BLUR_CELLS * is_blur  # in cells
        # The cells are fixed to the frame, so that a moving mosaic does not scan the object.
        starts = (np.array(rect[:2]) // cell - reach) * cell
        ends = (-(-np.array(rect[2:]) // cell) + reach) * cell
        window = Rect(*starts.tolist(), *ends.tolist()) & Rect(0, 0, *plane.shape)
        cells = np.asarray(Image.fromarray(plane[window.slices].astype(np.float32)).reduce(cell))
        if is_blur:
            cells = ndimage.gaussian_filter(cells, strength / cell, mode="nearest")
        top, left, bottom, right = (x / cell for x in rect.relative_to(window))
        method = Image.Resampling.BILINEAR if is_blur else Image.Resampling.NEAREST
        part = Image.fromarray(cells).resize(rect.shape[::-1], method, (left, top, right, bottom))
        return np.asarray(part)

    def conceal(
        self, planes: Sequence[np.ndarray], regions: Iterable[Region], black: Sequence[int]
    ) -> None:
        """Change a picture's YUV planes in place. `black` has that colour's value in each."""
        for rect, opacity, strength in sorted(regions, key=lambda x: x.strength):
            for plane, level in zip(planes, black, strict=True):
                step = 1 if plane.shape == planes[0].shape else 2
                own = Rect(*(-(-x // step) for x in rect))
                weight = opacity[rect.top % step :: step, rect.left % step :: step]
                if not weight.size:
                    continue
                is_solid = self.style == "solid"
                target = level if is_solid else self._concealed(plane, own, strength / step)
                kept = plane[own.slices].astype(np.float32)
                plane[own.slices] = np.rint(kept + (target - kept) * weight)
