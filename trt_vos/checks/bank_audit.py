"""Checks, with no reference, that the bank holds what the stages wrote for it."""

import zlib
from collections.abc import Collection, Iterator

import numpy as np

from trt_vos.checks.watching import Step, bank_slots
from trt_vos.engines.manifest import Memory
from trt_vos.runtime.families.sam2_looks import FRAME_AGES

_KEY_WIDTH = 64


def _signature(array: np.ndarray) -> int:
    return zlib.crc32(np.ascontiguousarray(array).data)


def _banks(step: Step) -> Iterator[tuple[str, np.ndarray]]:
    """The slots of each bank that a stage read. For SAM 2, every key counts as a slot."""
    if "spans" in step.inputs:
        for start, end in step.inputs["spans"]:
            keys, ages = (step.inputs[name][start:end] for name in ("memory", "key_ages"))
            yield "frames", keys[ages < FRAME_AGES]
            yield "pointers", keys[ages >= FRAME_AGES]
        return
    for name, slots in bank_slots(step).items():
        if slots.dtype.kind == "f" and slots.ndim > 1:  # flags and ages come from the host
            yield name, slots


def _contents(step: Step) -> Iterator[np.ndarray]:
    """All that a stage wrote which may become a slot."""
    for name, array in step.outputs.items():
        yield array
        if name in ("memory", "pointer") and array.size % _KEY_WIDTH == 0:
            yield from array.reshape(-1, _KEY_WIDTH)


class BankAudit:
    """Watches a run of `exercise`. `faults` gets each stage whose bank was wrong, and how."""

    def __init__(self, memory: Memory, prompted_frames: Collection[int]) -> None:
        self._keeps_recent, self._prompted = memory.recent_frames > 0, prompted_frames
        self._frame = -1
        self._written: dict[int, int] = {}  # the last frame on which a stage gave this content
        self._written_before: dict[int, int] = {}
        self._lacked_an_object: dict[int, bool] = {}  # whether any look on a frame found none
        self.faults: dict[str, str | None] = {}

    def _fault(self, step: Step) -> str | None:
        prompted = max(x for x in self._prompted if x < self._frame)
        # On crops, a frame on which an object is lost does not join its bank.
        is_due = self._keeps_recent and not self._lacked_an_object.get(self._frame - 1)
        due = self._frame - 1 if is_due else 0 if self._keeps_recent else prompted
        for name, slots in _banks(step):
            origins = [self._written_before.get(_signature(slot)) for slot in slots]
            if None in origins:
                return f"{name}, slot {origins.index(None)} of the bank, holds what no stage wrote"
            if max(filter(None, origins), default=0) < due:
                return f"{name}: the bank lacks the newest memory, after {self._frame} frames"
        return None

    def __call__(self, step: Step) -> None:
        if step.frame != self._frame:
            self._frame = step.frame
            self._written_before = dict(self._written)
        if step.stage.bank_dims and not self.faults.get(step.stage.name):
            self.faults[step.stage.name] = self._fault(step)
        if "row_areas" in step.outputs and not step.outputs["row_areas"].any((1, 2)).all():
            self._lacked_an_object[self._frame] = True
        self._written |= dict.fromkeys(map(_signature, _contents(step)), self._frame)
