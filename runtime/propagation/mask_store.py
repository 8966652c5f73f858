"""The masks of tracked frames, kept in a temporary folder so that memory stays flat."""

import pickle
import zlib
from dataclasses import replace
from pathlib import Path

import numpy as np

from trt_vos.runtime.masks.frame_masks import Masks
from trt_vos.runtime.propagation.plan import Route


class MaskStore:
    """`folder` must be private to this process, since its files are pickles."""

    def __init__(self, folder: Path, size: tuple[int, int]) -> None:
        self._folder, self._size = folder, size
        self._lineages: dict[int, str] = {}

    def has(self, route: Route, index: int) -> bool:
        """Whether a frame's masks are here, and no edit has outdated them."""
        return self._lineages.get(index) == route.lineage(index)

    def put(self, route: Route, index: int, masks: Masks) -> None:
        if not self.has(route, index):
            self._lineages.pop(index, None)
            layers = [(zlib.compress(x.tobytes(), 1), x.dtype) for x in masks.layers]
            content = pickle.dumps((layers, replace(masks, layers=[])))
            (self._folder / f"{index}.masks").write_bytes(content)
            self._lineages[index] = route.lineage(index)

    def get(self, index: int) -> Masks:
        packed, masks = pickle.loads((self._folder / f"{index}.masks").read_bytes())
        layers = (np.frombuffer(bytearray(zlib.decompress(x)), dtype) for x, dtype in packed)
        return replace(masks, layers=[layer.reshape(self._size) for layer in layers])
