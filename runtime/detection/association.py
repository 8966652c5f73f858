"""Tells which tracked object a detection belongs to, by its box or by its mask."""

from collections.abc import Collection, Mapping, Sequence

import numpy as np

from trt_vos.runtime.detection.detector import Detection
from trt_vos.runtime.masks.packed import PackedMask

SAME = 0.5  # the share from which two boxes, or two masks, are of one object
_FILLED = 0.35  # of its box, the least that an object usually fills
Shown = Mapping[int, PackedMask]  # the objects that have pixels
Classes = Mapping[int, str]  # of the objects that the detector found


def _box_iou(first: Sequence[float], second: Sequence[float]) -> float:
    sides = np.minimum(first[2:], second[2:]) - np.maximum(first[:2], second[:2])
    shared = float(sides.clip(0).prod())
    return shared / (sum((x[2] - x[0]) * (x[3] - x[1]) for x in (first, second)) - shared)


def alike(ids: Collection[int], classes: Classes, class_name: str) -> list[int]:
    """The objects that may be of a class. One that the user marked may be of any."""
    return [x for x in ids if classes.get(x, class_name) == class_name]


def matched(
    detections: Sequence[Detection], shown: Shown, classes: Classes
) -> dict[int, Detection]:
    """The detection that fits each object's box, where one does. None serves two objects."""
    from scipy.optimize import linear_sum_assignment  # it is slow to import

    ids, fits = list(shown), np.zeros((len(detections), len(shown)))
    for row, detection in enumerate(detections):
        for x in alike(ids, classes, detection.class_name):
            fits[row, ids.index(x)] = _box_iou(detection.box, shown[x].box)
    pairs = zip(*linear_sum_assignment(fits * (fits >= SAME), maximize=True), strict=True)
    return {ids[column]: detections[row] for row, column in pairs if fits[row, column] >= SAME}


def filler(detection: Detection, shown: Shown, classes: Classes) -> int | None:
    """The object that fills most of a box, if objects of its class fill as much as one would."""
    left, top, right, bottom = detection.pixels
    box = PackedMask.of(np.ones((bottom - top, right - left), bool), top, left)
    shared = {x: box.shared_area(shown[x]) for x in alike(shown, classes, detection.class_name)}
    is_filled = sum(shared.values()) >= _FILLED * box.area
    return max(shared, key=shared.__getitem__) if is_filled else None


def owner(mask: PackedMask, class_name: str, shown: Shown, classes: Classes) -> int | None:
    """The object that a mask belongs to, if any.

    The mask must be a part or most of an object of its class, or the same as one of any class.
    """
    shared = {x: mask.shared_area(shown[x]) for x in alike(shown, classes, class_name)}
    is_part = sum(shared.values()) >= SAME * mask.area
    owners = [x for x, area in shared.items() if is_part or area > SAME * shown[x].area]
    same = (x for x, packed in shown.items() if mask.iou(packed) > SAME)
    return max(owners, key=shared.__getitem__) if owners else next(same, None)
