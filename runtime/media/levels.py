"""Which of a deep clip's values are black and white for the model."""

import logging
from collections.abc import Iterable, Sequence

import numpy as np

from trt_vos.runtime.media.deep import Deep

_log = logging.getLogger(__name__)
Levels = tuple[float, float]  # black and white
SAMPLED_FRAMES = 8
_SCALES = (1, 2**8, 2**10, 2**12, 2**14, 2**16)  # floats, and the depths of sensors
_MIN_SHARE = 0.25  # of a scale, for values to be read on it
_OUTLIERS = 0.1  # percent at each end, such as dead pixels
_SAMPLED_SIDE = 256


def _curved(deep: Deep) -> np.ndarray:
    """Linear light gets sRGB's curve, as in a viewer."""
    values = deep.colours.astype(np.result_type(deep.values.dtype, np.float32))
    if not deep.is_linear:
        return values
    return np.where(values > 0.0031308, 1.055 * np.abs(values) ** (1 / 2.4) - 0.055, 12.92 * values)


def levels_of(samples: Iterable[Deep], name: object, scales: Sequence[int] = _SCALES) -> Levels:
    """A usual scale that the values fit, or else their own range. It says which."""
    kept, is_linear = [], False
    for deep in samples:
        step, is_linear = max(1, max(deep.values.shape) // _SAMPLED_SIDE), deep.is_linear
        values = _curved(deep._replace(values=deep.values[::step, ::step]))
        kept.append(values[np.isfinite(values)])
    values = np.concatenate(kept) if any(map(len, kept)) else np.zeros(1)
    low, quarter, high = np.percentile(values, [_OUTLIERS, 25, 100 - _OUTLIERS]).tolist()
    if low == high:
        low, high = float(values.min()), float(values.max())
    if is_linear and quarter < 1:  # highlights
        high = min(high, 1)
    about = f"the values of {name} run from {low:.6g} to {high:.6g}"
    about += " after sRGB's curve" * is_linear
    for scale in scales:
        fits = -0.05 * scale <= low and high <= 1.05 * scale
        if fits and (low == high or high - low >= _MIN_SHARE * scale):
            level = logging.INFO if scale in (1, scales[-1]) else logging.WARNING
            _log.log(level, "%s, and are read on a scale of 0 to %d", about, max(1, scale - 1))
            return 0, scale
    _log.warning("%s, so that range is stretched from black to white", about)
    return low, high if high > low else low + 1


def as_rgb(deep: Deep, levels: Levels, dtype: type[np.uint8 | np.uint16] = np.uint8) -> np.ndarray:
    """[H, W, 3]."""
    (black, white), top = levels, np.iinfo(dtype).max
    values = (np.nan_to_num(_curved(deep), nan=black).clip(black, white) - black) / (white - black)
    grey_or_rgb = np.minimum(values * (top + 1), top).astype(dtype)
    return np.ascontiguousarray(np.broadcast_to(grey_or_rgb, (*values.shape[:2], 3)))
