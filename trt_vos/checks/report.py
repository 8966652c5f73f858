"""Comparisons of tensors and labels, and the report that gathers them."""

import math
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np
from polygraphy.comparator import IterationResult, SimpleCompareFunc
from polygraphy.logger import G_LOGGER

# The largest error, as a share of the reference tensor's largest magnitude (taken as at least 1).
TENSOR_TOLERANCE = {"fp32": 1e-3, "fp16": 5e-2}
# The share of pixels with another label, among those of any object (taken as at least 5%).
LABEL_TOLERANCE = {"fp32": 0.02, "fp16": 0.1}


@dataclass(frozen=True)
class Finding:
    check: str
    stage: str
    where: str
    error: float
    tolerance: float

    @property
    def passed(self) -> bool:
        return self.error <= self.tolerance

    @property
    def share(self) -> float:
        return self.error / self.tolerance if self.tolerance else self.error

    def as_json(self) -> dict[str, Any]:
        error = self.error if math.isfinite(self.error) else None
        return asdict(self) | {"error": error, "passed": self.passed}


def label_error(found: np.ndarray, expected: np.ndarray) -> float:
    of_objects = int(np.count_nonzero(found | expected))
    return int(np.count_nonzero(found != expected)) / max(of_objects, found.size / 20)


def _largest_error(found: np.ndarray, expected: np.ndarray) -> float:
    if found.shape != expected.shape or not np.isfinite(found).all():
        return math.inf
    pair = (IterationResult({"x": array.astype(np.float32)}) for array in (found, expected))
    with G_LOGGER.verbosity(G_LOGGER.CRITICAL):
        return SimpleCompareFunc(check_error_stat="max", atol=0, rtol=0)(*pair)["x"].max_absdiff


@dataclass
class Report:
    """Holds, for each check and stage, the first failure or else the nearest miss."""

    _findings: dict[tuple[str, str], Finding] = field(default_factory=dict)
    first_failure: Finding | None = None
    not_checked: list[str] = field(default_factory=list)

    @property
    def findings(self) -> list[Finding]:
        checks = list(dict.fromkeys(check for check, _ in self._findings))
        return sorted(self._findings.values(), key=lambda x: checks.index(x.check))

    @property
    def passed(self) -> bool:
        return self.first_failure is None

    def add(self, finding: Finding) -> None:
        key = finding.check, finding.stage
        earlier = self._findings.get(key)
        if earlier is None or (earlier.passed and not finding.share <= earlier.share):
            self._findings[key] = finding
        if not finding.passed and self.first_failure is None:
            self.first_failure = finding

    def compare(
        self,
        check: str,
        stage: str,
        name: str,
        found: np.ndarray,
        expected: np.ndarray,
        precision: str,
    ) -> None:
        if expected.dtype == np.uint8:
            error, tolerance = label_error(found, expected), LABEL_TOLERANCE[precision]
        else:
            error = _largest_error(found, expected)
            tolerance = TENSOR_TOLERANCE[precision] * max(1, float(np.abs(expected).max(initial=0)))
        self.add(Finding(check, stage, name, error, tolerance))

    def as_json(self) -> dict[str, Any]:
        return {
            "passed": self.passed,
            "first_failure": self.first_failure and self.first_failure.as_json(),
            "checks": [finding.as_json() for finding in self.findings],
            "not_checked": self.not_checked,
        }
