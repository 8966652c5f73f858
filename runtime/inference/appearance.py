"""An object's colours, which tell it from a stranger when it seems to return.

SAM 2 can be sure of a stranger: once a walker has left the picture, it takes a shadow for him.
"""

from dataclasses import dataclass

import numpy as np

_LEVELS = 6  # of each channel
_MAX_SAMPLES = 4096
# The Bhattacharyya coefficient of one object's histograms is seldom under 0.6, even when most of it
# is hidden. That of unlike things is about 0.3.
_MIN_LIKENESS = 0.45


def histogram(rgb: np.ndarray, mask: np.ndarray) -> list[int]:
    """How many of a mask's pixels have each colour. A large mask is sampled."""
    step = max(1, int((mask.size / _MAX_SAMPLES) ** 0.5))
    step = step if mask[::step, ::step].any() else 1
    levels = rgb[::step, ::step][mask[::step, ::step]].astype(int) * _LEVELS // 256
    counts: list[int] = np.bincount(levels @ (_LEVELS**2, _LEVELS, 1), None, _LEVELS**3).tolist()
    return counts


@dataclass(frozen=True)
class Appearance:
    """The histogram of the last prompt, and a recent one, since the light may have changed."""

    prompted: list[int]
    recent: list[int]

    @property
    def is_sound(self) -> bool:
        return all(len(x) == _LEVELS**3 and min(x) >= 0 for x in (self.prompted, self.recent))

    def matches(self, colours: list[int]) -> bool:
        known, other = np.array([self.prompted, self.recent], float), np.array(colours, float)
        likeness = np.sqrt(known * other).sum(1) / np.sqrt(known.sum(1) * other.sum()).clip(1)
        return bool(likeness.max() >= _MIN_LIKENESS)
