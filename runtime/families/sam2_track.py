"""What SAM 2 remembers of one object: a bank of frames, a bank of pointers, and where it was."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from trt_vos.errors import Damaged
from trt_vos.runtime.backends.contract import Buffer
from trt_vos.runtime.families.contract import Parts, Prediction
from trt_vos.runtime.inference.bank import Bank, Entry
from trt_vos.runtime.inference.crops import LastBox, Observation
from trt_vos.runtime.inference.grid import Grid, Rect, grid_of
from trt_vos.runtime.inference.sam2_stages import Sam2Stages
from trt_vos.runtime.inference.state import ObjectMemory
from trt_vos.runtime.inference.workspace import dtype_on


class Remembered(NamedTuple):
    """One frame in the bank."""

    keys: Buffer  # [tokens, 64]
    rect: Rect  # the tokens of its grid that these are
    grid: Grid
    age: int  # 0 if it was prompted, or else 1 for the newest, 2, ...


def _latest(bank: Bank) -> int | None:
    """The slot of the newest frame that was not prompted."""
    return next(reversed(bank.oldest_first(False)), None)


class Track:
    def __init__(self, parts: Parts, stages: Sam2Stages) -> None:
        network, memory, device = parts.network, parts.memory, parts.device
        self._gap, self._frame_size = memory.gap, parts.frame.size
        self._has_crops, self._grids = (
            bool(network.crops),
            list(map(grid_of, stages.tracking_sizes)),
        )
        outputs = network.stages["reference"].outputs
        dtype = dtype_on(parts.workspace.backend, outputs["memory"])
        slot = stages.max_tokens, int(outputs["memory"].shape[-1])
        width = int(outputs["pointer"].shape[-1])
        prompted = memory.prompted_frames
        self._keeps_several_prompts = prompted > 1
        frames = {"memory": device.allocate((memory.frames, *slot), dtype)}
        self.frames = Bank(device, frames, prompted, memory.recent_frames)
        pointers = {"pointer": device.allocate((stages.pointers, width), dtype)}
        self.pointers = Bank(device, pointers, prompted, stages.pointers - prompted)
        self.last_box: LastBox | None = None  # None on whole frames
        # Of the latest look, which joins the banks only when its frame is committed:
        self.logits = device.allocate((16 * stages.max_tokens,), np.dtype(np.float32))
        self.pointer, self.memory = device.allocate((1, width), dtype), device.allocate(slot, dtype)
        self.prediction = Prediction(self.logits, [0], Rect.whole(self._frame_size))
        self.pending: Callable[[], Observation] | None = None  # to be called after the next wait
        self.seen: Observation | None = None

    def pointer_ages(self, frame: int) -> np.ndarray:
        ages = np.array([frame - entry.frame for entry in self.pointers.entries], int)
        if self._has_crops:  # frames on which the object was lost are not counted
            recent = self.pointers.oldest_first(False)
            ages[recent] = range(len(recent), 0, -1)
        return ages

    def remembered(self) -> list[Remembered]:
        bank, recent = self.frames.buffers["memory"], self.frames.oldest_first(False)
        found = []
        for slot, entry in enumerate(self.frames.entries):
            rect = Rect(*entry.covers or Rect.whole(self._grids[0]))
            keys = bank.rows(slot).viewed((rect.area, bank.shape[2]))
            age = len(recent) - recent.index(slot) if slot in recent else 0
            found.append(
                Remembered(keys, rect, rect.shape if self._has_crops else self._grids[0], age)
            )
        return found

    def fitting(self, room: int) -> list[Remembered]:
        """The frames that fit in so many keys. All do, unless the object's crop has shrunk."""
        frames, prompted = self.remembered(), self.frames.oldest_first(True)
        recent = self.frames.oldest_first(False)[::-1]
        if self.last_box and self.last_box.lost and self.last_box.is_glimpse:
            recent = recent[1:]  # a sliver helps to follow the object, but not to recognise it
        kept = []
        for slot in [*prompted[:1], *recent[:1], *prompted[:0:-1], *recent[1:]]:
            if frames[slot].rect.area <= room:
                room -= frames[slot].rect.area
                kept.append(slot)
        return [frames[slot] for slot in sorted(kept)]

    def _store(
        self, entry: Entry, memory: Buffer, size: tuple[int, int], slot: int | None = None
    ) -> None:
        grid = grid_of(size)
        entry.covers = list(Rect.whole(grid)) if self._has_crops else []
        keys = memory.viewed((math.prod(grid), memory.shape[-1]))
        self.frames.store(entry, {"memory": keys}, slot)

    def settle(self, seen: Observation) -> None:
        """Make the frame's last look the object's prediction."""
        self.seen, last, prediction = seen, self.last_box, self.prediction
        prediction.confidence = np.array([seen.confidence])
        prediction.object_score = seen.object_score
        prediction.is_empty, prediction.bounds = seen.box is None, seen.bounds
        prediction.is_return = bool(last and seen.box and last.is_return(seen.box))
        prediction.is_glimpse = bool(last and last.followed_by(seen).is_glimpse)

    def miss(self) -> None:
        """Count a frame on which the object does not show, and remember nothing of it."""
        self.last_box = self.last_box and self.last_box.missed()

    def next_box(self) -> LastBox | None:
        """What `last_box` becomes if the latest look is believed."""
        return self.last_box.followed_by(self.seen) if self.last_box and self.seen else None

    def store(self, frame: int, shows: bool, *, is_new_shot: bool) -> None:
        """Remember the latest look, in which the object `shows` or not."""
        assert self.seen is not None
        was_glimpse = self.last_box is not None and self.last_box.is_glimpse
        if self.last_box:
            # The memory keeps the last frames on which the object showed, to recognise it by.
            if not (shows and self.seen.box):
                self.miss()
                return
            before = LastBox.first(self.seen.box) if is_new_shot else self.last_box
            self.last_box = before.followed_by(self.seen)
        # The previous frame is always in memory, but stays there only if it falls on the gap and
        # shows most of the object. A memory of slivers would match strangers, and miss the object.
        latest = _latest(self.frames)
        is_off_gap = latest is not None and self.frames.entries[latest].frame % self._gap
        passing = latest if was_glimpse or is_off_gap else None
        self._store(Entry(frame, False), self.memory, self.seen.crop.size, passing)
        passing = _latest(self.pointers) if was_glimpse else None
        self.pointers.store(Entry(frame, False), {"pointer": self.pointer}, passing)

    def _forget_recent(self) -> None:
        """Drop the recent frames, because they hold the mistake that is being corrected."""
        self.frames.forget_recent()
        self.pointers.forget_recent()

    def store_prompted(
        self, frame: int, memory: Buffer, pointer: Buffer, size: tuple[int, int], box: Rect
    ) -> None:
        self._forget_recent()
        self._store(Entry(frame, True), memory, size)
        self.pointers.store(Entry(frame, True), {"pointer": pointer})
        self.last_box = LastBox.first(box) if self._has_crops else None

    def store_absent(self, frame: int, memory: Buffer, size: tuple[int, int]) -> None:
        self._forget_recent()
        # It must not take the place of the only frame that shows the object.
        self._store(Entry(frame, self._keeps_several_prompts), memory, size)
        self.miss()

    def clear(self) -> None:
        self.frames.clear()
        self.pointers.clear()
        self.last_box = self.seen = self.pending = None

    def describe(self, object_id: int) -> ObjectMemory:
        return ObjectMemory(
            object_id, self.frames.describe(), self.pointers.describe(), self.last_box
        )

    def restore(self, state: ObjectMemory, frames: int) -> None:
        self.frames.restore(state.frames, frames)
        self.pointers.restore(state.pointers, frames)
        self.last_box = state.last_seen if self._has_crops else None
        rects = [entry.covers for entry in self.frames.entries]
        if self._has_crops:
            is_sound = all(x in [[0, 0, *grid] for grid in self._grids] for x in rects)
            is_sound &= self.last_box is not None and self.last_box.fits(self._frame_size)
        else:
            is_sound = all(len(x) == 4 and Rect(*x).is_within(self._grids[0]) for x in rects if x)
        if not is_sound:
            raise Damaged("an object's crops are wrong")

    def tensors(self) -> dict[str, Buffer]:
        if not any(entry.covers for entry in self.frames.entries):
            return self.frames.filled() | self.pointers.filled()
        frames = {f"memory.{n}": x.keys for n, x in enumerate(self.remembered())}
        return frames | self.pointers.filled()
