"""A mask as one polygon, for formats that have no other way to hold it, and without its specks."""

import numpy as np
from contourpy import contour_generator
from scipy import ndimage
from scipy.spatial import KDTree

from trt_vos.runtime.inference.grid import Rect
from trt_vos.runtime.masks.packed import box_of

# A speck has less than this share of its object's largest part, or else ten times that share and
# fewer than so many pixels.
_SPECK_SHARE, _SPECK_PIXELS = 0.01, 10


def without_specks(mask: np.ndarray) -> np.ndarray:
    """A mask without the tiny separate parts that lie wholly outside the box of the rest.

    A trainer takes an object's box from its outermost points. The mask is not empty.
    """
    window = Rect.around(mask).slices
    parts, count = ndimage.label(mask[window], np.ones((3, 3)))
    if count == 1:
        return mask
    areas = np.bincount(parts[parts > 0])
    least = max(_SPECK_SHARE * areas.max(), min(_SPECK_PIXELS, 10 * _SPECK_SHARE * areas.max()))
    inside = parts[Rect.around((areas >= least)[parts]).slices]
    kept = np.zeros_like(mask)
    kept[window] = np.isin(parts, np.unique(inside[inside > 0]))
    return kept


def _corners(loop: np.ndarray) -> np.ndarray:
    """An outline without the points that repeat, or lie on a straight line."""
    moves = (loop != np.roll(loop, 1, 0)).any(1)
    loop = loop[moves] if moves.any() else loop[:1]
    steps = np.sign(loop - np.roll(loop, 1, 0))
    turns = (steps != np.roll(steps, -1, 0)).any(1)
    return loop[turns] if turns.any() else loop


def _joined(loops: list[np.ndarray]) -> np.ndarray:
    """Several loops as one polygon.

    Each loop hangs from the nearest point of those before it, by a line with no area.
    """
    polygon, *others = sorted(loops, key=len, reverse=True)
    for loop in others:
        distances, nearest = KDTree(polygon).query(loop)
        start, place = int(distances.argmin()), int(nearest[distances.argmin()])
        detour = [loop[start:], loop[: start + 1]]
        polygon = np.concatenate([polygon[: place + 1], *detour, polygon[place:]])
    return polygon


def outline(mask: np.ndarray, *, through_pixels: bool) -> np.ndarray:
    """Points [N, 2] of x and y, with holes and separate parts joined on. The mask is not empty.

    It runs along the pixels' edges, for readers that fill the pixels whose centres are inside.
    With `through_pixels` it is the outermost pixels' own columns and rows, for those that also
    paint the line, as OpenCV does.
    """
    left, top, right, bottom = box_of(mask) or (0, 0, 0, 0)
    padded = np.pad(mask[top:bottom, left:right], 1).astype(float)
    lines = contour_generator(z=padded, line_type="Separate").lines(0.99 if through_pixels else 0.5)
    loops = [np.rint(x) - 1 if through_pixels else x - 0.5 for x in map(np.asarray, lines)]
    polygon = _joined([_corners(loop) for loop in loops]) + np.array([left, top])
    return np.pad(polygon, ((0, max(0, 3 - len(polygon))), (0, 0)), "edge")
