"""Writes everything that a result has for a frame."""

from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

import numpy as np
from PIL import Image

from trt_vos.ownership import OwnedFiles
from trt_vos.results.metadata import FrameMetadata, MetadataFile
from trt_vos.runtime.masks.frame_masks import Masks
from trt_vos.runtime.masks.labels import ids_in
from trt_vos.runtime.media.images import as_png, label_image, read_labels
from trt_vos.runtime.media.sources.contract import Frame, Source
from trt_vos.runtime.media.threads import Lane
from trt_vos.runtime.media.writers.coco import coco_writer
from trt_vos.runtime.media.writers.layout import (
    COCO,
    CUTOUTS,
    IMAGES,
    MASKS,
    MATTES,
    OVERLAY,
    Layout,
)
from trt_vos.runtime.media.writers.overlay import overlay_writer
from trt_vos.runtime.media.writers.samples import Identity, Sample, as_jpeg

Writer = Callable[[Frame, np.ndarray], None]
_OPAQUE = np.uint8(255)


class Outputs(ExitStack):
    """Files of one frame may come in any order; the overlay and COCO take frames in theirs."""

    def __init__(self, files: OwnedFiles, layout: Layout, gpu: int | None = None) -> None:
        """A `gpu` may encode the overlay."""
        super().__init__()
        self._files, self._layout, self._gpu = files, layout, gpu
        self._details = MetadataFile(files.folder)
        self._writers: list[Writer] = []
        self._frame_lane = self.enter_context(Lane())

    def _write_object(self, name: str, object_id: int, rgb: np.ndarray, matte: np.ndarray) -> None:
        products, file = self._layout.products, f"{object_id}/{name}.png"
        if products.mattes:
            self._files.write(f"{MATTES}/{file}", as_png(Image.fromarray(matte)))
        if products.cutouts:
            rgba = np.dstack([rgb * (matte > 0)[..., None], matte])
            self._files.write(f"{CUTOUTS}/{file}", as_png(Image.fromarray(rgba)))

    def _write_frame(self, frame: Frame, masks: Masks) -> None:
        products, ids = self._layout.products, self._layout.ids
        if products.mattes or products.cutouts:
            for x in masks.depths if ids is None else ids:
                matte = masks.soft_mask(x) if products.mattes == "soft" else masks.mask(x) * _OPAQUE
                self._write_object(frame.name, x, frame.rgb, matte)
        self._files.write(f"{MASKS}/{frame.name}.png", as_png(label_image(masks.labels)))

    def write_frame(self, frame: Frame, masks: Masks) -> None:
        self._details.append(frame.index, FrameMetadata.of(masks))
        self._frame_lane.submit(self._write_frame, frame, masks)

    def write_blank(self, name: str, object_id: int, size: tuple[int, int]) -> None:
        """An object's files for a frame on which it is not tracked."""
        rgb = np.zeros((*size, 3), np.uint8)
        self._frame_lane.submit(self._write_object, name, object_id, rgb, rgb[..., 0])

    def flush_frames(self) -> None:
        self._frame_lane.flush()

    def _coco(self, draft: Path, source: Source, identify: Callable[[int], Identity]) -> Writer:
        known = [identify(x) for x in self._layout.ids or ()]
        write = self.enter_context(coco_writer(draft, {x.category: x.class_name for x in known}))

        def append(frame: Frame, labels: np.ndarray) -> None:
            if self._layout.has_images:
                self._files.write(f"{IMAGES}/{frame.name}.jpg", as_jpeg(frame.rgb))
            file = source.file_of(frame.index)
            image = file.name if file else f"{frame.name}.jpg"
            scores = (self._details.read(frame.index) or FrameMetadata()).scores
            objects = {x: identify(x) for x in ids_in(labels)}
            write(Sample(frame.index, None, frame.index, image, labels, objects, scores))

        return append

    def begin_sequence(
        self, source: Source, identify: Callable[[int], Identity], *others: Writer
    ) -> None:
        self._writers = list(others)
        if self._layout.products.overlay:
            draft = self.enter_context(self._files.writing(OVERLAY))
            self._writers.append(self.enter_context(overlay_writer(draft, source, self._gpu)))
        if self._layout.products.coco:
            draft = self.enter_context(self._files.writing(COCO))
            self._writers.append(self._coco(draft, source, identify))
        self._sequence_lane = self.enter_context(Lane())

    def _append(self, frame: Frame, labels: np.ndarray | None) -> None:
        if labels is None:
            path = self._files.folder / MASKS / f"{frame.name}.png"
            labels = read_labels(path, frame.rgb.shape[:2])
        for write in self._writers:
            write(frame, labels)

    def append(self, frame: Frame, labels: np.ndarray | None) -> None:
        """Without `labels`, the frame's mask is read back from its file."""
        self._sequence_lane.submit(self._append, frame, labels)
