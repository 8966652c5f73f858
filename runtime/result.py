"""What the API gives for a frame."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from trt_vos.errors import InputError
from trt_vos.runtime.masks.frame_masks import Masks
from trt_vos.runtime.masks.labels import UNCLASSED
from trt_vos.runtime.masks.packed import Box
from trt_vos.runtime.media.sources.contract import Frame


class ObjectResult:
    """One object on one frame. Each property is worked out when it is first read."""

    def __init__(self, object_id: int, masks: Masks) -> None:
        self.id, self._masks = object_id, masks
        self._packed = masks.objects[object_id].packed
        self.confidence = masks.objects[object_id].confidence
        self.is_unsure = masks.objects[object_id].is_unsure  # absent after a cut, but it may show
        self.class_name = masks.classes.get(object_id)  # where the detector found it

    def __repr__(self) -> str:
        return f"ObjectResult(id={self.id}, box={self.box}, confidence={self.confidence:.2f})"

    @functools.cached_property
    def mask(self) -> np.ndarray:
        """bool [H, W]. The masks of two objects may overlap."""
        return self._masks.mask(self.id)

    @functools.cached_property
    def soft_mask(self) -> np.ndarray:
        """Opacity, uint8 [H, W], which is at least 128 exactly inside `mask`."""
        return self._masks.soft_mask(self.id)

    @property
    def area(self) -> int:
        return self._packed.area

    @property
    def box(self) -> Box | None:
        """Left, top, right and bottom, as `Prompt` takes them; None where the object is absent."""
        return self._packed.box if self.area else None

    @functools.cached_property
    def centroid(self) -> tuple[float, float] | None:
        """x and y, with a pixel's centre at 0.5; None where the object is absent."""
        if not self.area:
            return None
        inside, corner = self._packed.inside(), self._packed.box
        counts = ((np.count_nonzero(inside, axis), corner[axis]) for axis in (0, 1))
        x, y = (float(line @ (at + np.arange(len(line)))) / self.area + 0.5 for line, at in counts)
        return x, y


class FrameResult:
    def __init__(self, frame: Frame, masks: Masks, classes: Sequence[str] = ()) -> None:
        self._classes = classes
        self.index, self.name, self.time = frame.index, frame.name, float(frame.time)
        # A result that is kept must hold no memory of the GPU, nor a picture that is drawn on.
        self._pixels, self._masks = frame.pixels.on_host(), masks
        self.objects = {x: ObjectResult(x, masks) for x in masks.objects}
        self.warnings = masks.warnings

    @functools.cached_property
    def rgb(self) -> np.ndarray:
        """uint8 [H, W, 3]."""
        return self._pixels.rgb

    @functools.cached_property
    def labels(self) -> np.ndarray:
        """[H, W]: the frontmost object. It is uint16 with ids above 255."""
        return self._masks.labels

    def __repr__(self) -> str:
        return f"FrameResult(index={self.index}, name={self.name!r}, objects={list(self.objects)})"

    def to_detections(self) -> Any:
        """The objects that show, as supervision's `Detections`, with their ids as `tracker_id`.

        `class_id` counts the detector's classes from 0. Marked objects have the next number.
        """
        try:
            import supervision
        except ModuleNotFoundError as error:
            raise InputError("to_detections() needs `pip install supervision`") from error
        shown = [x for x in self.objects.values() if x.area]
        classes = [*self._classes, UNCLASSED]
        names = [x.class_name or UNCLASSED for x in shown]
        return supervision.Detections(
            xyxy=np.array([x.box for x in shown], np.float32).reshape(-1, 4),
            mask=np.array([x.mask for x in shown], bool).reshape(-1, *self.labels.shape),
            confidence=np.array([x.confidence for x in shown], np.float32),
            class_id=np.array([classes.index(name) for name in names], int),
            tracker_id=np.array([x.id for x in shown], int),
            data={"class_name": np.array(names, str)},
        )
