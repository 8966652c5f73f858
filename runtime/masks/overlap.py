"""The one rule for pixels that several objects claim.

An object that lies mostly inside a larger one is in front of it, as a hat is on a person. Any other
contested pixel goes to a prompted mask, or else to the higher logit, and in a tie to the smaller.
"""

from collections.abc import Collection, Mapping

import numpy as np

from trt_vos.runtime.inference.grid import Rect
from trt_vos.runtime.masks.labels import ids_in, label_type
from trt_vos.runtime.masks.object_mask import ObjectMask
from trt_vos.runtime.masks.packed import PackedMask

_MOSTLY_INSIDE = 0.7  # of the smaller object's area
_STRAYED_BELOW = 0.6  # a mask with less confidence that lies inside another has strayed onto it
_NEARLY_EQUAL = 0.9  # IoU


def _claim(own: ObjectMask, part: Rect) -> np.ndarray | float:
    """How strongly an object claims each pixel in a part of its box."""
    if own.is_prompted:
        return np.inf
    return own.logits.within(part) if own.logits else 0.0


def label_map(size: tuple[int, int], objects: Mapping[int, ObjectMask]) -> np.ndarray:
    """The id of the object in front at each pixel."""
    labels = np.zeros(size, label_type(objects))
    painted: list[Rect] = []
    shown = (x for x, own in objects.items() if own.packed.area)
    for object_id in sorted(shown, key=lambda x: (-objects[x].packed.area, -x)):
        own = objects[object_id]
        rect, won = own.packed.rect, own.packed.inside()
        window = labels[rect.slices]
        is_alone = not any(map(rect.overlaps, painted))
        painted.append(rect)
        for other in () if is_alone else ids_in(window * won):
            larger = objects[other]
            is_inside = own.packed.shared_area(larger.packed) >= _MOSTLY_INSIDE * own.packed.area
            if not is_inside or (own.confidence < _STRAYED_BELOW and not own.is_prompted):
                contested = won & (window == other)
                part = Rect.around(contested)
                in_frame = part.moved(rect.top, rect.left)
                is_weaker = _claim(own, in_frame) < _claim(larger, in_frame)
                won[part.slices] &= ~(contested[part.slices] & is_weaker)
        window += (labels.dtype.type(object_id) - window) * won  # faster than choosing pixels
    return labels


def _are_nearly_equal(first: PackedMask, second: PackedMask) -> bool:
    smaller, larger = sorted((first.area, second.area))
    return smaller > _NEARLY_EQUAL * larger and first.iou(second) > _NEARLY_EQUAL


def duplicates(objects: Mapping[int, ObjectMask], new: Collection[int]) -> list[tuple[int, int]]:
    """Each `new` object that has nearly the mask of an earlier one, paired with the first such."""
    earlier, pairs = [x for x in objects if x not in new], []
    for x in sorted(new):
        twins = (y for y in earlier if _are_nearly_equal(objects[x].packed, objects[y].packed))
        if (twin := next(twins, None)) is not None:
            pairs.append((min(x, twin), max(x, twin)))
        earlier.append(x)
    return sorted(pairs)
