"""Matches the detector's boxes to the tracked objects, and makes prompts of the rest."""

import logging
from collections.abc import Collection, Iterator, Mapping, Sequence

import numpy as np
from scipy.optimize import linear_sum_assignment

from trt_vos.errors import InputError
from trt_vos.runtime.detection.detector import Detection
from trt_vos.runtime.detection.search import SearchOptions
from trt_vos.runtime.inference.core import Core
from trt_vos.runtime.masks.frame_masks import Masks
from trt_vos.runtime.masks.labels import MAX_ID, MAX_OBJECTS, VOID
from trt_vos.runtime.masks.packed import PackedMask
from trt_vos.runtime.media.sources.contract import Frame
from trt_vos.runtime.prompts.history import History
from trt_vos.runtime.prompts.prompt import Annotation
from trt_vos.runtime.prompts.prompt_set import ObjectInfo, PromptSet
from trt_vos.runtime.propagation.propagator import picture_key

_log = logging.getLogger(__name__)
_SAME = 0.5  # the share from which two boxes, or two masks, are of one object


def _box_iou(first: Sequence[float], second: Sequence[float]) -> float:
    sides = np.minimum(first[2:], second[2:]) - np.maximum(first[:2], second[:2])
    shared = float(sides.clip(0).prod())
    return shared / (sum((x[2] - x[0]) * (x[3] - x[1]) for x in (first, second)) - shared)


def _are_alike(first: str | None, second: str) -> bool:
    """Whether two classes match. An object that the user marked has none, and matches any."""
    return first in (None, second)


def _unexplained(
    detections: list[Detection], shown: Mapping[int, PackedMask], classes: Mapping[int, str]
) -> list[Detection]:
    """The detections that are left when each tracked object has taken the one that fits its box."""
    fits = np.zeros((len(detections), len(shown)))
    for row, detection in enumerate(detections):
        for column, (x, packed) in enumerate(shown.items()):
            if _are_alike(classes.get(x), detection.class_name):
                fits[row, column] = _box_iou(detection.box, packed.box)
    pairs = zip(*linear_sum_assignment(fits, maximize=True), strict=True)
    explained = {row for row, column in pairs if fits[row, column] >= _SAME}
    return [x for row, x in enumerate(detections) if row not in explained]


def _is_tracked(new: PackedMask, shown: Mapping[int, PackedMask], alike: Collection[int]) -> bool:
    """Whether a mask is part or most of an object of its class, or the same as one of any class."""
    shared = {x: new.shared_area(packed) for x, packed in shown.items()}
    return sum(shared[x] for x in alike) >= _SAME * new.area or any(
        shared[x] > _SAME * (packed.area if x in alike else packed.area + new.area - shared[x])
        for x, packed in shown.items()
    )


def _free_ids(history: History) -> Iterator[int]:
    taken = {VOID, *history.prompts.first_frames}
    yield from (x for x in range(history.next_id, MAX_ID + 1) if x not in taken)
    raise InputError(f"all {MAX_ID} ids are used; track the rest in another run")


def newcomers(
    core: Core, options: SearchOptions, history: History, frame: Frame, masks: Masks
) -> PromptSet:
    """The prompts of the objects on a frame that are not among the tracked `masks`."""
    shown = {x: own.packed for x, own in masks.objects.items() if own.packed.area}
    classes = {x: name for x, name in masks.classes.items() if history.prompts.is_found(x)}
    detections = core.detect(frame.rgb, options.classes, options.min_score)
    free, found, key = _free_ids(history), PromptSet(), picture_key(frame)
    for detection in _unexplained(detections, shown, classes):
        if len(masks.objects) + len(found.objects) >= MAX_OBJECTS:
            _log.warning("%d objects are tracked, so new ones must wait", MAX_OBJECTS)
            break
        mask = core.boxed(frame.rgb, key, detection.box)
        alike = [x for x in shown if _are_alike(classes.get(x), detection.class_name)]
        if not _is_tracked(PackedMask.of(mask), shown, alike):
            for x in alike:
                shown[x].paint(mask, False)
            x = next(free)
            shown[x], classes[x] = PackedMask.of(mask), detection.class_name
            annotation = Annotation(x, mask=shown[x], score=float(detection.score))
            found = found.with_object(ObjectInfo(x, class_name=classes[x]))
            found = found.changed({(frame.index, x): annotation})
            _log.info("object %d, %s, from frame %s", x, classes[x], frame.name)
    return found
