"""The masks of all objects on one frame, where objects may overlap."""

import functools
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from trt_vos.runtime.masks.labels import areas
from trt_vos.runtime.masks.logits import Odds, soft_mask
from trt_vos.runtime.masks.packed import PackedMask


@dataclass(frozen=True, eq=False)
class Masks:
    """A mask is made only when asked for. Objects in one layer exclude each other."""

    layers: Sequence[np.ndarray]  # label maps [H, W] of 8 or 16 bits, from back to front
    depths: Mapping[int, int] = field(default_factory=dict)  # the layer of each tracked object
    confidence: Mapping[int, float] = field(default_factory=dict)
    marked: Sequence[int] = ()  # the objects whose masks come from marks
    warnings: Sequence[str] = ()
    odds: Mapping[int, Odds] = field(default_factory=dict)  # for soft masks
    align_corners: bool = False
    classes: Mapping[int, str] = field(default_factory=dict)  # of the objects that were detected

    @functools.cached_property
    def labels(self) -> np.ndarray:
        """The frontmost object at each pixel."""
        return functools.reduce(lambda back, front: np.where(front > 0, front, back), self.layers)

    def _layer(self, object_id: int) -> np.ndarray:
        return self.layers[self.depths.get(object_id, 0)]

    def mask(self, object_id: int) -> np.ndarray:
        """The whole object, with the parts that objects in front of it cover."""
        return self._layer(object_id) == object_id

    def others(self, object_id: int) -> np.ndarray:
        """The labels of the other objects in its layer."""
        return np.where(self.mask(object_id), 0, self._layer(object_id))

    def soft_mask(self, object_id: int) -> np.ndarray:
        depth = self.depths.get(object_id)
        odds = {x: values for x, values in self.odds.items() if self.depths[x] == depth}
        return soft_mask(object_id, self._layer(object_id), odds, self.align_corners)

    def areas(self) -> Counter[int]:
        """The pixels of each object's whole mask, by id."""
        return sum(map(areas, self.layers), Counter())

    def areas_in(self, region: PackedMask) -> Counter[int]:
        """The pixels that each object shares with a region."""
        layers = self.layers if region.area else ()
        return sum((areas(region.pixels(layer)) for layer in layers), Counter())
