"""The tracking loop over a clip. Every front end but `Tracker` and the server tracks through it."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass
from typing import Self, TypeVar

from trt_vos.errors import InputError, TrtVosError
from trt_vos.runtime import searching
from trt_vos.runtime.detection.search import SearchOptions
from trt_vos.runtime.engine import Engine
from trt_vos.runtime.inference.core import Core
from trt_vos.runtime.masks.frame_masks import Masks
from trt_vos.runtime.masks.object_mask import ObjectMask
from trt_vos.runtime.media.sources.contract import Frame, Source
from trt_vos.runtime.prompts.history import History
from trt_vos.runtime.prompts.prompt_set import PromptSet
from trt_vos.runtime.propagation.frame_reader import FrameReader, PastTheEnd
from trt_vos.runtime.propagation.mask_store import MaskStore
from trt_vos.runtime.propagation.plan import BACKWARD, FORWARD, Pass, Plan
from trt_vos.runtime.propagation.propagator import Propagator
from trt_vos.runtime.propagation.ranges import Ranges, joined, within
from trt_vos.runtime.propagation.snapshots import Snapshots
from trt_vos.storage import scratch_folder

_Outcome = TypeVar("_Outcome")


class PromptsChanged(InputError):
    def __init__(self) -> None:
        super().__init__("the marks changed while tracking; call propagate() again")


@dataclass(frozen=True)
class Storage:
    """Where one of trt-vos's own front ends keeps a clip's prompts, masks and snapshots."""

    history: History
    masks: MaskStore | None = None  # None for a temporary store
    snapshots: Snapshots | None = None  # None to save none
    salt: Callable[[], str] = str  # names the engine and the clip in each prompt hash


class Loop:
    """A clip with its prompts and masks, which tracks whatever is out of date.

    Its methods are for trt-vos's own front ends, and may change. It closes what is `owned`.
    """

    def __init__(
        self, engine: Engine, source: Source, storage: Storage, owned: ExitStack | None = None
    ) -> None:
        self.engine, self.source, self._storage = engine, source, storage
        self.history = storage.history
        detector = engine.manifest.detector
        self.known_classes = detector.classes if self.search and detector else ()
        with owned or ExitStack() as stack:
            own = stack.enter_context
            self.core = own(closing(Core(engine, source.size, keeps_logits=True)))
            self.store = storage.masks or own(
                closing(MaskStore(own(scratch_folder()) / "masks.sqlite", is_temporary=True))
            )
            self.propagator = Propagator(self.core, source, self.store, storage.snapshots)
            self._frames = own(closing(self.propagator.frames))
            self._behind = own(closing(FrameReader(source)))  # for frames that tracking has passed
            self._owned: ExitStack | None = stack.pop_all()
        self._refiller: Propagator | None = None
        self._planned: tuple[PromptSet, object, Plan] | None = None
        self._previews: dict[tuple[int, str], Mapping[int, ObjectMask]] = {}  # by frame and hash

    @property
    def search(self) -> SearchOptions | None:
        return self.history.search_options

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

    @property
    def stage_seconds(self) -> dict[str, float]:
        seconds = Counter(self.core.stage_seconds)
        seconds.update(self._refiller.core.stage_seconds if self._refiller else {})
        return dict(seconds)

    @property
    def refiller(self) -> Propagator:
        """Runs refills on a core of its own, so that the other passes keep their place."""
        if self._refiller is None:
            assert self._owned is not None
            own = self._owned.enter_context
            core = own(closing(Core(self.engine, self.source.size, keeps_logits=True)))
            self._refiller = Propagator(core, self.source, self.store, None)
            self._refiller.on_frame = lambda frame, is_new: self.propagator.on_frame(frame, is_new)
            own(closing(self._refiller.frames))
        return self._refiller

    def _batches(self, passes: Sequence[Pass]) -> Iterator[tuple[Propagator, Sequence[Pass]]]:
        main = self.propagator
        yield from ((main, x) for x in main.batches([x for x in passes if not x.is_refill]))
        yield from ((self.refiller, [x]) for x in passes if x.is_refill)

    def plan_of(self, prompts: PromptSet | None = None) -> Plan:
        """The plan of the clip's prompts, or of others. Any thread may ask."""
        prompts, planned = prompts or self.history.prompts, self._planned
        length, _ = known = self._frames.length, self.store.revision
        if planned is None or planned[0] is not prompts or planned[1] != known:
            salt = self._storage.salt() if prompts.annotations else ""  # it may read the whole clip
            plan = Plan(prompts, self.core.is_joint, salt, length, self.store.unrecognised)
            self._planned = planned = prompts, known, plan
        return planned[2]

    def _unsearched(self, plan: Plan) -> range:
        first = max(self.history.search.searched, plan.frames.start)
        return range(first, plan.frames.stop) if self.search else range(0)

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
        found = self.store.boxes(index) if self.search else {}
        # The user's own word on an object takes the place of the detector's.
        marked = {x.id for x in plan.prompts.annotations.get(index, ()) if x.score is None}
        boxes = {x: own for x, own in found.items() if x in objects.keys() - marked}
        return Masks(self.source.size, objects, new, classes, boxes)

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
            for propagator, batch in self._batches(self._outdated(plan, index, direction)):
                propagator.track(plan, batch, index)

        self._planning(index, work)

    def _search(self, index: int) -> None:
        frame = self._frames.get(index, FORWARD, self.plan_of().frames)
        masks = self._planning(index, lambda plan: self._preview(plan, frame))
        if not searching.search(self, frame, masks):
            raise PromptsChanged
        if not self._outdated(self.plan_of(), index, FORWARD):  # the search was all its work
            self.propagator.on_frame(frame, True)

    def track(self, index: int, direction: int | None = None) -> None:
        """Track the masks that a frame lacks, in one direction or in both, and those on the way."""
        if self.search and direction != BACKWARD:
            unsearched = range(self._unsearched(self.plan_of()).start, index + 1)
            for each in unsearched[-1:] if self.source.is_live else unsearched:
                self._track(each, BACKWARD)
                self._search(each)
                self._track(each, FORWARD)
        for each in (direction,) if direction else (BACKWARD, FORWARD):
            self._track(index, each)

    def track_outdated(self, direction: int) -> None:
        """Track all that is out of date in one direction, and the refills that come of it."""
        with suppress(PastTheEnd):
            while missing := self.missing(self.plan_of(), direction):
                first, last = missing[0]
                # A backward pass reaches its lowest frame through all the others.
                for index in range(first, last + 1) if direction == FORWARD else (first,):
                    self.track(index, direction)
        for own in self.plan_of().refills:
            if own.direction != direction and not self._is_stored(own, own.last):
                self.refiller.track(self.plan_of(), [own], own.last)

    def _awaited(self, plan: Plan, index: int) -> tuple[int, int] | None:
        """The next frame and direction to track, if a refill may yet come back to this frame."""
        if plan.prompts.forward_only:
            return None
        search, left = self.search, self._unsearched(plan)
        if search and left and index >= searching.reach(search, self.history.search, left.start):
            return left.start, FORWARD
        for own in (x for x in plan.passes_on(index) if not x.is_refill):
            for x in own.at(index).ids:
                last = own.last_unrecognised(self.store.unrecognised, x, index, own.direction)
                if last is not None and own.is_marked_after(last, x):
                    after = last + own.direction
                    if after in own.frames and not self._is_stored(own, after):
                        return after, own.direction
        return None

    def settle(self, index: int) -> int:
        """Track a frame, and on until its masks are final. Returns the last frame tracked."""
        self.track(index)
        furthest = index
        while awaited := self._awaited(self.plan_of(), index):
            with suppress(PastTheEnd):  # the next plan knows the clip's length
                self.track(*awaited)
                furthest = awaited[0]
        if furthest != index:
            self.track(index)
        return furthest

    def walk(
        self, indices: range, skips: Callable[[Plan, int], bool] = lambda plan, index: False
    ) -> Iterator[tuple[Plan, Frame]]:
        """The frames at these positions, each once the store has its final masks.

        It ends with the clip, and raises `PromptsChanged` after an edit.
        """
        revision, index, direction = self.history.revision, indices.start, indices.step
        passed = range(0)  # frames that tracking has left behind
        while index in indices:
            try:
                if self.source.is_live:
                    index = self._frames.get(index, direction, self.plan_of().frames).index
                    self.propagator.skip_to(index)
                passed = range(index, self.settle(index), direction) or passed
                plan, reader = self.plan_of(), self._behind if index in passed else self._frames
                frame = None if skips(plan, index) else reader.get(index, direction, plan.frames)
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
        if plan.first_start is None and marked and not self.search:
            first = min(marked.values())
            raise InputError(f"the video ends before frame {first}, the first marked")

    def _preview(self, plan: Plan, frame: Frame, is_quick: bool = False) -> Masks:
        index, previews = frame.index, dict[tuple[int, str], Mapping[int, ObjectMask]]()
        for direction in (BACKWARD, FORWARD):
            passes = self._outdated(plan, index, direction)
            passes = [x for x in passes if not is_quick or self.is_next(x, index)]
            keys = {x: (index, x.at(index).hash) for x in passes}
            previews |= {x: self._previews[x] for x in keys.values() if x in self._previews}
            for propagator, batch in self._batches([x for x in passes if keys[x] not in previews]):
                found = propagator.preview(plan, batch, frame).objects
                previews |= {keys[own]: {x: found[x] for x in own.at(index).ids} for own in batch}
        self._previews = previews
        counting = plan.hashes(index).items()  # a refill's mask hides another
        more = {
            x: previews[index, hashed][x] for x, hashed in counting if (index, hashed) in previews
        }
        return self.masks(plan, index, more)

    def preview(
        self, frame: Frame, prompts: PromptSet | None = None, *, is_quick: bool = False
    ) -> Masks:
        """A frame's masks, with the clip's prompts or with others.

        The outdated frames on the way are tracked first. If it `is_quick`, objects that have such
        frames are left out.
        """
        if self.search and prompts is None:
            self.track(frame.index)
        return self._planning(frame.index, lambda x: self._preview(x, frame, is_quick), prompts)
