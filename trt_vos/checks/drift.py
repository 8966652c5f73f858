"""Judges a free run against the CPU's, object by object.

Feedback blows any small difference up where the model is unsure, as it is everywhere with untrained
weights. A control run shows where: the CPU's, with the lowest bit of every pixel flipped.
"""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from trt_vos.checks.report import Finding, Report
from trt_vos.checks.tolerances import object_errors
from trt_vos.checks.watching import Clip
from trt_vos.runtime.masks.labels import ids_in

# Shares of an object's pixels. The control's drift is allowed on top, so their sum is the cap.
_ALLOWED = {"fp32": 0.02, "fp16": 0.05, "int8": 0.05}
_MAX_OF_CONTROL = 0.05

Labels = Sequence[np.ndarray]


def nudged(clip: Clip) -> Clip:
    return Clip([rgb ^ 1 for rgb in clip.frames], clip.mask, clip.later_masks)


class Drift:
    def __init__(self, clip: Clip, start: int, expected: Labels, control: Labels) -> None:
        """Frames are numbered from `start`, where the user's own clip begins."""
        self._start, self._expected = start, expected
        own: dict[int, float] = defaultdict(float)
        for labels in zip(control, expected, strict=True):
            for object_id, error in object_errors(*labels).items():
                own[object_id] = max(own[object_id], error)
        tracked = {x for n, y in enumerate(expected) if n not in clip.masks for x in ids_in(y)}
        self._steady = {x: own[x] for x in tracked if own[x] <= _MAX_OF_CONTROL}
        self._unsteady = sorted(own.keys() - self._steady.keys())

    @property
    def can_judge(self) -> bool:
        return bool(self._steady)

    def judge(self, report: Report, check: str, found: Labels, precision: str) -> None:
        for index in range(self._start, len(found)):
            for object_id, error in object_errors(found[index], self._expected[index]).items():
                if object_id in self._steady:
                    where = f"object {object_id} on frame {index - self._start}"
                    tolerance = _ALLOWED[precision] + self._steady[object_id]
                    report.add(Finding(check, "all", where, error, tolerance))

    def note_unsteady(self, report: Report) -> None:
        if self._unsteady:
            objects = (
                f"object{'s' * (len(self._unsteady) > 1)} {', '.join(map(str, self._unsteady))}"
            )
            report.not_checked.append(
                f"drift of {objects}: even on the CPU, flipping the frames' lowest bit changes "
                f"over {_MAX_OF_CONTROL:.0%} of the mask, or there is none. Untrained weights do "
                "that; with trained ones, try another --video"
            )
