"""Which files a result has, and their names in its folder."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

MASKS, MATTES, CUTOUTS, OVERLAY, COCO = "masks", "mattes", "cutouts", "overlay.mp4", "coco.json"
FOUND, PREVIEW, IMAGES = "objects.png", "preview.png", "images"


@dataclass(frozen=True)
class OutputOptions:
    """What is written beside the masks."""

    overlay: bool = True
    mattes: Literal["hard", "soft"] | None = None
    cutouts: bool = False
    coco: bool = False


class Layout:
    """With no `ids`, objects come and go, and each has files only while it is tracked."""

    def __init__(
        self,
        products: OutputOptions,
        ids: Sequence[int] | None,
        *,
        shows_found: bool = False,
        frames_are_files: bool = True,
    ) -> None:
        self.products, self.ids = products, ids
        self.has_images = products.coco and not frames_are_files
        self._kinds = [MATTES] * bool(products.mattes) + [CUTOUTS] * products.cutouts
        # The folders that have a PNG for each frame, and the object that each is of.
        self.folders: dict[str, int | None] = {MASKS: None}
        self.folders |= {f"{kind}/{x}": x for kind in self._kinds for x in ids or ()}
        self.single_files = [OVERLAY] * products.overlay + [COCO] * products.coco
        self.single_files += [FOUND] * shows_found

    def is_of_passing_object(self, file: str) -> bool:
        return self.ids is None and file.partition("/")[0] in self._kinds

    def frame_of(self, file: str) -> str | None:
        """The name of the frame that a file would be written for."""
        folder, _, name = file.rpartition("/")
        is_png = folder in self.folders or self.is_of_passing_object(file)
        suffix = ".png" if is_png else ".jpg" if self.has_images and folder == IMAGES else None
        return name.removesuffix(suffix) if suffix and name.endswith(suffix) else None
