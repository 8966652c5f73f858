"""Finds the cuts between a clip's shots.

Two frames are of different shots if both their colours and their detail differ. A pan keeps the
colours, and a flash keeps the detail. The rule needs no later frame and is the same both ways, so
a live tracker and a backward pass find the same cuts.
"""

import base64
import functools
import math
import re

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from trt_vos.runtime.inference.grid import Rect

_THUMBNAIL_SHAPE = (36, 60, 3)
_SAMPLES = 3  # of the frame's pixels, along each side of a thumbnail's pixel
_BLANK_BELOW = 0.75  # the standard deviation of a frame with nothing to see, in grey levels
_BLACK = 6  # the brightest grey level of a bar beside the picture
_LEVELS = 8  # of each channel
_PATCH, _NEIGHBOURHOOD = 12, 5  # sides, in a thumbnail's pixels
# Within a shot the colours' likeness is about 0.99, and that of the detail 0.5 to 0.95. Across a
# cut they are about 0.6 and 0.38.
_SAME_COLOURS, _SAME_DETAIL = 0.94, 0.52


def sampling_step(size: tuple[int, int]) -> int:
    """A thumbnail needs only every so many pixels of a frame."""
    return max(1, min(x // (y * _SAMPLES) for x, y in zip(size, _THUMBNAIL_SHAPE, strict=False)))


def shrunk(samples: np.ndarray) -> np.ndarray:
    """A picture [3, h, w] at a thumbnail's size."""
    for axis, count in enumerate(_THUMBNAIL_SHAPE[:2], 1):
        lines = (np.arange(count * _SAMPLES) + 0.5) * samples.shape[axis] / (count * _SAMPLES)
        first, *others = (samples.take(x, axis) for x in lines.astype(int).reshape(count, -1).T)
        samples = sum(others, first.astype(np.uint16))
    return (samples // _SAMPLES**2).astype(np.uint8)


def thumbnail(small: np.ndarray) -> str | None:
    """What `is_cut` compares, from shrunk RGB, as text that a saved state can hold.

    A blank frame, as in a fade or a white flash, has none.
    """
    is_blank = small.sum(0).std() < 3 * _BLANK_BELOW
    return None if is_blank else base64.b64encode(small.transpose(1, 2, 0).tobytes()).decode()


def is_thumbnail(text: str) -> bool:
    length = math.prod(_THUMBNAIL_SHAPE) * 4 // 3
    return bool(re.fullmatch(f"[A-Za-z0-9+/]{{{length}}}", text))


def _colour_likeness(pair: np.ndarray) -> float:
    """The Bhattacharyya coefficient of the histograms. Dark pictures are brightened first."""
    counts = np.bincount(pair.ravel()).cumsum()
    white = counts.searchsorted(0.99 * counts[-1]) + 1
    level_of = np.minimum(np.sqrt(np.arange(256) / white) * _LEVELS, _LEVELS - 1).astype(int)
    colours = level_of[pair].reshape(2, -1, 3) @ (_LEVELS**2, _LEVELS, 1)
    first, second = (np.bincount(x, None, _LEVELS**3) for x in colours)
    return float(np.sqrt(first * second).sum() / colours.shape[1])


def _patches(grey: np.ndarray) -> np.ndarray:
    """The detail round each place, [rows, columns, pixels], with the exposure taken out."""

    def local_mean(values: np.ndarray) -> np.ndarray:
        padded = np.pad(values, _NEIGHBOURHOOD // 2, "edge")
        return np.asarray(sliding_window_view(padded, (_NEIGHBOURHOOD,) * 2).mean((2, 3)))

    detail = np.log(grey + 16)
    detail -= local_mean(detail)
    detail /= np.sqrt(local_mean(detail**2)) + 0.02
    patches = sliding_window_view(detail, (_PATCH, _PATCH))
    patches = patches.reshape(*patches.shape[:2], -1)
    return np.asarray(patches - patches.mean(2, keepdims=True))


def _detail_likeness(pair: np.ndarray) -> float:
    """How well the patches of each picture correlate with their best matches in the other."""
    greys = pair.mean(3, dtype=np.float32)
    # What a flash burns out in one picture must not count in the other.
    burnt = (pair.min(3) >= 250).mean((1, 2)).max()
    patches = [_patches(np.minimum(x, np.quantile(x, 1 - burnt))) for x in greys]
    scores = []
    for own, other in (patches, patches[::-1]):
        own = own[:: _PATCH // 2, :: _PATCH // 2].reshape(-1, _PATCH**2)
        other = other.reshape(-1, _PATCH**2)
        other = other / (np.linalg.norm(other, axis=1, keepdims=True) + 1e-3)
        scores.append((own @ other.T).max(1).sum() / (np.linalg.norm(own, axis=1).sum() + 1e-3))
    return float(np.mean(scores))


@functools.lru_cache(64)  # all objects ask about the same frames
def is_cut(before: str | None, after: str | None) -> bool:
    """Whether two thumbnails are of different shots. A blank frame belongs to any shot."""
    if before is None or after is None:
        return False
    pair = np.frombuffer(base64.b64decode(before + after), np.uint8).reshape(2, *_THUMBNAIL_SHAPE)
    is_lit = functools.reduce(np.logical_or, np.moveaxis((pair[0] | pair[1]) > _BLACK, 2, 0))
    if is_lit.any() and min((picture := Rect.around(is_lit)).shape) >= _PATCH:
        pair = pair[:, *picture.slices]  # black bars are the same in every shot
    return _colour_likeness(pair) < _SAME_COLOURS and _detail_likeness(pair) < _SAME_DETAIL


class CutFinder:
    """Tells which frames begin a shot. They must come in order."""

    def __init__(self) -> None:
        self._last: str | None = None

    def starts_shot(self, small: str | None) -> bool:
        """Whether the frame with this thumbnail does."""
        before, self._last = self._last, small or self._last
        return is_cut(before, small)
