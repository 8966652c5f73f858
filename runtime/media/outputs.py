"""Everything that is written for a frame."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
from PIL import Image

from trt_vos.runtime.mattes import SoftMasks
from trt_vos.runtime.media.coco import coco_writer
from trt_vos.runtime.media.images import open_image, write_labels, write_png
from trt_vos.runtime.media.overlay import overlay_writer
from trt_vos.runtime.media.source import Frame, Source
from trt_vos.runtime.media.threads import Lane

MASKS, MATTES, CUTOUTS, OVERLAY, COCO = "masks", "mattes", "cutouts", "overlay.mp4", "coco.json"


@dataclass(frozen=True)
class Products:
    """What is written beside the masks."""

    overlay: bool = True
    mattes: Literal["hard", "soft"] | None = None
    cutouts: bool = False
    coco: bool = False


class Outputs(ExitStack):
    """Files of one frame may come in any order; the overlay and COCO take frames in theirs."""

    def __init__(self, folder: Path, products: Products, ids: Sequence[int]) -> None:
        super().__init__()
        self._folder, self._products, self._ids = folder, products, ids
        self._writers: list[Callable[[Frame, np.ndarray], None]] = []
        (folder / MASKS).mkdir(exist_ok=True)
        for kind, is_wanted in ((MATTES, products.mattes), (CUTOUTS, products.cutouts)):
            for object_id in ids if is_wanted else ():
                (folder / kind / str(object_id)).mkdir(parents=True, exist_ok=True)
        self._files = self.enter_context(Lane())

    def mask_path(self, name: str) -> Path:
        return self._folder / MASKS / f"{name}.png"

    def _write_files(self, frame: Frame, labels: np.ndarray, soft: SoftMasks | None) -> None:
        products = self._products
        for object_id in self._ids if products.mattes or products.cutouts else ():
            matte = soft.of(object_id) if soft else (labels == object_id) * np.uint8(255)
            name = Path(str(object_id), f"{frame.name}.png")
            if products.mattes:
                write_png(self._folder / MATTES / name, Image.fromarray(matte))
            if products.cutouts:
                rgba = np.dstack([frame.rgb * (matte > 0)[..., None], matte])
                write_png(self._folder / CUTOUTS / name, Image.fromarray(rgba))
        write_labels(self.mask_path(frame.name), labels)

    def write_files(self, frame: Frame, labels: np.ndarray, soft: SoftMasks | None = None) -> None:
        self._files.submit(self._write_files, frame, labels, soft)

    def flush_files(self) -> None:
        self._files.flush()

    def begin_sequence(self, source: Source, names: Mapping[int, str]) -> None:
        if self._products.overlay:
            self._writers.append(self.enter_context(overlay_writer(self._folder / OVERLAY, source)))
        if self._products.coco:
            self._writers.append(self.enter_context(coco_writer(self._folder / COCO, names)))
        self._sequence = self.enter_context(Lane())

    def _append(self, frame: Frame, labels: np.ndarray | None) -> None:
        if labels is None:
            labels = np.asarray(open_image(self.mask_path(frame.name)))
        for write in self._writers:
            write(frame, labels)

    def append(self, frame: Frame, labels: np.ndarray | None) -> None:
        """Without `labels`, the frame's mask is read back from its file."""
        if self._writers:
            self._sequence.submit(self._append, frame, labels)
