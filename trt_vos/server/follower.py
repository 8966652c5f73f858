"""Tracks the objects of one stream."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from trt_vos.errors import InputError
from trt_vos.runtime.engine import Engine
from trt_vos.runtime.inference.core import Core
from trt_vos.runtime.masks.frame_masks import Masks
from trt_vos.runtime.masks.packed import PackedMask
from trt_vos.runtime.prompts.prompt import Annotation, Annotations, checked, in_order
from trt_vos.runtime.prompts.prompt_file import PromptEntry
from trt_vos.runtime.prompts.shapes import filled


def _drawn(entry: PromptEntry, size: tuple[int, int]) -> PackedMask:
    mask = filled(entry.polygons, size) if entry.polygons else np.zeros(size, bool)
    if entry.rle:
        if entry.rle.size != size:
            raise InputError(f"object {entry.id}: the mask's size must be the frame's {list(size)}")
        mask |= entry.rle.mask()
    if not mask.any():
        raise InputError(f"object {entry.id}: the mask holds no pixel of the frame")
    return PackedMask.of(mask)


def _marks(entries: Sequence[PromptEntry], size: tuple[int, int]) -> Annotations:
    marks: dict[int, Annotation] = {}
    for entry in entries:
        assert entry.id is not None  # only an entry with a mask file may have none
        mark = marks.get(entry.id, Annotation(entry.id))
        if entry.polygons or entry.rle:
            mark = mark.followed_by(Annotation(entry.id, mask=_drawn(entry, size)))
        if prompt := entry.prompt:
            mark = mark.followed_by(checked(prompt, size))
        if entry.remove:
            mark = Annotation(entry.id, removes=True)
        marks[entry.id] = replace(mark, corrects=entry.correction)
    return in_order(marks.values())


class Follower:
    """For one thread at a time. The first frame that it takes fixes their size."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._core: Core | None = None

    def close(self) -> None:
        core, self._core = self._core, None
        if core:
            core.close()

    def step(self, rgb: np.ndarray, entries: Sequence[PromptEntry]) -> Masks:
        """After an `InputError`, the frame counts as not sent."""
        size = rgb.shape[:2]
        marks = _marks(entries, size)
        self._core = core = self._core or Core(self._engine, size)
        if size != core.size:
            raise InputError(
                f"this stream's frames are {core.size[1]}x{core.size[0]}, not {size[1]}x{size[0]}"
            )
        for mark in marks:
            if not mark.starts and mark.id not in core.ids:
                raise InputError(f"object {mark.id} is not tracked; give a box, a point or a mask")
        for mark in marks:
            if mark.removes and mark.id in core.ids:
                core.remove(mark.id)
        core.predict(rgb)
        return core.commit(marks)
