"""Tells a mask's flat shades from the blends that smoothing and JPEG put on their edges."""

import functools

import numpy as np

_SAME_COLOUR = 40  # the largest difference in a channel that noise can make
_MIN_PIXELS, _MAX_CANDIDATES = 12, 4096


def pack(rgb: np.ndarray) -> np.ndarray:
    return rgb.astype(np.int32) @ np.array([1 << 16, 1 << 8, 1], np.int32)


def unpack(packed: np.ndarray) -> np.ndarray:
    return packed[..., None] >> np.array([16, 8, 0]) & 255


def _around(values: np.ndarray, pick: np.ufunc, reach: int = 1) -> np.ndarray:
    """The least or greatest value near each pixel. SciPy's filters would slow every start."""
    for _ in range(2):
        wide = np.concatenate([values[[0] * reach], values, values[[-1] * reach]])
        shifted = (wide[n : n + len(values)] for n in range(2 * reach + 1))
        values = functools.reduce(pick, shifted).swapaxes(0, 1)
    return values


def flat_and_blended(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A shade is flat if a quarter of its pixels have only it round them. The others are blends if
    most of their pixels lie between their neighbours' shades, which a thin object's do not.
    """
    low, high = _around(values, np.minimum), _around(values, np.maximum)
    present, index, counts = np.unique(values, return_inverse=True, return_counts=True)
    is_flat = np.bincount(index[low == high], minlength=len(present)) >= counts / 4
    on_slope = ((low < values) & (values < high))[~is_flat[index]]
    return present[is_flat], present[~is_flat & (2 * on_slope.sum() >= on_slope.size)]


def in_main_colours(rgb: np.ndarray) -> np.ndarray | None:
    """Each pixel as the likest main colour that occurs near it, packed; None for a photograph."""
    spread = _around(rgb, np.maximum) - _around(rgb, np.minimum)
    packed, counts = np.unique(pack(rgb[spread.max(2) <= 8]), return_counts=True)
    order = np.argsort(-counts, kind="stable")[:_MAX_CANDIDATES]
    colours, counts = unpack(packed[order]), counts[order]
    least, result, exact = np.full(rgb.shape[:2], 1 << 20), np.zeros(rgb.shape[:2], np.int32), 0
    while len(colours):
        is_same = np.abs(colours - colours[0]).max(1) <= _SAME_COLOUR
        if counts[is_same].sum() >= _MIN_PIXELS:
            difference = np.abs(rgb - colours[0].astype(np.int32))
            exact += int(np.count_nonzero(difference.max(2) <= 10))
            core = _around(difference.max(2) <= _SAME_COLOUR // 2, np.minimum)
            distance = (difference**2).sum(2) + ~_around(core, np.maximum, 4) * (1 << 18)
            result[distance < least] = pack(colours[0])
            least = np.minimum(least, distance)
        colours, counts = colours[~is_same], counts[~is_same]
    return result if exact >= 0.8 * result.size else None
