"""Reads a result's frames back from its files, so that a mask that was edited by hand counts."""

from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from trt_vos.results.metadata import FrameMetadata, MetadataFile
from trt_vos.runtime.masks.labels import ids_in
from trt_vos.runtime.masks.packed import PackedMask
from trt_vos.runtime.media.images import read_labels
from trt_vos.runtime.media.sources.contract import Source
from trt_vos.runtime.media.writers.layout import MASKS


@dataclass(frozen=True)
class StoredFrame:
    index: int
    name: str
    labels: np.ndarray
    metadata: FrameMetadata

    def ids(self, among: Collection[int] | None = None) -> list[int]:
        """The objects that show, in front or behind."""
        shown = {*ids_in(self.labels), *self.metadata.covered}
        return sorted(x for x in shown if among is None or x in among)

    def mask(self, object_id: int) -> np.ndarray:
        """The whole object, bool [H, W], with the parts that others cover."""
        return self.metadata.whole_mask(self.labels, object_id)

    def whole_masks(self) -> dict[int, PackedMask]:
        return {x: PackedMask.of(self.mask(x)) for x in self.ids()}


class ResultReader:
    """Reads the frames of one result.

    Any thread may use it. Whoever reads several frames must hold one of the folder's locks.
    """

    def __init__(self, folder: Path, source: Source) -> None:
        self._folder, self._source, self.metadata = folder, source, MetadataFile(folder)

    def mask_file(self, index: int) -> Path:
        return self._folder / MASKS / f"{self._source.name_of(index)}.png"

    def has(self, index: int) -> bool:
        return (path := self.mask_file(index)).is_file() and path.stat().st_size > 0

    def frame(self, index: int) -> StoredFrame:
        labels = read_labels(self.mask_file(index), self._source.size)
        metadata = self.metadata.read(index) or FrameMetadata()
        return StoredFrame(index, self._source.name_of(index), labels, metadata)
