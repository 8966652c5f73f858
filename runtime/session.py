"""A clip with its prompts and masks. Every front end but the stream server tracks through it."""

import logging
from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Self, TypeVar

import numpy as np

from trt_vos.errors import InputError, TrtVosError, naming_frame
from trt_vos.runtime.detection import search
from trt_vos.runtime.detection.search import SearchOptions
from trt_vos.runtime.engine import EngineOrFolder, as_engine, check_takes_clicks
from trt_vos.runtime.inference.core import Core
from trt_vos.runtime.masks.frame_masks import Masks
from trt_vos.runtime.masks.labels import Picture
from trt_vos.runtime.masks.object_mask import ObjectMask
from trt_vos.runtime.media.sources.contract import Frame, Source
from trt_vos.runtime.media.sources.opening import Clip, open_source
from trt_vos.runtime.prompts.history import History
from trt_vos.runtime.prompts.prompt import Annotation, Prompt, annotations_of
from trt_vos.runtime.prompts.prompt_set import Changes, PromptSet
from trt_vos.runtime.propagation.frame_reader import PastTheEnd
from trt_vos.runtime.propagation.mask_store import MaskStore
from trt_vos.runtime.propagation.plan import BACKWARD, FORWARD, Pass, Plan
from trt_vos.runtime.propagation.propagator import Propagator
from trt_vos.runtime.propagation.ranges import Ranges, joined, within
from trt_vos.runtime.propagation.snapshots import Snapshots
from trt_vos.runtime.result import FrameResult
from trt_vos.storage import scratch_folder

_log = logging.getLogger(__name__)
_Outcome = TypeVar("_Outcome")


class PromptsChanged(InputError):
    def __init__(self) -> None:
        super().__init__("the marks changed while tracking; call propagate() again")


@dataclass(frozen=True)
class Storage:
    """Where one of trt-vos's own front ends keeps a session's prompts, masks and snapshots."""

    history: History
    masks: MaskStore | None = None  # None for a temporary store
    snapshots: Snapshots | None = None  # None to save none
    salt: Callable[[], str] = str  # names the engine and the clip in each prompt hash
    search: SearchOptions | None = None


class Session:
    """A clip and its marks, which may be edited in any order. Use it from one thread at a time.

    An object's masks depend on the engine, the clip and its own marks alone. A frame is given by
    its position from 0, or by its name. `engine`, `backend` and `void` are as for `Tracker`.
    """

    def __init__(
        self,
        engine: EngineOrFolder,
        clip: Clip | Source,
        *,
        backend: str = "auto",
        forward_only: bool = False,
        void: bool = True,
        storage: Storage | None = None,
    ) -> None:
        self.engine, self._void = as_engine(engine, backend), void
        with ExitStack() as owned:
            own = owned.enter_context
            self.source = clip if isinstance(clip, Source) else own(closing(open_source(clip)))
            if self.source.is_live and storage is None:
                raise InputError("a session needs a clip that it can read again; use track()")
            self.core = own(closing(Core(self.engine, self.source.size, keeps_logits=True)))
            store = storage.masks if storage else None
            if storage is None or store is None:
                folder = own(scratch_folder())
                store = own(closing(MaskStore(folder / "masks.sqlite", is_temporary=True)))
                history = History(PromptSet(forward_only=forward_only))
                storage = storage or Storage(history, snapshots=Snapshots(folder))
            self.store, self.history, self._storage = store, storage.history, storage
            self.propagator = Propagator(self.core, self.source, store, storage.snapshots)
            self._frames = own(closing(self.propagator.frames))
            self._owned: ExitStack | None = owned.pop_all()
        self._planned: tuple[PromptSet, int | None, Plan] | None = None
        self._shown: Frame | None = None
        self._previews: dict[tuple[int, str], Mapping[int, ObjectMask]] = {}  # by frame and hash

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        owned, self._owned = self._owned, None
        if owned:
            owned.close()

    # The loop. Its methods are for trt-vos's own front ends, and may change.

    def plan_of(self, prompts: PromptSet | None = None) -> Plan:
        """The plan of the session's prompts, or of others. Any thread may ask."""
        prompts, length, planned = (
            prompts or self.history.prompts,
            self._frames.length,
            self._planned,
        )
        if planned is None or planned[0] is not prompts or planned[1] != length:
            salt = self._storage.salt() if prompts.annotations else ""  # it may read the whole clip
            plan = Plan(prompts, self.core.is_joint, salt, length)
            self._planned = planned = prompts, length, plan
        return planned[2]

    def _unsearched(self, plan: Plan) -> range:
        first = max(self.history.searched, plan.frames.start)
        return range(first, plan.frames.stop) if self._storage.search else range(0)

    def missing(self, plan: Plan, direction: int | None = None) -> Ranges:
        """The frames that have yet to be tracked or searched, in one direction or in both."""
        ranges = [x for own in self.store.missing(plan, direction).values() for x in own]
        if direction != BACKWARD and (unsearched := self._unsearched(plan)):
            ranges.append((unsearched[0], unsearched[-1]))
        return within(joined(ranges), plan.frames)

    def is_tracked(self, plan: Plan, index: int) -> bool:
        """Whether the store has all of a frame's masks."""
        return index not in self._unsearched(plan) and self.store.has(index, plan.hashes(index))

    def masks(self, plan: Plan, index: int, more: Mapping[int, ObjectMask] | None = None) -> Masks:
        """A frame's masks that are stored and up to date, with any `more`."""
        objects = {**(more or {}), **self.store.get(index, plan.hashes(index))}
        classes = {x: name for x in objects if (name := plan.prompts.info(x).class_name)}
        new = [x for x in plan.starting_on(index) if x in objects]
        return Masks(self.source.size, objects, new, classes)

    def _is_stored(self, own: Pass, index: int) -> bool:
        stretch = own.at(index)
        return self.store.has(index, dict.fromkeys(stretch.ids, stretch.hash))

    def is_next(self, own: Pass, index: int) -> bool:
        """Whether a pass has been tracked up to the frame before this one."""
        before = index - own.direction
        return before not in own.frames or self._is_stored(own, before)

    def _outdated(self, plan: Plan, index: int, direction: int) -> list[Pass]:
        return [x for x in plan.passes_on(index, direction) if not self._is_stored(x, index)]

    def _planning(
        self, index: int, work: Callable[[Plan], _Outcome], prompts: PromptSet | None = None
    ) -> _Outcome:
        """Do some work for a frame, and again if prompts turn out to lie beyond the clip's end."""
        while (length := self._frames.length) is None or index < length:
            try:
                return work(self.plan_of(prompts))
            except PastTheEnd:
                if self._frames.length == length:
                    raise
        raise PastTheEnd(index)

    def _track(self, index: int, direction: int) -> None:
        def work(plan: Plan) -> None:
            for batch in self.propagator.batches(self._outdated(plan, index, direction)):
                self.propagator.track(plan, batch, index)

        self._planning(index, work)

    def _search(self, index: int, options: SearchOptions) -> None:
        """End the found objects that are long gone, and every few frames look for new ones."""
        from trt_vos.runtime.detection.association import newcomers  # SciPy is slow to import

        history, plan = self.history, self.plan_of()
        frame = self._frames.get(index, FORWARD, plan.frames)
        lately = self.store.coverage(plan, range(max(0, index - search.RETIRED_AFTER), index))
        tracked = plan.hashes(index).keys() - {
            x.id for x in plan.prompts.annotations.get(index, ())
        }
        if gone := [x for x in tracked if plan.prompts.is_found(x) and not lately[x].shown]:
            ends = {(index, x): Annotation(x, removes=True) for x in gone}
            history.add_found(PromptSet().changed(ends))
        first, every = plan.frames.start, options.every
        if (index - first) // every > (self._unsearched(plan).start - 1 - first) // every:
            masks = self._planning(index, lambda plan: self._preview(plan, frame))
            if (found := newcomers(self.core, options, history, frame, masks)).objects:
                history.add_found(found)
        history.searched = index + 1

    def track(self, index: int, direction: int | None = None) -> None:
        """Track the masks that a frame lacks, in one direction or in both, and those on the way."""
        if (options := self._storage.search) and direction != BACKWARD:
            unsearched = range(self._unsearched(self.plan_of()).start, index + 1)
            for each in unsearched[-1:] if self.source.is_live else unsearched:
                self._track(each, BACKWARD)
                self._search(each, options)
                self._track(each, FORWARD)
        for each in (direction,) if direction else (BACKWARD, FORWARD):
            self._track(index, each)

    def track_outdated(self, direction: int) -> None:
        """Track all that is out of date in one direction."""
        with suppress(PastTheEnd):
            while missing := self.missing(self.plan_of(), direction):
                first, last = missing[0]
                # A backward pass reaches its lowest frame through all the others.
                for index in range(first, last + 1) if direction == FORWARD else (first,):
                    self.track(index, direction)

    def walk(
        self, indices: range, skips: Callable[[Plan, int], bool] = lambda plan, index: False
    ) -> Iterator[tuple[Plan, Frame]]:
        """The frames at these positions, each once the store has all its masks.

        It ends with the clip, and raises `PromptsChanged` after an edit.
        """
        revision, index, direction = self.history.revision, indices.start, indices.step
        while index in indices:
            try:
                if self.source.is_live:
                    index = self._frames.get(index, direction, self.plan_of().frames).index
                    self.propagator.skip_to(index)
                self.track(index)
                plan = self.plan_of()
                is_skipped = skips(plan, index)
                frame = None if is_skipped else self._frames.take(index, direction, plan.frames)
            except PastTheEnd:
                if direction == FORWARD:
                    break
                raise
            finally:
                if self.history.revision != revision:
                    raise PromptsChanged
            self._check_starts(plan)
            if frame:
                yield plan, frame
                self._check_open()
                if self.history.revision != revision:
                    raise PromptsChanged
            index += direction
        self._check_starts(self.plan_of())

    def _check_starts(self, plan: Plan) -> None:
        marked = self.history.prompts.first_frames
        if plan.first_start is None and marked and not self._storage.search:
            first = min(marked.values())
            raise InputError(f"the video ends before frame {first}, the first marked")

    def _preview(self, plan: Plan, frame: Frame, is_quick: bool = False) -> Masks:
        index, previews = frame.index, dict[tuple[int, str], Mapping[int, ObjectMask]]()
        for direction in (BACKWARD, FORWARD):
            passes = self._outdated(plan, index, direction)
            passes = [x for x in passes if not is_quick or self.is_next(x, index)]
            keys = {x: (index, x.at(index).hash) for x in passes}
            previews |= {x: self._previews[x] for x in keys.values() if x in self._previews}
            for batch in self.propagator.batches([x for x in passes if keys[x] not in previews]):
                found = self.propagator.preview(plan, batch, frame).objects
                previews |= {keys[own]: {x: found[x] for x in own.at(index).ids} for own in batch}
        self._previews = previews
        return self.masks(plan, index, {x: y for own in previews.values() for x, y in own.items()})

    def preview(
        self, frame: Frame, prompts: PromptSet | None = None, *, is_quick: bool = False
    ) -> Masks:
        """A frame's masks, with the session's prompts or with others.

        The outdated frames on the way are tracked first. If it `is_quick`, objects that have such
        frames are left out.
        """
        if self._storage.search and not is_quick:
            self.track(frame.index)
        return self._planning(frame.index, lambda x: self._preview(x, frame, is_quick), prompts)

    # The public API.

    def _check_open(self) -> None:
        if self._owned is None:
            raise TrtVosError("the session is closed")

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
        return FrameResult(replace(shown, rgb=shown.rgb.copy()), self.preview(shown))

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
        result = FrameResult(replace(shown, rgb=shown.rgb.copy()), masks)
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
        if plan.first_start is None:
            raise InputError("no object is marked; call mark() first")
        origin = 0 if plan.prompts.forward_only else plan.first_start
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
                    yield FrameResult(frame, self.masks(current, frame.index))

        return results()
