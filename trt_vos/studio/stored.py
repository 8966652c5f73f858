"""The masks that a result folder holds, and which of them no edit has outdated."""

import threading

import numpy as np

from trt_vos.jobs.ledger import Ledger
from trt_vos.results.folder import ResultFolder
from trt_vos.results.metadata import FrameMetadata, MetadataFile
from trt_vos.results.record import Record
from trt_vos.runtime.masks.labels import ids_in
from trt_vos.runtime.masks.packed import PackedMask
from trt_vos.runtime.media.images import read_labels
from trt_vos.runtime.media.sources.contract import Source
from trt_vos.runtime.media.writers.layout import MASKS
from trt_vos.runtime.propagation.ranges import Ranges, joined
from trt_vos.studio.document import PromptSet

Regions = dict[int, PackedMask]  # each object's whole mask on a frame


class StoredMasks:
    def __init__(self, folder: ResultFolder, source: Source) -> None:
        self.folder, self._source = folder, source
        self.record: Record | None = None  # of a run that tracking can go on from
        self.frames: Ranges = []
        self._details, self._reading_details = MetadataFile(folder.path), threading.Lock()
        self.list_files()

    def list_files(self) -> None:
        found = (self._source.index_of(x.stem) for x in (self.folder.path / MASKS).glob("*.png"))
        self.frames = joined((index, index) for index in found if index is not None)

    def add(self, index: int) -> None:
        self.frames = joined([*self.frames, (index, index)])

    def ledger(self, document: PromptSet) -> Ledger:
        """One in which the frames that are up to date are done."""
        ledger = Ledger(document.route)
        if self.record and document.first_frames:
            ledger.take_over(self.record, document.start, document.end)
        return ledger

    def labels(self, index: int) -> np.ndarray | None:
        path = self.folder.path / MASKS / f"{self._source.name_of(index)}.png"
        return read_labels(path, self._source.size) if path.exists() else None

    def regions(self, index: int) -> Regions | None:
        if (labels := self.labels(index)) is None:
            return None
        with self._reading_details:
            details = self._details.read(index) or FrameMetadata()
        ids = sorted({*ids_in(labels), *details.covered})
        return {x: PackedMask.of(details.whole_mask(labels, x)) for x in ids}
