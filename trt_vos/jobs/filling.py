"""Tracks the frames that a result lacks, and writes the files that go through all frames."""

import logging
from collections.abc import Callable, Iterator
from contextlib import closing

from trt_vos.jobs.choosing import announce
from trt_vos.jobs.inputs import Inputs
from trt_vos.jobs.ledger import Ledger
from trt_vos.ownership import OwnedFiles
from trt_vos.results.writer import Outputs
from trt_vos.runtime.masks.frame_masks import Masks
from trt_vos.runtime.masks.packed import PackedMask
from trt_vos.runtime.media.sources.contract import Frame
from trt_vos.runtime.media.writers.layout import Layout
from trt_vos.runtime.media.writers.samples import Identity
from trt_vos.runtime.propagation.plan import Route
from trt_vos.runtime.propagation.propagator import Walker
from trt_vos.runtime.propagation.ranges import joined
from trt_vos.runtime.propagation.shots import Doubts

_log = logging.getLogger(__name__)


def missing_files(
    files: OwnedFiles, layout: Layout, inputs: Inputs, frames: range
) -> Iterator[tuple[int, int | None]]:
    """The frame of each file that is gone or empty, and its object; None stands for the mask."""
    for folder, object_id in layout.folders.items():
        for index in frames:
            path = files.folder / folder / f"{inputs.source.name_of(index)}.png"
            if not path.is_file() or not path.stat().st_size:
                yield index, object_id


class _Stopped(Exception):
    pass


class Filling:
    """`go_on` is asked after each frame."""

    def __init__(
        self,
        inputs: Inputs,
        route: Route,
        ledger: Ledger,
        files: OwnedFiles,
        layout: Layout,
        go_on: Callable[[], bool],
    ) -> None:
        self._inputs, self._source, self._schedule = inputs, inputs.source, inputs.schedule
        self._route, self.ledger, self._go_on = route, ledger, go_on
        self.outputs = Outputs(files, layout, inputs.gpu)
        self.doubts = Doubts(lambda index: [x.id for x in route.marks_on(index)])
        self.tracked = 0  # frames, in this process
        self.lost: set[int] = set()  # frames that were done, but lack a file
        self._blanks: set[tuple[int, int]] = set()  # a frame, and an object that begins after it
        for index, object_id in missing_files(files, layout, inputs, ledger.done):
            if object_id is not None and self._begins_after(object_id, index):
                self._blanks.add((index, object_id))
            else:
                self.lost.add(index)
        self._next_in_sequence = self._schedule.start
        self._categories: dict[str, int] = {}

    def class_of(self, object_id: int) -> str | None:
        detected = self.ledger.detected.get(object_id)
        return self._schedule.classes.get(object_id, detected[1] if detected else None)

    def _identity(self, object_id: int) -> Identity:
        """For coco.json, where a category has the id of its first object."""
        name = self._schedule.names.get(object_id)
        class_name = self.class_of(object_id) or name or f"object {object_id}"
        return Identity(
            object_id, self._categories.setdefault(class_name, object_id), class_name, name
        )

    def _begins_after(self, object_id: int, index: int) -> bool:
        first = self._schedule.first_marks[object_id][0]
        return index < first and first != self._route.origin

    def _check_stop(self) -> None:
        if not self._go_on():
            raise _Stopped

    def _announce_clicked(self, frame: Frame, masks: Masks) -> None:
        """The objects whose masks could not be known at the start."""
        schedule = self._schedule
        for x in () if frame.index == schedule.tried_frame else masks.marked:
            if schedule.first_marks.get(x) == (frame.index, None):
                announce(self._inputs, x, PackedMask.of(masks.mask(x)))

    def keep(self, frame: Frame, masks: Masks) -> None:
        """Write a frame that was tracked, unless it is there already."""
        self.tracked += 1
        is_new = frame.index not in self.ledger.done
        if is_new or frame.index in self.lost:
            self.outputs.write_frame(frame, masks)
            self.lost.discard(frame.index)
        if is_new:
            for x in sorted(masks.classes.keys() - self.ledger.detected.keys()):
                _log.info("object %d, %s, from frame %s", x, masks.classes[x], frame.name)
            self.ledger.record(frame.index, masks)
            self._announce_clicked(frame, masks)
        if is_new and masks.warnings:
            self.ledger.warnings[frame.index] = [f"frame {frame.name}: {x}" for x in masks.warnings]
            for warning in self.ledger.warnings[frame.index]:
                _log.warning("%s", warning)

    def _backward(self, walker: Walker) -> None:
        start, done = self._schedule.start, self.ledger.done
        needed = [(x, x) for x in self.lost if x < self._route.origin]
        needed += [(start, done.start - 1)] if start < done.start else []
        for last, first in reversed(joined(needed)):
            with closing(walker.walk(self._route, first, last)) as tracked:
                for frame, masks in tracked:
                    self.keep(frame, masks)
                    self._check_stop()
        self.outputs.flush_frames()

    def _replay(self, stop: int) -> None:
        """Add frames that are done to the sequence, from their files."""
        if self._next_in_sequence < stop:
            with closing(self._source.frames(self._next_in_sequence, stop - 1)) as frames:
                for frame in frames:
                    self.outputs.append(frame, None)
                    self._check_stop()
            self._next_in_sequence = stop

    def _forward(self, walker: Walker) -> None:
        ledger, end = self.ledger, self._schedule.end
        self.outputs.begin_sequence(self._source, self._identity, self.doubts.see)
        needed: list[tuple[int, int | None]] = [*joined((x, x) for x in self.lost)]
        if ledger.done.stop != ledger.length and (end is None or ledger.done.stop <= end):
            needed.append((ledger.done.stop, end))
        for first, last in needed:
            self._replay(first)
            with closing(walker.walk(self._route, first, last)) as tracked:
                for frame, masks in tracked:
                    self.keep(frame, masks)
                    if frame.index >= self._next_in_sequence:
                        self.outputs.append(frame, masks.labels)
                        self._next_in_sequence = frame.index + 1
                    self._check_stop()
        self._replay(ledger.done.stop)
        if ledger.done and (end is None or ledger.done.stop <= end):
            ledger.length = ledger.done.stop

    def run(self, walker: Walker) -> bool:
        """Returns False if it was stopped."""
        with self.outputs:
            for index, object_id in sorted(self._blanks):
                self.outputs.write_blank(self._source.name_of(index), object_id, self._source.size)
            try:
                self._backward(walker)
                if self.ledger.done.start == self._schedule.start:  # else the clip is too short
                    self._forward(walker)
            except _Stopped:
                walker.save(self._route)
                return False
        return True
