"""Writes everything that a result has for a frame."""

from collections.abc import Callable, Mapping
from contextlib import ExitStack

import numpy as np
from PIL import Image

from trt_vos.errors import InputError
from trt_vos.ownership import OwnedFiles
from trt_vos.runtime.masks import Masks
from trt_vos.runtime.media.images import as_png, label_image, open_image
from trt_vos.runtime.media.sinks.coco import coco_writer
from trt_vos.runtime.media.sinks.layout import COCO, CUTOUTS, MASKS, MATTES, OVERLAY, Layout
from trt_vos.runtime.media.sinks.overlay import overlay_writer
from trt_vos.runtime.media.sources.contract import Frame, Source
from trt_vos.runtime.media.threads import Lane

Writer = Callable[[Frame, np.ndarray], None]
_OPAQUE = np.uint8(255)


class Outputs(ExitStack):
    """Files of one frame may come in any order; the overlay and COCO take frames in theirs."""

    def __init__(self, files: OwnedFiles, layout: Layout, gpu: int | None = None) -> None:
        """A `gpu` may encode the overlay."""
        super().__init__()
        self._files, self._layout, self._gpu = files, layout, gpu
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
        products = self._layout.products
        for x in self._layout.ids if products.mattes or products.cutouts else ():
            matte = masks.soft_mask(x) if products.mattes == "soft" else masks.mask(x) * _OPAQUE
            self._write_object(frame.name, x, frame.rgb, matte)
        self._files.write(f"{MASKS}/{frame.name}.png", as_png(label_image(masks.labels)))

    def write_frame(self, frame: Frame, masks: Masks) -> None:
        self._frame_lane.submit(self._write_frame, frame, masks)

    def write_blank(self, name: str, object_id: int, size: tuple[int, int]) -> None:
        """An object's files for a frame on which it is not tracked."""
        rgb = np.zeros((*size, 3), np.uint8)
        self._frame_lane.submit(self._write_object, name, object_id, rgb, rgb[..., 0])

    def flush_frames(self) -> None:
        self._frame_lane.flush()

    def begin_sequence(self, source: Source, names: Mapping[int, str], *others: Writer) -> None:
        self._writers = list(others)
        if self._layout.products.overlay:
            draft = self.enter_context(self._files.writing(OVERLAY))
            self._writers.append(self.enter_context(overlay_writer(draft, source, self._gpu)))
        if self._layout.products.coco:
            draft = self.enter_context(self._files.writing(COCO))
            self._writers.append(self.enter_context(coco_writer(draft, names)))
        self._sequence_lane = self.enter_context(Lane())

    def _append(self, frame: Frame, labels: np.ndarray | None) -> None:
        if labels is None:
            path = self._files.folder / MASKS / f"{frame.name}.png"
            labels = np.asarray(open_image(path))
            if labels.shape != frame.rgb.shape[:2] or labels.dtype != np.uint8:
                raise InputError(f"{path} is no longer this frame's labels; move it away")
        for write in self._writers:
            write(frame, labels)

    def append(self, frame: Frame, labels: np.ndarray | None) -> None:
        """Without `labels`, the frame's mask is read back from its file."""
        self._sequence_lane.submit(self._append, frame, labels)
