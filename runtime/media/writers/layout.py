"""Which files a result has, and their names in its folder."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

MASKS, MATTES, CUTOUTS, OVERLAY, COCO = "masks", "mattes", "cutouts", "overlay.mp4", "coco.json"
FOUND, PREVIEW, IMAGES = "objects.png", "preview.png", "images"
RESULTS = (MASKS, MATTES, CUTOUTS, OVERLAY, COCO, FOUND)


@dataclass(frozen=True)
class OutputOptions:
    """What is written beside the masks."""

    overlay: bool = True
    mattes: Literal["hard", "soft"] | None = None
    cutouts: bool = False
    coco: bool = False

    def followed_by(self, later: "OutputOptions") -> "OutputOptions":
        """These options, with those of `later` that are not the defaults."""
        return OutputOptions(
            self.overlay and later.overlay,
            later.mattes or self.mattes,
            self.cutouts or later.cutouts,
            self.coco or later.coco,
        )


class Layout:
    """The objects with these `ids` have files for every frame. With None, each has them only while
    it is tracked.
    """

    def __init__(
        self,
        outputs: OutputOptions,
        ids: Sequence[int] | None,
        *,
        frames_are_files: bool = True,
    ) -> None:
        self.outputs, self.ids = outputs, ids
        self.has_images = outputs.coco and not frames_are_files
        # The folders in which each object has a subfolder, with a PNG for each frame.
        self.kinds = [MATTES] * bool(outputs.mattes) + [CUTOUTS] * outputs.cutouts
        self.single_files = [OVERLAY] * outputs.overlay + [COCO] * outputs.coco

    def frame_of(self, file: str) -> str | None:
        """The name of the frame that a file would be written for."""
        match file.split("/"):
            case [folder, name] if folder == IMAGES and self.has_images:
                return name.removesuffix(".jpg") if name.endswith(".jpg") else None
            case [folder, name] if folder == MASKS:
                pass
            case [kind, x, name] if kind in self.kinds and x.isdecimal():
                if self.ids is not None and int(x) not in self.ids:
                    return None
            case _:
                return None
        return name.removesuffix(".png") if name.endswith(".png") else None
