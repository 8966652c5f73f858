"""Keeps up with the objects of some classes: adds those that enter, and retires those long gone."""

import logging
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np
from scipy.optimize import linear_sum_assignment

from trt_vos.errors import InputError
from trt_vos.runtime.detection.detector import Detection
from trt_vos.runtime.detection.search import SearchOptions
from trt_vos.runtime.inference.core import Core
from trt_vos.runtime.inference.state import Roster
from trt_vos.runtime.masks.frame_masks import Masks
from trt_vos.runtime.masks.labels import MAX_ID, MAX_OBJECTS, VOID
from trt_vos.runtime.masks.packed import PackedMask
from trt_vos.runtime.prompts.prompt import Annotation, Annotations, in_order

_log = logging.getLogger(__name__)
_RETIRED_AFTER = 60  # frames on which an object has no pixel
_SAME = 0.5  # the share from which two boxes, or two masks, are of one object


def _box_iou(first: Sequence[float], second: Sequence[float]) -> float:
    sides = np.minimum(first[2:], second[2:]) - np.maximum(first[:2], second[:2])
    shared = float(sides.clip(0).prod())
    return shared / (sum((x[2] - x[0]) * (x[3] - x[1]) for x in (first, second)) - shared)


def _are_alike(first: str | None, second: str) -> bool:
    """An object that the user marked has no class here, and may be of any."""
    return first in (None, second)


def _unexplained(
    detections: list[Detection], regions: Mapping[int, PackedMask], classes: Mapping[int, str]
) -> list[Detection]:
    """Those that are left when each tracked object has taken the one that fits its box."""
    fits = np.zeros((len(detections), len(regions)))
    for row, detection in enumerate(detections):
        for column, (x, region) in enumerate(regions.items()):
            if _are_alike(classes.get(x), detection.class_name):
                fits[row, column] = _box_iou(detection.box, region.box)
    pairs = zip(*linear_sum_assignment(fits, maximize=True), strict=True)
    explained = {row for row, column in pairs if fits[row, column] >= _SAME}
    return [x for row, x in enumerate(detections) if row not in explained]


def _is_tracked(new: PackedMask, regions: Mapping[int, PackedMask], alike: Collection[int]) -> bool:
    """Part of an object of its class, or most of one, or the same as one of any class."""
    shared = {x: new.shared_area(region) for x, region in regions.items()}
    return sum(shared[x] for x in alike) >= _SAME * new.area or any(
        shared[x] > _SAME * (region.area if x in alike else region.area + new.area - shared[x])
        for x, region in regions.items()
    )


class Scout:
    """It takes the place of the core's `preview` and `commit`. `roster` is all of its state."""

    def __init__(self, core: Core, search: SearchOptions) -> None:
        self._core, self._search = core, search
        self.roster = Roster()

    def _free_ids(self, marks: Annotations) -> Iterator[int]:
        taken = {VOID, *self.roster.marked, *(mark.id for mark in marks if mark.starts)}
        return (x for x in range(self.roster.next_id, MAX_ID + 1) if x not in taken)

    def _newcomers(
        self, rgb: np.ndarray, marks: Annotations
    ) -> dict[int, tuple[Detection, PackedMask]]:
        search, core = self._search, self._core
        if self.roster.frames % search.every:
            return {}
        masks, classes = core.preview(marks), dict(self.roster.classes)
        regions = {x: PackedMask.of(masks.mask(x)) for x in masks.areas()}
        detections = core.detect(rgb, search.classes, search.min_score)
        free, newcomers = self._free_ids(marks), dict[int, tuple[Detection, PackedMask]]()
        for detection in _unexplained(detections, regions, classes):
            if len(masks.depths) + len(newcomers) == MAX_OBJECTS:
                _log.warning("%d objects are tracked, so new ones must wait", MAX_OBJECTS)
                break
            mask = core.boxed(detection.box)
            alike = [x for x in regions if _are_alike(classes.get(x), detection.class_name)]
            if not _is_tracked(PackedMask.of(mask), regions, alike):
                if (object_id := next(free, None)) is None:
                    raise InputError(f"all {MAX_ID} ids are used; track the rest in another run")
                for x in alike:
                    regions[x].paint(mask, False)
                regions[object_id], classes[object_id] = PackedMask.of(mask), detection.class_name
                newcomers[object_id] = detection, regions[object_id]
        return newcomers

    def _with_newcomers(
        self, rgb: np.ndarray, marks: Annotations, apply: Callable[[Annotations], Masks]
    ) -> Masks:
        found = self._newcomers(rgb, marks)
        masks = apply(in_order([*marks, *(Annotation(x, mask=found[x][1]) for x in found)]))
        classes = {x: name for x, name in self.roster.classes.items() if x in masks.depths}
        return replace(
            masks,
            classes=classes | {x: found[x][0].class_name for x in found},
            confidence={**masks.confidence, **{x: found[x][0].score for x in found}},
        )

    def preview(self, rgb: np.ndarray, marks: Annotations) -> Masks:
        return self._with_newcomers(rgb, marks, self._core.preview)

    def commit(self, rgb: np.ndarray, marks: Annotations) -> Masks:
        masks, earlier = self._with_newcomers(rgb, marks, self._core.commit), self.roster
        pixels = masks.areas()
        unseen = {x: 0 if pixels[x] else earlier.unseen.get(x, 0) + 1 for x in masks.classes}
        for object_id in [x for x in unseen if unseen[x] >= _RETIRED_AFTER]:
            self._core.remove(object_id)
            del unseen[object_id]
        next_id = max([earlier.next_id, *(x + 1 for x in masks.classes)])
        marked = sorted(x for x in {*earlier.marked, *masks.marked} if x >= next_id)
        classes = {x: masks.classes[x] for x in unseen}
        self.roster = Roster(earlier.frames + 1, next_id, marked, classes, unseen)
        return masks
