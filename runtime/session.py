"""`Session`: a clip whose marks may be edited in any order."""

import logging
from collections.abc import Generator, Sequence
from contextlib import ExitStack, closing
from numbers import Integral

import numpy as np

from trt_vos.errors import InputError, naming_frame
from trt_vos.runtime.detection.detector import MIN_SCORE
from trt_vos.runtime.detection.search import EVERY, search_options
from trt_vos.runtime.engine import EngineOrFolder, as_engine, check_takes_clicks
from trt_vos.runtime.loop import Loop, PromptsChanged, Storage
from trt_vos.runtime.masks.frame_masks import Masks
from trt_vos.runtime.masks.labels import Picture
from trt_vos.runtime.media.sources.contract import Frame, Source
from trt_vos.runtime.media.sources.opening import Clip, open_source
from trt_vos.runtime.prompts.history import History
from trt_vos.runtime.prompts.prompt import Annotation, Prompt, annotations_of
from trt_vos.runtime.prompts.prompt_set import Changes, PromptSet
from trt_vos.runtime.propagation.mask_store import MaskStore
from trt_vos.runtime.propagation.plan import BACKWARD, Plan
from trt_vos.runtime.propagation.snapshots import Snapshots
from trt_vos.runtime.result import FrameResult
from trt_vos.storage import scratch_folder

_log = logging.getLogger(__name__)


class Session(Loop):
    """A clip and its marks, which may be edited in any order. Use it from one thread at a time.

    A marked object's masks depend on the engine, the clip and its own marks alone. A frame is given
    by its position from 0, or by its name. The other arguments are as for `Tracker`.
    """

    def __init__(
        self,
        engine: EngineOrFolder,
        clip: Clip | Source,
        *,
        backend: str = "auto",
        forward_only: bool = False,
        void: bool = True,
        detect: str | Sequence[str] | None = None,
        detect_every: int = EVERY,
        detect_score: float = MIN_SCORE,
    ) -> None:
        loaded, self._void = as_engine(engine, backend), void
        search = search_options(loaded.manifest, detect, detect_every, detect_score)
        self._shown: Frame | None = None
        with ExitStack() as owned:
            own = owned.enter_context
            source = (
                clip if isinstance(clip, Source) else own(closing(open_source(clip, loaded.gpu)))
            )
            if source.is_live:
                raise InputError("a session needs a clip that it can read again; use track()")
            history = History(PromptSet(forward_only=forward_only), search)
            folder = own(scratch_folder())
            store = own(closing(MaskStore(folder / "masks.sqlite", is_temporary=True)))
            storage = Storage(history, store, Snapshots(folder))
            super().__init__(loaded, source, storage, owned.pop_all())

    def _index(self, frame: int | str) -> int:
        self._check_open()
        index = self.source.index_of(frame) if isinstance(frame, str) else frame
        if not isinstance(index, Integral) or index < 0:
            raise InputError(f"the clip has no frame {frame!r}; give a position from 0, or a name")
        return int(index)

    def _frame(self, frame: int | str) -> Frame:
        index = self._index(frame)
        if self._shown is None or self._shown.index != index:
            self._shown = self.source.frame_at(index)
        return self._shown

    def frame(self, frame: int | str) -> np.ndarray:
        """A frame's picture, uint8 [H, W, 3] of RGB."""
        return self._frame(frame).rgb.copy()

    def result(self, frame: int | str) -> FrameResult:
        """A frame's masks. Frames on the way to it are tracked first, where they are outdated."""
        shown = self._frame(frame)
        masks = self.preview(shown)
        if self.search or any(x.is_unrecognised for x in masks.objects.values()):
            self.settle(shown.index)
            masks = self.preview(shown)
        return self._result(shown, masks)

    def _result(self, frame: Frame, masks: Masks) -> FrameResult:
        return FrameResult(frame, masks, self.known_classes)

    def _edit(self, index: int, changes: Changes) -> None:
        prompts = self.history.prompts
        self.history.record(prompts, prompts.changed(changes), index)

    def mark(
        self,
        frame: int | str,
        *prompts: Prompt,
        mask: Picture | None = None,
        correction: bool | None = None,
    ) -> FrameResult:
        """Add clicks, boxes or a label map to a frame, as one edit, and return the frame's masks.

        An object is tracked both ways from its first marked frame. A `correction` on an earlier
        frame mends the backward tracking, and any other mark makes its frame the object's first.
        By default, a mark is a correction where its object is tracked backward. Bad input changes
        nothing.
        """
        shown, known = self._frame(frame), self.history.prompts
        added = annotations_of(self.source.size, mask, prompts, void=self._void)
        if not added:
            raise InputError("mark() needs a Prompt or a mask")
        if any(x.has_clicks for x in added):
            check_takes_clicks(self.engine)
        if unknown := [x.id for x in added if not x.starts and x.id not in known.first_frames]:
            raise InputError(f"object {unknown[0]} is not marked, so give a box or positive point")
        changes = {(shown.index, x.id): known.added(shown.index, x, correction) for x in added}
        masks = self.preview(shown, known.changed(changes))
        with naming_frame(shown.name):
            masks.check_distinct()
        self._edit(shown.index, changes)
        result = self._result(shown, masks)
        for warning in result.warnings:
            _log.warning("frame %s: %s", shown.name, warning)
        return result

    def remove(self, frame: int | str, object_id: int) -> None:
        """Stop tracking an object from this frame on, going away from its first marked frame."""
        index = self._frame(frame).index
        if object_id not in self.history.prompts.by_object:
            raise InputError(f"object {object_id} is not marked on any frame")
        self._edit(index, {(index, int(object_id)): Annotation(int(object_id), removes=True)})

    def clear(self, frame: int | str, object_id: int | None = None) -> None:
        """Take back a frame's marks, or those of one object on it."""
        index = self._index(frame)
        marked = self.history.prompts.annotations.get(index, ())
        self._edit(index, {(index, x.id): None for x in marked if object_id in (None, x.id)})

    def undo(self) -> int | None:
        """Take back the last edit. Returns its frame, or None if there is none."""
        return self.history.travel(back=True)

    def redo(self) -> int | None:
        """Make the last undone edit again. Returns its frame, or None if there is none."""
        return self.history.travel(back=False)

    def propagate(
        self, start: int | str = 0, end: int | str | None = None, *, changed_only: bool = False
    ) -> Generator[FrameResult, None, None]:
        """The frames from `start` to `end`: forward from the first marked one, then backward.

        Only outdated masks are tracked. `changed_only` leaves out the frames that an earlier call
        gave with the same masks. Leave the loop to cancel; the next call goes on from there.
        """
        low, high = self._index(start), None if end is None else self._index(end)
        if high is not None and high < low:
            raise InputError(f"the end, {end}, comes before the start, {start}")
        plan, revision = self.plan_of(), self.history.revision
        if plan.first_start is None and not self.search:
            raise InputError("no object is marked; call mark() first")
        origin = 0 if plan.prompts.forward_only or self.search else plan.first_start or 0
        stop = plan.frames.stop if high is None else high + 1
        behind = range(min(stop, origin) - 1, low - 1, BACKWARD)

        def skips(plan: Plan, index: int) -> bool:
            return changed_only and self.store.delivered(index) == plan.hashes(index)

        def results() -> Generator[FrameResult, None, None]:
            self._check_open()
            if self.history.revision != revision:
                raise PromptsChanged
            for indices in (range(max(low, origin), stop), behind):
                if (
                    indices is behind
                    and self.core.is_joint
                    and len(plan.passes_in(behind[::-1])) > 1
                ):
                    self.track(low)  # else the joint passes would take turns on every frame
                for current, frame in self.walk(indices, skips):
                    self.store.deliver(frame.index, current.hashes(frame.index))
                    yield FrameResult(frame, self.masks(current, frame.index), self.known_classes)

        return results()
