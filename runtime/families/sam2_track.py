"""What SAM 2 remembers of one object: a bank of frames, a bank of pointers, and where it was."""

import numpy as np

from trt_vos.engines.manifest import Memory
from trt_vos.errors import Damaged
from trt_vos.runtime.backends.contract import Buffer, Device
from trt_vos.runtime.bank import Bank, Entry
from trt_vos.runtime.families.contract import Prediction
from trt_vos.runtime.focus import Sighting
from trt_vos.runtime.grid import Grid, Rect
from trt_vos.runtime.state import ObjectMemory

ABSENT = -1024.0  # the model's logit for an object that does not show


class Track:
    def __init__(
        self, device: Device, memory: Memory, grid: Grid, buffers: dict[str, Buffer]
    ) -> None:
        """`buffers` has the banks' `frames` and `pointers`, and the last `logits` and `pointer`."""
        self.buffers, self._gap, self._grid = buffers, memory.gap, grid
        prompted = memory.prompted_frames
        self._keeps_several_prompts = prompted > 1
        self.frames = Bank(device, {"memory": buffers["frames"]}, prompted, memory.recent_frames)
        span = buffers["pointers"].shape[0] - prompted
        self.pointers = Bank(device, {"pointer": buffers["pointers"]}, prompted, span)
        self.sighting: Sighting | None = None
        self.prediction = Prediction(buffers["logits"], [0])

    def frame_ages(self) -> np.ndarray:
        """For each frame in the bank, 0 if it was prompted, or else 1 for the newest, 2, ..."""
        ages, recent = np.zeros(len(self.frames), int), self.frames.oldest_first(False)
        ages[recent] = range(len(recent), 0, -1)
        return ages

    def pointer_ages(self, frame: int) -> np.ndarray:
        return np.array([frame - entry.frame for entry in self.pointers.entries], int)

    def rects(self) -> list[Rect]:
        """The tokens that the bank keeps of each frame."""
        whole = Rect.whole(self._grid)
        return [Rect(*entry.covers or whole) for entry in self.frames.entries]

    def last_rect(self) -> Rect:
        entries = self.frames.entries
        return self.rects()[max(range(len(entries)), key=lambda n: entries[n].frame)]

    def memories(self) -> list[Buffer]:
        """The filled part [tokens, 64] of each slot."""
        bank = self.buffers["frames"]
        return [bank.rows(n).viewed((x.area, bank.shape[2])) for n, x in enumerate(self.rects())]

    def _entry(self, frame: int, prompted: bool, rect: Rect | None) -> Entry:
        return Entry(frame, prompted, list(rect) if rect and rect.shape != self._grid else [])

    def store(self, frame: int, memory: Buffer, rect: Rect | None = None) -> None:
        # The previous frame is always in memory, but stays there only if it falls on the gap.
        latest = self.frames.oldest_first(False)[-1:]
        passing = next((n for n in latest if self.frames.entries[n].frame % self._gap), None)
        self.frames.store(self._entry(frame, False, rect), {"memory": memory}, passing)
        self.pointers.store(Entry(frame, False), self.buffers)

    def _forget_recent(self) -> None:
        """They show what the user is correcting."""
        self.frames.forget_recent()
        self.pointers.forget_recent()

    def store_prompted(
        self, frame: int, memory: Buffer, pointer: Buffer, rect: Rect | None = None
    ) -> None:
        self._forget_recent()
        self.frames.store(self._entry(frame, True, rect), {"memory": memory})
        self.pointers.store(Entry(frame, True), {"pointer": pointer})

    def store_absent(self, frame: int, memory: Buffer) -> None:
        self._forget_recent()
        # It must not take the place of the only frame that shows the object.
        self.frames.store(Entry(frame, self._keeps_several_prompts), {"memory": memory})
        self.sighting = None

    def clear(self) -> None:
        self.frames.clear()
        self.pointers.clear()
        self.sighting = None

    def describe(self, object_id: int) -> ObjectMemory:
        return ObjectMemory(
            object_id, self.frames.describe(), self.pointers.describe(), self.sighting
        )

    def restore(self, state: ObjectMemory, frames: int) -> None:
        self.frames.restore(state.frames, frames)
        self.pointers.restore(state.pointers, frames)
        self.sighting = seen = state.sighting
        rects = [entry.covers for entry in self.frames.entries if entry.covers]
        rects += [list(seen.box), list(seen.earlier_box)] if seen else []
        if not all(len(x) == 4 and Rect(*x).is_within(self._grid) for x in rects):
            raise Damaged("an object's windows are wrong")

    def tensors(self) -> dict[str, Buffer]:
        if not any(entry.covers for entry in self.frames.entries):
            return self.frames.filled() | self.pointers.filled()
        return {f"memory.{n}": x for n, x in enumerate(self.memories())} | self.pointers.filled()
