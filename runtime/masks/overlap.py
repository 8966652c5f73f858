"""Which objects lie in front of which, and how new masks join those that were tracked."""

import functools
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from graphlib import CycleError, TopologicalSorter
from itertools import combinations

import numpy as np

from trt_vos.errors import InputError
from trt_vos.runtime.masks.frame_masks import Masks
from trt_vos.runtime.masks.labels import MAX_OBJECTS, areas, label_type
from trt_vos.runtime.masks.packed import PackedMask

# The share of the smaller mask from which two objects are taken to overlap, and not just to touch.
# A tracked mask needs more, since it may have spilt over the very object that is now marked.
_MARKED_OVERLAP, _TRACKED_OVERLAP = 0.1, 0.7
_NEARLY_EQUAL = 0.9  # IoU


@dataclass(frozen=True)
class Stacking:
    pairs: frozenset[tuple[int, int]] = frozenset()  # an object, and one that it is in front of

    @functools.cached_property
    def _depths(self) -> dict[int, int]:
        behind: dict[int, set[int]] = {}
        for front, back in self.pairs:
            behind.setdefault(front, set()).add(back)
        depths: dict[int, int] = {}
        for object_id in TopologicalSorter(behind).static_order():
            depths[object_id] = max((depths[x] + 1 for x in behind.get(object_id, ())), default=0)
        return depths

    def depth(self, object_id: int) -> int:
        return self._depths.get(object_id, 0)

    def adding(self, front: int, back: int) -> "Stacking":
        """Unchanged if earlier pairs already put the two the other way round."""
        stacking = Stacking(self.pairs | {(front, back)})
        try:
            stacking.depth(front)
        except CycleError:
            return self
        return stacking

    def without(self, object_id: int) -> "Stacking":
        return Stacking(frozenset(pair for pair in self.pairs if object_id not in pair))


@dataclass(frozen=True)
class _Overlap:
    front: int
    back: int
    is_nearly_equal: bool


def _overlap(sizes: dict[int, int], shared: int, min_share: float) -> Iterator[_Overlap]:
    """The smaller object is in front. Of two that are nearly equal, the first in `sizes` is."""
    if shared and shared >= min_share * min(sizes.values()):
        is_nearly_equal = shared > _NEARLY_EQUAL * (sum(sizes.values()) - shared)
        front, back = sizes if is_nearly_equal else sorted(sizes, key=sizes.__getitem__)
        yield _Overlap(front, back, is_nearly_equal)


def _overlaps(tracked: Masks, regions: Mapping[int, PackedMask]) -> Iterator[_Overlap]:
    """Those of the objects that are new on this frame."""
    new = regions.keys() - tracked.depths.keys()
    for first, second in combinations(sorted(regions, key=lambda x: (regions[x].area, x)), 2):
        if first in new or second in new:
            sizes = {x: regions[x].area for x in (first, second)}
            yield from _overlap(sizes, regions[first].shared_area(regions[second]), _MARKED_OVERLAP)
    others = sorted(tracked.depths.keys() - regions.keys())
    pixels = tracked.areas() if new and others else Counter()
    for object_id in sorted(new) if others else ():
        region = regions[object_id]
        shared = tracked.areas_in(region)
        for other in others:
            sizes = {object_id: region.area, other: pixels[other]}
            yield from _overlap(sizes, shared[other], _TRACKED_OVERLAP)


def _layers_without(
    tracked: Masks, depths: Mapping[int, int], left_out: Collection[int]
) -> list[np.ndarray]:
    layers = []
    for depth in range(max(depths.values()) + 1):
        kept = [x for x in tracked.depths if depths[x] == depth and x not in left_out]
        table = np.zeros(max(depths) + 1, label_type(depths))
        table[kept] = kept
        layers.append(Masks([table[layer] for layer in tracked.layers]).labels)
    return layers


def _pasted(
    tracked: Masks,
    stacking: Stacking,
    overlaps: Iterable[_Overlap],
    regions: Mapping[int, PackedMask],
    drawn: Collection[int],
) -> tuple[Masks, Stacking]:
    for overlap in overlaps:
        stacking = stacking.adding(overlap.front, overlap.back)
    depths = {x: stacking.depth(x) for x in sorted({*tracked.depths, *regions})}
    if len(depths) > MAX_OBJECTS:
        raise InputError(f"at most {MAX_OBJECTS} objects can be tracked at one time; remove some")
    layers = _layers_without(tracked, depths, regions)
    for object_id in sorted(regions, key=lambda x: (x in drawn, -regions[x].area)):
        regions[object_id].paint(layers[depths[object_id]], object_id)
    confidence = {**tracked.confidence, **dict.fromkeys(regions, 1.0)}
    return Masks(layers, depths, confidence, sorted(regions)), stacking


def stacked(size: tuple[int, int], regions: Mapping[int, PackedMask]) -> tuple[Masks, Stacking]:
    """Whole masks that were stored, in layers again."""
    blank = Masks([np.zeros(size, np.uint8)])
    if not regions:
        return blank, Stacking()
    return _pasted(blank, Stacking(), _overlaps(blank, regions), regions, ())


def paste(
    tracked: Masks, stacking: Stacking, regions: Mapping[int, PackedMask], drawn: Collection[int]
) -> tuple[Masks, Stacking]:
    """Put the marked objects' `regions` in the place of their tracked masks.

    Where regions merely touch, one that was `drawn` wins over a clicked one, and else the smaller.
    """
    overlaps = list(_overlaps(tracked, regions))
    masks, stacking = _pasted(tracked, stacking, overlaps, regions, drawn)
    warnings: list[str] = []
    masks = replace(masks, warnings=warnings)

    visible = areas(masks.labels)
    hidden = {x for x, region in regions.items() if region.area and not visible[x]}
    for overlap in filter(lambda x: x.is_nearly_equal, overlaps):
        first, second = sorted((overlap.front, overlap.back))
        message = (
            f"objects {first} and {second} have nearly the same mask; "
            "if they are one object, mark it once, and otherwise mark each more closely"
        )
        if overlap.back in hidden:
            raise InputError(message)
        warnings.append(message)
    warnings += [f"object {x} is wholly covered by other objects" for x in sorted(hidden)]
    return masks, stacking
