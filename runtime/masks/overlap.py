"""The one rule for pixels that several objects claim.

An object that lies mostly inside a larger one is in front of it, as a hat is on a person. Any other
contested pixel goes to a prompted mask, or else to the higher logit, and in a tie to the smaller.
"""

from collections.abc import Collection, Mapping

import numpy as np

from trt_vos.runtime.inference.grid import Rect
from trt_vos.runtime.masks.labels import ids_in, label_type
from trt_vos.runtime.masks.object_mask import ObjectMask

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
    shown = (x for x, own in objects.items() if own.packed.area)
    for object_id in sorted(shown, key=lambda x: (-objects[x].packed.area, -x)):
        own = objects[object_id]
        rect, won = own.packed.rect, own.packed.inside()
        window = labels[rect.slices]
        for other in ids_in(window * won):
            larger = objects[other]
            is_inside = own.packed.shared_area(larger.packed) >= _MOSTLY_INSIDE * own.packed.area
            if not is_inside or (own.confidence < _STRAYED_BELOW and not own.is_prompted):
                contested = won & (window == other)
                part = Rect.around(contested)
                in_frame = part.moved(rect.top, rect.left)
                is_weaker = _claim(own, in_frame) < _claim(larger, in_frame)
                won[part.slices] &= ~(contested[part.slices] & is_weaker)
        window[won] = object_id
    return labels


def duplicates(objects: Mapping[int, ObjectMask], new: Collection[int]) -> list[tuple[int, int]]:
    """The pairs of a `new` object and any other that have nearly the same mask."""
    pairs = sorted({(min(x, y), max(x, y)) for x in new for y in objects if x != y})
    return [(x, y) for x, y in pairs if objects[x].packed.iou(objects[y].packed) > _NEARLY_EQUAL]
