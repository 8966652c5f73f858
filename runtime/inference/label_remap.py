"""Label maps on the device have 8 bits, so each object goes by a code there."""

from collections.abc import Collection

import numpy as np

from trt_vos.runtime.masks.labels import MAX_OBJECTS, label_type


class LabelRemap:
    """An 8-bit code for each tracked object. An id that fits 8 bits is its own code."""

    def __init__(self, ids: Collection[int]) -> None:
        large = sorted(x for x in ids if x > MAX_OBJECTS)
        free = sorted({*range(1, MAX_OBJECTS + 1)}.difference(ids)) if large else []
        self._codes = dict(zip(large, free, strict=False))
        self.label_type = label_type(ids)

    def of(self, object_id: int) -> int:
        return self._codes.get(object_id, object_id)

    def decoded(self, coded: np.ndarray) -> np.ndarray:
        """A new label map."""
        if not self._codes:
            return coded.copy()
        ids = np.arange(MAX_OBJECTS + 1, dtype=self.label_type)
        ids[list(self._codes.values())] = list(self._codes)
        return ids[coded]

    def encoded(self, labels: np.ndarray) -> np.ndarray:
        if not self._codes:
            return labels
        codes = np.arange(max(self._codes) + 1).astype(np.uint8)
        codes[list(self._codes)] = list(self._codes.values())
        return codes[labels]
