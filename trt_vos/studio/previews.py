"""The masks to show on a frame, also where its marks are newer than its tracking.

A mark's exact result needs the tracker's memory of that frame, which may be seconds or hours away.
So a mark is first applied to the masks that are shown, on a core of its own, as a draft.
"""

import threading
from dataclasses import dataclass
from typing import Literal

import numpy as np
from cachetools import LRUCache

from trt_vos.runtime.engine import Engine
from trt_vos.runtime.inference.core import Core
from trt_vos.runtime.masks.frame_masks import Masks
from trt_vos.runtime.masks.packed import PackedMask
from trt_vos.runtime.propagation.propagator import picture_key
from trt_vos.studio.document import PromptSet
from trt_vos.studio.frame_cache import FrameCache
from trt_vos.studio.stored import Regions, StoredMasks

# "marked" masks are exactly those that tracking will write; a "draft" may still change.
Status = Literal["untracked", "outdated", "draft", "marked", "tracked"]
_KEPT_PREVIEWS = 1024
_NOTHING = PackedMask.of(np.zeros((1, 1), bool))


@dataclass(frozen=True)
class Preview:
    regions: Regions
    warnings: tuple[str, ...]
    lineage: str | None  # of the marks for which it is exact

    @classmethod
    def of(cls, masks: Masks, lineage: str | None) -> "Preview":
        return cls(
            {x: PackedMask.of(masks.mask(x)) for x in masks.depths}, (*masks.warnings,), lineage
        )


class Previews:
    """For any thread."""

    def __init__(
        self, engine: Engine, size: tuple[int, int], pictures: FrameCache, stored: StoredMasks
    ) -> None:
        self._pictures, self._stored = pictures, stored
        self._core, self._sketching = Core(engine, size), threading.Lock()
        # By frame and the checksum of its marks, so that undo and redo find theirs again.
        self._kept: LRUCache[tuple[int, str | None], Preview] = LRUCache(_KEPT_PREVIEWS)
        self._keeping = threading.Lock()

    def close(self) -> None:
        with self._sketching:
            self._core.close()

    @property
    def is_busy(self) -> bool:
        return self._sketching.locked()

    def keep(self, document: PromptSet, index: int, preview: Preview) -> None:
        with self._keeping:
            self._kept[index, document.route.checksums.get(index)] = preview

    def forget(self, index: int) -> None:
        """A frame that has just been tracked is better shown from its file."""
        with self._keeping:
            for key in [x for x in self._kept if x[0] == index]:
                del self._kept[key]

    def shown(self, document: PromptSet, index: int) -> tuple[Status, Regions]:
        with self._keeping:
            preview = self._kept.get((index, document.route.checksums.get(index)))
        status: Status
        if (is_tracked := index in self._stored.ledger(document).done) or preview is None:
            regions = self._stored.regions(index)
            status = "untracked" if regions is None else "tracked" if is_tracked else "outdated"
        else:
            regions = preview.regions
            status = "marked" if preview.lineage == document.route.lineage(index) else "draft"
        marked = document.first_frames
        return status, {
            x: found for x, found in (regions or {}).items() if found.area and x in marked
        }

    def encode(self, index: int) -> None:
        """Prepare for clicks on a frame."""
        frame = self._pictures.frame(index)
        with self._sketching:
            self._core.encode_for_clicks(frame.rgb, picture_key(frame))

    def sketch(self, document: PromptSet, index: int, shown: Regions) -> Preview:
        """The frame's marks, applied to what is `shown` of the objects that are tracked into it."""
        route, frame = document.route, self._pictures.frame(index)
        tracked = {x: shown.get(x, _NOTHING) for x in document.tracked_into(index)}
        with self._sketching:
            masks = self._core.sketch(frame.rgb, picture_key(frame), tracked, route.marks_on(index))
        return Preview.of(masks, route.lineage(index) if index == route.origin else None)
