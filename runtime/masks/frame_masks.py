"""The masks of all objects on one frame. Each is whole, so two may overlap."""

import functools
from collections.abc import Collection, Mapping, Sequence

import numpy as np

from trt_vos.errors import InputError
from trt_vos.runtime.masks.object_mask import ABSENT, ObjectMask
from trt_vos.runtime.masks.overlap import duplicates, label_map
from trt_vos.runtime.masks.packed import Box

Boxes = Mapping[int, Sequence[Box]]  # the detector's, by the object that they belong to


def _nearly_equal(pair: tuple[int, int]) -> str:
    return (
        f"objects {pair[0]} and {pair[1]} have nearly the same mask; "
        "if they are one object, mark it once, and otherwise mark each more closely"
    )


class Masks:
    """The masks of one frame.

    `objects` has every tracked object, absent ones too. The `new` ones start on this frame.
    """

    def __init__(
        self,
        size: tuple[int, int],
        objects: Mapping[int, ObjectMask],
        new: Collection[int] = (),
        classes: Mapping[int, str] | None = None,
        boxes: Boxes | None = None,
    ) -> None:
        self.size, self.objects = size, dict(sorted(objects.items()))
        self.new, self.classes, self.boxes = new, classes or {}, boxes or {}

    @functools.cached_property
    def labels(self) -> np.ndarray:
        """The id of the object in front at each pixel, [H, W] of 8 or 16 bits."""
        return label_map(self.size, self.objects)

    @property
    def prompted(self) -> list[int]:
        """The objects whose masks come from prompts on this frame."""
        return [x for x, own in self.objects.items() if own.is_prompted]

    def mask(self, object_id: int) -> np.ndarray:
        """The whole object, with the parts that objects in front of it cover."""
        return self.objects.get(object_id, ABSENT).packed.mask(self.size)

    def soft_mask(self, object_id: int) -> np.ndarray:
        return self.objects.get(object_id, ABSENT).opacity(self.size)

    def visible_area(self, object_id: int) -> int:
        own = self.objects[object_id].packed
        if sum(own.rect.overlaps(x.packed.rect) for x in self.objects.values()) <= 1:
            return own.area
        return int(np.count_nonzero(self.labels[own.rect.slices] == object_id))

    def _hidden(self) -> list[int]:
        prompted = (x for x in self.prompted if self.objects[x].packed.area)
        return [x for x in prompted if not self.visible_area(x)]

    @property
    def warnings(self) -> list[str]:
        """What looks like a slip in this frame's prompts."""
        covered = (f"object {x} is wholly covered by other objects" for x in self._hidden())
        return [*map(_nearly_equal, duplicates(self.objects, self.new)), *covered]

    def check_distinct(self) -> None:
        """Refuse a new object that is so like another that one of them would not show at all."""
        if pairs := duplicates(self.objects, self.new):
            hidden = set(self._hidden())
            if pair := next((x for x in pairs if hidden.intersection(x)), None):
                raise InputError(_nearly_equal(pair))
