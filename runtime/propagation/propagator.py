"""Runs passes on a `Core`, from the nearest state that it has, and stores their masks.

Passes that are due on the same frame share its decoding and a batch. That changes no mask, and
neither does the frame from which a pass started again.
"""

import logging
import time
from collections.abc import Callable, Iterable, Iterator, Sequence

from trt_vos.errors import InputError, explaining_damage, naming_frame
from trt_vos.runtime.inference.core import Core, blank_state, check_fits
from trt_vos.runtime.inference.pixels import Pixels
from trt_vos.runtime.inference.state import read_state
from trt_vos.runtime.masks.frame_masks import Masks
from trt_vos.runtime.masks.labels import MAX_OBJECTS
from trt_vos.runtime.media.sources.contract import Frame, Source
from trt_vos.runtime.prompts.prompt import in_order
from trt_vos.runtime.propagation.frame_reader import FrameReader
from trt_vos.runtime.propagation.mask_store import MaskStore, StoredMask
from trt_vos.runtime.propagation.plan import FORWARD, NO_END, Pass, Plan
from trt_vos.runtime.propagation.snapshots import Snapshots

_log = logging.getLogger(__name__)
UNCERTAIN_BELOW = 0.7
JUMP = 1.3  # the ratio of an area to that on the frame tracked before, or its inverse
_MIN_SPACING, _MAX_SPACING = 10, 100  # frames between snapshots
# Snapshots are also due after this much tracking, since a correction tracks it again. That time
# grows where saving would take more than a twentieth of it.
_SAVE_SECONDS, _SAVE_SHARE = 1.0, 0.05


def picture_key(frame: Frame) -> tuple[int, int]:
    return frame.index, frame.pixels.checksum


class Propagator:
    def __init__(
        self, core: Core, source: Source, store: MaskStore, snapshots: Snapshots | None
    ) -> None:
        self.core, self._source, self._store, self._snapshots = core, source, store, snapshots
        self.frames = FrameReader(source)
        # Called for each frame that is tracked, with whether it gave a mask that was not stored.
        self.on_frame: Callable[[Frame, bool], None] = lambda frame, is_new: None
        self.on_save: Callable[[], None] = lambda: None
        # The passes whose memory the core holds, by their hash on the frame that they have reached.
        self._held: dict[str, Pass] = {}
        self._reached = -1
        self._dropped_since: int | None = None
        self._areas: dict[int, int] = {}  # of the held objects, on that frame
        self._unsaved: set[str] = set()
        self._unsaved_frames, self._unsaved_seconds, self._save_seconds = 0, 0.0, _SAVE_SECONDS
        self._is_on_gpu = not core.pipeline.device.is_host
        self._keyed_frame: int | None = None  # the last one, if its prediction may be cached

    def batches(self, passes: Sequence[Pass]) -> Iterator[Sequence[Pass]]:
        """The passes of one direction, in groups that the core can hold at one time."""
        size = 1 if self.core.is_joint else MAX_OBJECTS
        return (passes[n : n + size] for n in range(0, len(passes), size))

    def _is_held(self, own: Pass, index: int) -> bool:
        """Whether the core has a pass's memory, from a frame on its way to this one."""
        return own.is_on_the_way(self._reached, index) and own.at(self._reached).hash in self._held

    def _next_frame(self, own: Pass, index: int) -> int:
        """The first frame that a pass must track on its way to this one."""
        known = [own.start - own.direction, *[self._reached] * self._is_held(own, index)]
        if self._snapshots and (snapshot := self._snapshots.nearest(own, index)):
            known.append(snapshot.index)
        return max(known, key=lambda x: x * own.direction) + own.direction

    def save(self, plan: Plan, hashes: Iterable[str] | None = None) -> None:
        """Keep snapshots of the passes that the core holds, or of those with these hashes."""
        snapshots = self._snapshots
        for hashed in self._unsaved & {*(self._held if hashes is None else hashes)}:
            own = self._held[hashed]
            if snapshots and not snapshots.is_read_only:
                state = self.core.snapshot(own.only)
                state.header.notes = {str(x): self._areas[x] for x in own.at(self._reached).ids}
                snapshots.save(plan, own, self._reached, state)
            self._unsaved.remove(hashed)

    def _save_if_due(self, plan: Plan) -> None:
        if self._snapshots is None:
            return
        spacing = max(self._source.count or 0, self._reached) // max(1, self._snapshots.max_files)
        spacing = _MAX_SPACING if self._is_on_gpu else spacing  # it tracks them again in no time
        is_far = self._unsaved_frames >= min(max(spacing, _MIN_SPACING), _MAX_SPACING)
        if is_far or self._unsaved_seconds > self._save_seconds:
            began = time.monotonic()
            self.save(plan)
            self.on_save()
            self._save_seconds = max(_SAVE_SECONDS, (time.monotonic() - began) / _SAVE_SHARE)
            self._unsaved_frames, self._unsaved_seconds = 0, 0.0

    def _restore(self, own: Pass, index: int) -> bool:
        """Add a pass to the core from its snapshot just before a frame, if that is sound."""
        snapshot = self._snapshots.nearest(own, index) if self._snapshots else None
        if not (self._snapshots and snapshot) or snapshot.index != index - own.direction:
            return False
        held, self._held = self._held, {}
        try:
            with explaining_damage(snapshot.path, "it is dropped"):
                state = read_state(snapshot.path)
                check_fits(self.core.engine, state.header, snapshot.path)
                self.core.restore(state, own.only)
        except InputError as error:
            _log.warning("%s, so tracking restarts from an earlier frame", error)
            self._snapshots.discard(snapshot)
            return False
        self._areas |= {int(x): area for x, area in state.header.notes.items()}
        self._held = held | {snapshot.hash: own}
        return True

    def _hold(self, plan: Plan, passes: Sequence[Pass], index: int) -> bool:
        """Make the core hold just these passes, up to the frame before. False if one is lost."""
        direction = passes[0].direction
        before = index - direction
        wanted = {x.at(before).hash: x for x in passes if x.start != index}
        kept = wanted.keys() & self._held.keys() if self._reached == before else set()
        self.save(plan, self._held.keys() - kept)
        held, self._held = self._held, {}
        if kept:
            for x in (x for hashed in held.keys() - kept for x in held[hashed].at(before).ids):
                self.core.remove(x)
        else:
            # The families count frames. The count must not depend on which other objects there are.
            steps = index if direction == FORWARD else NO_END - index
            self.core.restore(blank_state(self.core.engine, steps))
            self._unsaved, self._areas, self._unsaved_frames = set(), {}, 0
        self._held, self._reached = {x: wanted[x] for x in kept}, before
        return all(self._restore(wanted[x], index) for x in wanted.keys() - kept)

    def _following(self, plan: Plan, passes: Sequence[Pass], index: int) -> Pixels | None:
        """The frame after this one, if a GPU can begin it early for the same passes."""
        direction = passes[0].direction
        index += direction
        if (
            not self._is_on_gpu
            or self._source.is_live
            or any(index not in x.frames for x in passes)
        ):
            return None
        frame = self.frames.peek(index, direction, plan.frames)
        return frame.pixels if frame else None

    def _predicted(
        self, passes: Sequence[Pass], frame: Frame, is_previewed: bool, after: Pixels | None = None
    ) -> Masks:
        """The held passes' masks on the next frame, with its annotations."""
        annotations = in_order(x for own in passes for x in own.annotations_on(frame.index))
        is_keyed = annotations or is_previewed or self._keyed_frame == frame.index
        key, self._keyed_frame = (picture_key(frame), frame.index) if is_keyed else (None, None)
        for x in annotations:
            if x.removes and x.id in self.core.ids:
                self._held = {}  # the memory is now that of no frame
                self.core.remove(x.id)
        self.core.predict(frame.pixels, key, None if annotations else after)
        with naming_frame(frame.name):
            return self.core.preview(annotations)

    def _step(self, plan: Plan, passes: Sequence[Pass], index: int, counts: bool = True) -> None:
        frame = self.frames.get(index, passes[0].direction, plan.frames)
        after, began = self._following(plan, passes, index), time.monotonic()
        with self.core.pipeline.turn():
            masks = self._predicted(passes, frame, is_previewed=False, after=after)
            self._held = {}
            self.core.commit(masks)
            if after:  # the device tracks it while this frame is stored and written
                self.core.begin(after)
        stored = {}
        for stretch in (own.at(index) for own in passes if index in own.frames):
            for x in stretch.ids:
                own = masks.objects[x]
                smaller, larger = sorted((own.packed.area, self._areas.get(x, own.packed.area)))
                jumps = larger > JUMP * smaller and not own.is_prompted
                is_uncertain = own.confidence < UNCERTAIN_BELOW and not own.is_prompted
                stored[x] = StoredMask(stretch.hash, own, is_uncertain, jumps)
        is_new = self._store.put(index, stored, self._dropped_since)
        self._held, self._reached = {x.at(index).hash: x for x in passes}, index
        self._areas = {x: own.packed.area for x, own in masks.objects.items()}
        self._unsaved, self._dropped_since = set(self._held), None
        self._unsaved_frames += 1
        self._unsaved_seconds += time.monotonic() - began
        self.on_frame(frame, is_new and counts)
        self._save_if_due(plan)

    def _approach(self, plan: Plan, passes: Sequence[Pass], index: int) -> None:
        """Track until the core holds these passes on the frame before this one."""
        while True:
            nexts = [self._next_frame(own, index) for own in passes]
            first = min(nexts, key=lambda x: x * passes[0].direction)
            due = [own for own, frame in zip(passes, nexts, strict=True) if frame == first]
            if self._hold(plan, due, first):
                if first == index:
                    return
                self._step(plan, due, first)

    def track(self, plan: Plan, passes: Sequence[Pass], index: int, counts: bool = True) -> None:
        """Track one of the `batches` through a frame, which `counts` as progress or not."""
        self._approach(plan, passes, index)
        self._step(plan, passes, index, counts)

    def preview(self, plan: Plan, passes: Sequence[Pass], frame: Frame) -> Masks:
        """A batch's masks on a frame, which are neither stored nor remembered.

        A second preview of the frame tracks nothing again.
        """
        self._approach(plan, passes, frame.index)
        return self._predicted(passes, frame, is_previewed=True)

    def skip_to(self, index: int) -> None:
        """Go on at this frame of a live source, which has dropped those since the last."""
        if self._held and self._reached < index - 1:
            self._dropped_since, self._reached = self._reached + 1, index - 1
