"""How far each output of a stage may be from its reference, in that output's own terms."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from trt_vos.engines.manifest import AREAS, DETECTIONS, MARGIN
from trt_vos.runtime.backends.contract import Arrays
from trt_vos.runtime.masks.labels import ids_in

# The largest error, as a share of the reference tensor's largest magnitude (taken as at least 1).
TENSOR_TOLERANCE = {"fp32": 1e-3, "fp16": 5e-2, "int8": 0.5}
# The root mean square of the error, as a share of the reference's. One outlier cannot widen it.
_TYPICAL = {"fp32": 3e-4, "fp16": 3e-2, "int8": 0.2}
# In logits; a logit beyond 10 decides no pixel, and is allowed more in proportion.
_LOGIT, _CERTAIN_LOGIT = {"fp32": 0.02, "fp16": 0.5, "int8": 4.0}, 10
_PROBABILITY = {"fp32": 1e-3, "fp16": 1e-2, "int8": 5e-2}  # also of a predicted IoU
# Shares of an object's pixels. Merging is in fp32 everywhere, so only exact ties may differ.
_MERGED = 0.005
_MASK = {
    "fp32": 0.02,
    "fp16": 0.1,
    "int8": 0.1,
}  # where the logits behind two masks differ by rounding
_MIN_AREA = 200  # a smaller object counts as this large, so that one pixel cannot fail it
_SURE = 0.95  # the chance from which a box must be the same after rounding
_TIE = {"fp32": 1e-5, "fp16": 5e-3, "int8": 5e-2}  # a margin that rounding alone can close


class Measure(NamedTuple):
    where: str
    error: float
    tolerance: float


def object_errors(
    found: np.ndarray, expected: np.ndarray, min_area: int = _MIN_AREA
) -> dict[int, float]:
    """For each object of either label map, 1 - IoU."""
    errors = {}
    for object_id in sorted({*ids_in(found), *ids_in(expected)}):
        ours, theirs = found == object_id, expected == object_id
        area = max(int(np.count_nonzero(ours | theirs)), min_area)
        errors[object_id] = int(np.count_nonzero(ours != theirs)) / area
    return errors


def _largest_error(found: np.ndarray, expected: np.ndarray) -> float:
    return float(np.abs(found - expected).max(initial=0))


def _root_mean_square(array: np.ndarray) -> float:
    return math.sqrt(np.square(array).mean(dtype=np.float64))


def _scores(found: np.ndarray, expected: np.ndarray, precision: str) -> Iterator[Measure]:
    """`click` gives four predicted IoUs. `propagate` gives the presence logit, and one."""
    tolerance = _PROBABILITY[precision]
    if len(expected) == 2:
        ours, theirs = (math.tanh(x[0] / 2) / 2 for x in (found, expected))
        yield Measure("scores, the chance of presence", abs(ours - theirs), 2 * tolerance)
        found, expected = found[1:], expected[1:]
    yield Measure("scores, the predicted IoU", _largest_error(found, expected), tolerance)


def _tensor(
    name: str, found: np.ndarray, expected: np.ndarray, precision: str
) -> Iterator[Measure]:
    if found.shape != expected.shape or not np.isfinite(found).all():
        yield Measure(name, math.inf, 0)
        return
    if expected.dtype == np.uint8:
        yield Measure(name, 0, _MERGED)
        for object_id, error in object_errors(found, expected).items():
            yield Measure(f"{name}, object {object_id}", error, _MERGED)
        return
    if name in AREAS:
        error = int(np.abs(found - expected).sum()) / max(int(expected.sum()), _MIN_AREA)
        yield Measure(name, error, _MASK[precision])
        return
    found, expected = found.astype(np.float32), expected.astype(np.float32)
    if name == "image":  # resizing is in fp32 everywhere
        precision = "fp32"
    if name == "scores":
        yield from _scores(found.ravel(), expected.ravel(), precision)
    elif name == "logits":
        scale = np.maximum(1, np.abs(expected) / _CERTAIN_LOGIT)
        yield Measure(name, _largest_error(found / scale, expected / scale), _LOGIT[precision])
    elif name in (MARGIN, "confidence"):
        yield Measure(name, _largest_error(found, expected), 2 * _PROBABILITY[precision])
    else:
        error = _root_mean_square(found - expected)
        yield Measure(name, error, _TYPICAL[precision] * _root_mean_square(expected))
    largest = max(1, float(np.abs(expected).max(initial=0)))
    yield Measure(name, _largest_error(found, expected), TENSOR_TOLERANCE[precision] * largest)


def labels_of_own_logits(found: np.ndarray, expected: np.ndarray, precision: str) -> Measure:
    """For labels that were not merged from the same logits. Untrained weights leave specks."""
    errors = object_errors(found, expected, min_area=found.size // 20)
    return Measure("labels", max(errors.values(), default=0), _MASK[precision])


def _mask_at_a_tie(found: Arrays, expected: Arrays, precision: str) -> Iterator[Measure]:
    if (found["scores"].flat[0] > 0) == (expected["scores"].flat[0] > 0):  # else it was of presence
        ours, theirs = ((x["logits"] > 0).astype(np.uint8) for x in (found, expected))
        for error in object_errors(ours, theirs).values():
            yield Measure("the mask, at a tie", error, _MASK[precision])


def _rounded_detections(found: Arrays, expected: Arrays, precision: str) -> Iterator[Measure]:
    """DETR's boxes compete for an object, so rounding moves those that are unsure a long way."""
    is_sure = expected["probabilities"].max(1) >= _SURE
    for name in DETECTIONS:
        errors = np.nan_to_num(np.abs(found[name] - expected[name]), nan=math.inf).max(1)
        yield Measure(f"{name}, the median", float(np.median(errors)), _PROBABILITY[precision])
        worst = float(errors[is_sure].max(initial=0))
        yield Measure(f"{name} of sure objects", worst, 2 * _PROBABILITY[precision])


def measures(found: Arrays, expected: Arrays, precision: str) -> list[Measure]:
    """Compare all that one run of a stage gave.

    SAM 2 chooses one of three masks, or none. Where rounding has turned a tie, either choice is
    right, so the logits are compared only as a mask.
    """
    if precision != "fp32" and "probabilities" in expected:
        return list(_rounded_detections(found, expected, precision))
    if MARGIN in expected and expected[MARGIN].size > 1:  # each object has a choice of its own
        by_object = (
            [
                {name: x[number : number + 1] for name, x in side.items()}
                for side in (found, expected)
            ]
            for number in range(expected[MARGIN].size)
        )
        return [x for ours, theirs in by_object for x in measures(ours, theirs, precision)]
    absent = np.empty(0)
    by_name = {
        name: list(_tensor(name, found.get(name, absent), expected.get(name, absent), precision))
        for name in expected | found
    }
    is_tie = MARGIN in expected and expected[MARGIN].item() < _TIE[precision]
    if is_tie and any(x.tolerance < x.error < math.inf for x in by_name["pointer"]):
        del by_name["pointer"]  # each choice has its own, so this one went the other way
        for name in AREAS:
            by_name.pop(name, None)
        if "logits" in by_name:
            by_name["logits"] = list(_mask_at_a_tie(found, expected, precision))
    return [measure for results in by_name.values() for measure in results]
