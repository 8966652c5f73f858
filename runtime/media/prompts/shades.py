"""Tells a mask's flat shades from the blends that smoothing and JPEG put on their edges."""

import numpy as np
from scipy import ndimage

_SAME_COLOUR = 40  # the largest difference in a channel that noise can make
_LEAST_PIXELS, _MOST_CANDIDATES = 12, 4096


def pack(rgb: np.ndarray) -> np.ndarray:
    return rgb.astype(np.int32) @ np.array([1 << 16, 1 << 8, 1], np.int32)


def unpack(packed: np.ndarray) -> np.ndarray:
    return packed[..., None] >> np.array([16, 8, 0]) & 255


def _extremes(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The least and the greatest of each pixel and its eight neighbours."""
    size = (3, 3, 1)[: values.ndim]
    return ndimage.minimum_filter(values, size), ndimage.maximum_filter(values, size)


def flat_and_blended(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A shade is flat if a quarter of its pixels have only it round them. The others are blends if
    most of their pixels lie between their neighbours' shades, which a thin object's do not.
    """
    low, high = _extremes(values)
    present, index, counts = np.unique(values, return_inverse=True, return_counts=True)
    is_flat = np.bincount(index[low == high], minlength=len(present)) >= counts / 4
    on_slope = ((low < values) & (values < high))[~is_flat[index]]
    return present[is_flat], present[~is_flat & (2 * on_slope.sum() >= on_slope.size)]


def in_main_colours(rgb: np.ndarray) -> np.ndarray | None:
    """Each pixel as the likest main colour that occurs near it, packed; None for a photograph."""
    low, high = _extremes(rgb)
    packed, counts = np.unique(pack(rgb[(high - low).max(2) <= 8]), return_counts=True)
    order = np.argsort(-counts, kind="stable")[:_MOST_CANDIDATES]
    colours, counts = unpack(packed[order]), counts[order]
    least, result, exact = np.full(rgb.shape[:2], 1 << 20), np.zeros(rgb.shape[:2], np.int32), 0
    while len(colours):
        is_same = np.abs(colours - colours[0]).max(1) <= _SAME_COLOUR
        if counts[is_same].sum() >= _LEAST_PIXELS:
            difference = np.abs(rgb - colours[0].astype(np.int32))
            exact += int(np.count_nonzero(difference.max(2) <= 10))
            core = ndimage.minimum_filter(difference.max(2) <= _SAME_COLOUR // 2, 3)
            distance = (difference**2).sum(2) + ~ndimage.maximum_filter(core, 9) * (1 << 18)
            result[distance < least] = pack(colours[0])
            least = np.minimum(least, distance)
        colours, counts = colours[~is_same], counts[~is_same]
    return result if exact >= 0.8 * result.size else None
