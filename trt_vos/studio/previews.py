"""The masks to show on a frame, also where its marks are newer than its tracking.

A mark's exact result needs the tracker's memory of that frame, which may be seconds or hours away.
So a mark is first applied to the mask that is shown, on a core of its own, as a draft.
"""

import math
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Literal, get_args

import numpy as np
from cachetools import LRUCache

from trt_vos.errors import ClipClosed
from trt_vos.results.open_result import OpenResult
from trt_vos.results.reader import ResultReader
from trt_vos.runtime.inference.core import Core
from trt_vos.runtime.masks.frame_masks import Masks
from trt_vos.runtime.masks.packed import EMPTY, PackedMask
from trt_vos.runtime.media.writers.concealing import Concealer
from trt_vos.runtime.prompts.prompt import Annotation
from trt_vos.runtime.prompts.prompt_set import PromptSet
from trt_vos.runtime.propagation.propagator import picture_key
from trt_vos.studio.frame_cache import FrameCache

# A "draft" may still change, and a "marked" mask is exactly what tracking will write. A frame has
# the first of these that any of its objects has.
Status = Literal["draft", "marked", "outdated", "untracked", "tracked"]
_KEPT_PREVIEWS = 1024
_CLICKING_SECONDS = 3  # for so long after a hover or a click, another is likely


@dataclass(frozen=True)
class Shown:
    """One frame's masks, and the status of each object that is tracked on it."""

    masks: dict[int, PackedMask]
    statuses: dict[int, Status]
    status: Status


class Previews:
    """The drafts and stored masks of the open clip, for any thread."""

    def __init__(self, result: OpenResult, frames: FrameCache) -> None:
        self._session, self._frames = result.session, frames
        self._reader = ResultReader(result.folder.path, result.source)
        self._core, self._sketching = (
            Core(result.session.engine, result.source.size),
            threading.Lock(),
        )
        # Each mask, with the prompt hash for which it is exact. It is kept by its frame and
        # annotation, so that undo and redo find theirs again.
        self._kept: LRUCache[tuple[int, Annotation], tuple[PackedMask, str | None]]
        self._kept, self._keeping = LRUCache(_KEPT_PREVIEWS), threading.Lock()
        self._is_closed, self._sketched = False, -math.inf
        self._latest: tuple[object, Masks] | None = None  # a sketch, after what it was made from

    def close(self) -> None:
        self._is_closed = True
        with self._sketching:
            self._core.close()

    @property
    def is_busy(self) -> bool:
        return self._sketching.locked() or time.monotonic() < self._sketched + _CLICKING_SECONDS

    def _check_open(self) -> None:
        if self._is_closed:
            raise ClipClosed

    @contextmanager
    def _own_core(self) -> Iterator[Core]:
        with self._sketching:
            self._check_open()
            yield self._core
            self._sketched = time.monotonic()

    def keep(self, prompts: PromptSet, index: int, masks: Masks, *, is_exact: bool) -> None:
        """Note the marked objects' masks. Those that start on the frame are always exact."""
        hashes = self._session.plan_of(prompts).hashes(index)
        with self._keeping:
            for x in prompts.annotations.get(index, ()):
                if x.id in masks.objects and (is_exact or x.id in masks.prompted):
                    hashed = hashes.get(x.id) if is_exact or x.id in masks.new else None
                    self._kept[index, x] = masks.objects[x.id].packed, hashed

    def shown(self, prompts: PromptSet, index: int, *, with_previews: bool = True) -> Shown:
        """The best masks that are at hand. It never waits for the engine."""
        self._check_open()
        store, is_covered = self._session.store, prompts.covers(index)
        hashes = self._session.plan_of(prompts).hashes(index)
        valid, latest = store.get(index, hashes), store.get(index)
        masks: dict[int, PackedMask] = {}
        statuses: dict[int, Status] = {}
        for x in hashes if is_covered else prompts.first_frames:
            annotation = prompts.annotation_of(index, x) if with_previews else None
            with self._keeping:
                preview = annotation and self._kept.get((index, annotation))
            if x in valid:
                masks[x], statuses[x] = valid[x].packed, "tracked"
            elif preview:
                masks[x], statuses[x] = (
                    preview[0],
                    "marked" if preview[1] == hashes.get(x) else "draft",
                )
            elif x in latest:
                masks[x], statuses[x] = latest[x].packed, "outdated"
            else:
                statuses[x] = "untracked"
        if hashes and store.delivered(index) == hashes and self._reader.has(index):
            # The file counts, since someone may have painted on it.
            masks = {
                x: y for x, y in self._reader.frame(index).whole_masks().items() if x in hashes
            }
        default: Status = "tracked" if prompts.first_frames else "untracked"
        status = min(statuses.values(), key=get_args(Status).index, default=default)
        return Shown({x: packed for x, packed in masks.items() if packed.area}, statuses, status)

    def concealed(self, prompts: PromptSet, index: int, concealer: Concealer) -> np.ndarray:
        """A frame's RGB as a blurred video of the objects that are not hidden would show it."""
        rgb, masks = self._frames.frame(index).rgb.copy(), self.shown(prompts, index).masks
        boxes = self._session.masks(self._session.plan_of(prompts), index).boxes
        ids = (x for x in {*masks, *boxes} if not prompts.info(x).hidden)
        size = self._session.source.size
        regions = (concealer.region(masks.get(x, EMPTY).mask(size), boxes.get(x, ())) for x in ids)
        concealer.conceal([*np.moveaxis(rgb, 2, 0)], filter(None, regions), (0, 0, 0))
        return rgb

    def encode(self, index: int) -> None:
        """Prepare for clicks on a frame."""
        frame = self._frames.frame(index)
        with self._own_core() as core:
            core.encode_for_clicks(frame.pixels, picture_key(frame))

    def sketch(self, prompts: PromptSet, index: int, shown: Shown, ids: list[int]) -> Masks:
        """The annotations of these objects, applied to the masks that are shown."""
        frame, plan = self._frames.frame(index), self._session.plan_of(prompts)
        starting = {*ids} & {*plan.starting_on(index)}
        tracked = {x: shown.masks.get(x, EMPTY) for x in plan.hashes(index) if x not in starting}
        annotations = tuple(x for x in prompts.annotations.get(index, ()) if x.id in ids)
        with self._own_core() as core:
            # A click asks what the hover just before it has asked.
            asked = picture_key(frame), tracked, annotations
            if self._latest is None or self._latest[0] != asked:
                self._latest = asked, core.sketch(frame.pixels, *asked)
            return self._latest[1]
