"""The loop of marking, looking, correcting and tracking again, on one clip."""

import logging
import math
from collections.abc import Generator, Iterator
from contextlib import ExitStack, closing
from dataclasses import replace
from itertools import count, takewhile
from numbers import Integral
from typing import Self

import numpy as np

from trt_vos.errors import InputError, TrtVosError
from trt_vos.runtime.engine import EngineOrFolder, as_engine, check_takes_clicks
from trt_vos.runtime.inference.core import Core
from trt_vos.runtime.masks.frame_masks import Masks
from trt_vos.runtime.masks.labels import Picture
from trt_vos.runtime.media.sources.contract import Frame
from trt_vos.runtime.media.sources.opening import Clip, open_source
from trt_vos.runtime.prompts.prompt import Annotation, Annotations, Prompt, annotations_of, in_order
from trt_vos.runtime.prompts.prompt_set import Annotations, AnnotationsByFrame, adding
from trt_vos.runtime.propagation.mask_store import MaskStore
from trt_vos.runtime.propagation.plan import Route
from trt_vos.runtime.propagation.propagator import Tracked, Walker
from trt_vos.runtime.propagation.snapshots import Snapshots
from trt_vos.runtime.result import FrameResult
from trt_vos.storage import scratch_folder

_log = logging.getLogger(__name__)
_SAVE_SECONDS = 1.0  # someone waits while the frames since the last snapshot are tracked again


class Session:
    """A clip and its marks, which may be edited in any order. Use it from one thread at a time.

    The masks depend on the engine, the clip and the marks alone. A frame is given by its position
    from 0, or by its name. `engine`, `backend` and `void` are as for `Tracker`.
    """

    def __init__(
        self,
        engine: EngineOrFolder,
        clip: Clip,
        *,
        backend: str = "auto",
        forward_only: bool = False,
        void: bool = True,
    ) -> None:
        self.engine = as_engine(engine, backend)
        self._forward_only, self._void = forward_only, void
        with ExitStack() as owned:
            self._source = source = owned.enter_context(closing(open_source(clip)))
            if source.is_live:
                raise InputError("a session needs a clip that it can read again; use track()")
            core = owned.enter_context(closing(Core(self.engine, source.size)))
            folder = owned.enter_context(scratch_folder())
            self._store = MaskStore(folder, source.size)
            self._walker = Walker(core, source, Snapshots(folder), save_seconds=_SAVE_SECONDS)
            self._owned: ExitStack | None = owned.pop_all()
        self._annotations = Annotations()
        self._route = self._route_of({})
        self._shown: Frame | None = None
        self._length = math.inf  # of the clip, once its end has been met

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        owned, self._owned = self._owned, None
        if owned:
            owned.close()

    def _check_open(self) -> None:
        if self._owned is None:
            raise TrtVosError("the session is closed")

    def _route_of(self, marks: AnnotationsByFrame) -> Route:
        return Route(marks, forward_only=self._forward_only)

    def _index(self, frame: int | str) -> int:
        self._check_open()
        index = self._source.index_of(frame) if isinstance(frame, str) else frame
        if not isinstance(index, Integral) or index < 0:
            raise InputError(f"the clip has no frame {frame!r}; give a position from 0, or a name")
        return int(index)

    def _frame(self, frame: int | str) -> Frame:
        index = self._index(frame)
        if self._shown is None or self._shown.index != index:
            self._shown = self._source.frame_at(index)
        return self._shown

    def frame(self, frame: int | str) -> np.ndarray:
        """A frame's picture, uint8 [H, W, 3] of RGB."""
        return self._frame(frame).rgb.copy()

    def _result(self, route: Route, frame: Frame) -> FrameResult:
        if self._store.has(route, frame.index):
            masks = self._store.get(frame.index)
        elif route.first_start is None:
            masks = Masks([np.zeros(self._source.size, np.uint8)])
        else:
            for passed, masks in self._walker.approach(route, frame.index):
                self._store.put(route, passed.index, masks)
            masks = self._walker.preview(route, frame)
        return FrameResult(replace(frame, rgb=frame.rgb.copy()), masks)

    def result(self, frame: int | str) -> FrameResult:
        """A frame's masks. Frames on the way to it are tracked first, where they are outdated."""
        return self._result(self._route, self._frame(frame))

    def _set(self, index: int, marks: Annotations) -> None:
        self._annotations.set(index, marks)
        self._route = self._route_of(self._annotations.by_frame)

    def mark(
        self,
        frame: int | str,
        *prompts: Prompt,
        mask: Picture | None = None,
        correction: bool | None = None,
    ) -> FrameResult:
        """Add clicks, boxes or a label map to a frame, as one edit, and return the frame's masks.

        Objects on the first marked frame are also tracked backward. A `correction` on an earlier
        frame mends that tracking, and any other mark makes its frame the first. By default, marks
        there are corrections if their object is one of those. Bad input changes nothing.
        """
        shown, route = self._frame(frame), self._route
        added = annotations_of(self._source.size, mask, prompts, void=self._void)
        if not added:
            raise InputError("mark() needs a Prompt or a mask")
        if any(mark.has_clicks for mark in added):
            check_takes_clicks(self.engine)
        known = {x.id for marks in self._annotations.by_frame.values() for x in marks if x.starts}
        if unknown := [x.id for x in added if not x.starts and x.id not in known]:
            raise InputError(f"object {unknown[0]} is not marked, so give a box or positive point")
        mended = route.mended_on(shown.index)
        added = tuple(
            replace(x, corrects=x.id in mended if correction is None else correction) for x in added
        )
        marks = adding(self._annotations.on(shown.index), added)
        result = self._result(self._route_of(self._annotations.proposed(shown.index, marks)), shown)
        self._set(shown.index, marks)
        for warning in result.warnings:
            _log.warning("frame %s: %s", shown.name, warning)
        return result

    def remove(self, frame: int | str, object_id: int) -> None:
        """Stop tracking an object from this frame on, going away from the first marked frame."""
        index = self._frame(frame).index
        if not any(x.id == object_id for xs in self._annotations.by_frame.values() for x in xs):
            raise InputError(f"object {object_id} is not marked on any frame")
        others = [x for x in self._annotations.on(index) if x.id != object_id]
        self._set(index, in_order([*others, Annotation(int(object_id), removes=True)]))

    def clear(self, frame: int | str, object_id: int | None = None) -> None:
        """Take back a frame's marks, or those of one object on it."""
        index = self._index(frame)
        marks = self._annotations.on(index)
        self._set(index, tuple(x for x in marks if object_id not in (None, x.id)))

    def undo(self) -> int | None:
        """Take back the last edit. Returns its frame, or None if there is none."""
        index = self._annotations.undo()
        self._route = self._route_of(self._annotations.by_frame)
        return index

    def redo(self) -> int | None:
        """Make the last undone edit again. Returns its frame, or None if there is none."""
        index = self._annotations.redo()
        self._route = self._route_of(self._annotations.by_frame)
        return index

    def _stored(self, first: int, last: int) -> Tracked:
        source = self._source
        frames = source.frames(first, last) if first <= last else source.backward(last, first)
        with closing(frames):
            yield from ((frame, self._store.get(frame.index)) for frame in frames)

    def _leg(self, first: int, last: int | None, step: int, changed_only: bool) -> Tracked:
        """Frames whose masks are up to date are read back, and the others are tracked."""
        route = self._route

        def wanted() -> Iterator[int]:
            indices = count(first) if last is None else range(first, last + step, step)
            return takewhile(lambda index: step < 0 or index < self._length, indices)

        while next(wanted(), None) is not None:
            stored = list(takewhile(lambda x: self._store.has(route, x), wanted()))
            if stored:
                yield from () if changed_only else self._stored(first, stored[-1])
                first = stored[-1] + step
                continue
            with closing(self._walker.walk(route, first, last)) as tracked:
                for frame, masks in tracked:
                    self._store.put(route, frame.index, masks)
                    if frame.index == first:
                        yield frame, masks
                        first += step
                        if self._store.has(route, first):
                            break
                else:
                    if step > 0 and (last is None or first <= last):
                        self._length = first
                    return

    def propagate(
        self, start: int | str = 0, end: int | str | None = None, *, changed_only: bool = False
    ) -> Generator[FrameResult, None, None]:
        """The frames from `start` to `end`: forward from the first marked one, then backward.

        Only outdated frames are tracked, and `changed_only` leaves the others out. Leave the loop
        to cancel; the next call goes on from there.
        """
        low, high = self._index(start), None if end is None else self._index(end)
        if high is not None and high < low:
            raise InputError(f"the end, {end}, comes before the start, {start}")
        if self._route.first_start is None:
            raise InputError("no object is marked; call mark() first")
        return self._propagate(self._route, low, high, changed_only)

    def _propagate(
        self, route: Route, low: int, high: int | None, changed_only: bool
    ) -> Generator[FrameResult, None, None]:
        def check_unchanged() -> None:
            self._check_open()
            if self._route is not route:
                raise InputError("the marks changed while tracking; call propagate() again")

        last_behind = route.origin - 1 if high is None else min(high, route.origin - 1)
        check_unchanged()
        for first, last, step in ((max(low, route.origin), high, 1), (last_behind, low, -1)):
            with closing(self._leg(first, last, step, changed_only)) as leg:
                for frame, masks in leg:
                    yield FrameResult(frame, masks)
                    check_unchanged()
