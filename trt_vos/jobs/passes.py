"""The passes over a clip: backward from the first prompt if need be, then forward."""

import logging
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import closing
from itertools import islice
from pathlib import Path

import numpy as np

from trt_vos.errors import InputError
from trt_vos.jobs.ledger import Ledger
from trt_vos.jobs.request import Request
from trt_vos.jobs.result_folder import STATE
from trt_vos.jobs.schedule import Schedule
from trt_vos.runtime.engine import Engine
from trt_vos.runtime.media.outputs import Outputs
from trt_vos.runtime.media.source import Frame, Source
from trt_vos.runtime.media.threads import read_ahead
from trt_vos.runtime.tracker import Tracker, soft_evidence, stage_seconds

_log = logging.getLogger(__name__)
_SAVE_FRAMES, _SAVE_SECONDS = 100, 60.0


class Passes:
    """`go_on` is asked after each frame."""

    def __init__(
        self,
        engine: Engine,
        request: Request,
        source: Source,
        schedule: Schedule,
        folder: Path,
        go_on: Callable[[Ledger, Tracker], bool],
    ) -> None:
        self._request, self._source, self._schedule = request, source, schedule
        self._go_on, self._state = go_on, folder / STATE
        self._engine = engine
        ids = sorted(schedule.first_marks)
        self._outputs = Outputs(folder, request.products, ids)
        self._goes_back = schedule.anchor > schedule.start and not request.forward_only
        first = schedule.anchor if self._goes_back else schedule.start
        self.ledger = Ledger(first, first, {str(x): [] for x in ids}, {str(x): [] for x in ids})
        self.tracked = 0  # frames, in this process
        self.seconds: Counter[str] = Counter()
        self.is_stopped = False
        self._saved_at = time.monotonic()

    def _restore(self, tracker: Tracker) -> bool:
        try:
            ledger = Ledger(**tracker.load(self._state))
            for index in range(ledger.low, ledger.high):
                path = self._outputs.mask_path(self._source.name_of(index))
                if not path.is_file() or not path.stat().st_size:
                    raise InputError(f"{path} is missing")
        except InputError as error:
            _log.warning("%s, so the run starts again from its first frame", error)
            return False
        _log.info("resuming after %d frames", ledger.frames)
        self.ledger = ledger
        return True

    def _step(self, tracker: Tracker, frame: Frame) -> np.ndarray:
        marks, mask = self._schedule.marks(frame.index), self._schedule.mask(frame.index)
        for object_id in marks.removed:
            tracker.remove(object_id)
        try:
            return tracker.step(frame.rgb, mask, prompts=marks.prompts)
        except InputError as error:
            if not marks.prompts:
                raise
            raise InputError(f"frame {frame.name}: {error}") from error

    def _track(self, tracker: Tracker, frame: Frame) -> np.ndarray:
        labels = self._step(tracker, frame)
        is_soft = self._request.products.mattes == "soft"
        self._outputs.write_files(
            frame, labels, soft_evidence(tracker, labels) if is_soft else None
        )
        self.ledger.record(frame.index, labels, tracker.confidence)
        self.tracked += 1
        self.is_stopped = not self._go_on(self.ledger, tracker)
        is_due = (
            self.tracked % _SAVE_FRAMES == 0 or time.monotonic() > self._saved_at + _SAVE_SECONDS
        )
        if (is_due or self.is_stopped) and not self._source.is_live:
            self._outputs.flush_files()  # a state must never be ahead of the masks
            tracker.save(self._state, vars(self.ledger))  # `asdict` would copy every range
            self._saved_at = time.monotonic()
        return labels

    def _backward(self, tracker: Tracker) -> None:
        schedule = self._schedule
        with closing(read_ahead(self._source.backward(schedule.start, self.ledger.low))) as frames:
            last = next(frames, None)
            if last is None or last.index != self.ledger.low:
                raise InputError(f"the video ends before frame {schedule.anchor}, the first marked")
            if not self.ledger.frames:
                self._step(tracker, last)
            for frame in frames:
                self._track(tracker, frame)
                if self.is_stopped:
                    return
        self._outputs.flush_files()

    def _forward(self, tracker: Tracker, frames: Iterator[Frame]) -> None:
        self._outputs.begin_sequence(self._source, self._schedule.names)
        end = self._schedule.end
        wanted = islice(frames, None if end is None else end + 1 - self._schedule.start)
        with closing(read_ahead(wanted)) as ready:
            for frame in ready:
                is_done = frame.index < self.ledger.high
                self._outputs.append(frame, None if is_done else self._track(tracker, frame))
                if self.is_stopped:
                    return

    def _retire(self, tracker: Tracker) -> None:
        self.seconds.update(stage_seconds(tracker))
        tracker.close()

    def _fresh(self, old: Tracker | None = None) -> Tracker:
        if old:
            self._retire(old)
        return Tracker(self._engine, void=False)

    def run(self, frames: Iterator[Frame]) -> None:
        """`frames` starts at the schedule's first frame."""
        tracker = self._fresh()
        try:
            with self._outputs:
                if self._state.exists() and not self._restore(tracker):
                    tracker = self._fresh(tracker)
                if self.ledger.low > self._schedule.start:
                    self._backward(tracker)
                if self._goes_back and self.ledger.high == self._schedule.anchor:
                    tracker = self._fresh(tracker)
                if not self.is_stopped:
                    self._forward(tracker, frames)
        finally:
            self._retire(tracker)
