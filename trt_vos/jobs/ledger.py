"""How far a run has come, and where each object was absent or uncertain."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from trt_vos.runtime.labels import areas

UNCERTAIN_BELOW = 0.7
Ranges = list[list[int]]  # first and last frames


def _include(ranges: Ranges, index: int) -> None:
    """Frames come in order, going backward from the first prompt and then forward from it."""
    if ranges and index == ranges[-1][1] + 1:
        ranges[-1][1] = index
    elif ranges and index == ranges[0][0] - 1:
        ranges[0][0] = index
    else:
        ranges.insert(0 if ranges and index < ranges[0][0] else len(ranges), [index, index])


@dataclass
class Ledger:
    """The frames from `low` up to, but not including, `high` are done. It is saved as JSON."""

    low: int
    high: int
    absent: dict[str, Ranges] = field(default_factory=dict)  # by id
    uncertain: dict[str, Ranges] = field(default_factory=dict)

    @property
    def frames(self) -> int:
        return self.high - self.low

    def record(self, index: int, labels: np.ndarray, confidence: Mapping[int, float]) -> None:
        self.low, self.high = min(self.low, index), max(self.high, index + 1)
        pixels = areas(labels)
        for key, ranges in self.absent.items():
            if not pixels[int(key)]:
                _include(ranges, index)
            elif confidence.get(int(key), 1) < UNCERTAIN_BELOW:
                _include(self.uncertain[key], index)
