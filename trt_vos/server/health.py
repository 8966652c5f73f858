"""Whether a server can track. It finds out by tracking a drawn frame."""

import logging
import os
import threading
import time
from contextlib import closing

import numpy as np

from trt_vos.failures import explained
from trt_vos.runtime.engine import Engine, takes_clicks
from trt_vos.runtime.inference.core import Core
from trt_vos.runtime.inference.pixels import Rgb, Yuv
from trt_vos.runtime.inference.turns import Queue
from trt_vos.runtime.prompts.prompt import annotations_of

_log = logging.getLogger(__name__)
_SIZE, _BOX = (240, 320), (120, 80, 200, 160)
_QUIET_SECONDS = 30  # with no frame tracked, after which it checks
_STUCK_SECONDS = 60  # that one stage may take
_LAST_SECONDS = 60  # of failing, after which the process ends


def track_a_frame(engine: Engine, *, loads_all: bool = False) -> None:
    """If it `loads_all`, the stages for clicks and the detector run too."""
    (left, top, right, bottom), mask = _BOX, np.zeros(_SIZE, np.uint8)
    mask[top:bottom, left:right] = 1
    rgb = np.array([(90, 90, 90), (230, 20, 20)], np.uint8)[mask]
    with closing(Core(engine, _SIZE)) as core:
        core.step(rgb, annotations_of(_SIZE, mask, ()))
        core.step(frame := Yuv.of(rgb))
        if loads_all and takes_clicks(engine):
            core.boxed(frame, None, _BOX)
            core.boxed(Rgb(rgb), None, _BOX)
        if loads_all and engine.manifest.detector:
            core.detect(rgb, (), 1)


class Health:
    """Making one warms the engine up, and raises if it cannot track."""

    def __init__(self, engine: Engine, queue: Queue) -> None:
        self._engine, self._queue = engine, queue
        engine.warm_up()
        track_a_frame(engine, loads_all=True)
        self._failure: str | None = None
        self._tracked_at, self._stop = time.monotonic(), threading.Event()

    def problem(self) -> str | None:
        """Why no frame can be tracked, or None."""
        if self._queue.is_taken and time.monotonic() - self._queue.moved_at > _STUCK_SECONDS:
            return f"a stage has not ended within {_STUCK_SECONDS} seconds"
        return self._failure

    def note_success(self) -> None:
        self._tracked_at = time.monotonic()

    def note_failure(self, error: Exception) -> None:
        """It counts as the engine's, until the drawn frame shows that it was one stream's."""
        self._failure = str(explained(error))

    def _check(self) -> None:
        while not self._stop.wait(1):
            if self._failure or time.monotonic() - self._tracked_at > _QUIET_SECONDS:
                try:
                    track_a_frame(self._engine)
                except Exception as error:
                    self.note_failure(error)
                else:
                    self._failure = None
                    self.note_success()

    def _end_if_hopeless(self) -> None:
        """After a fault such as an illegal address, only a new process can use the GPU again."""
        failing = 0
        while not self._stop.wait(1):
            failing = failing + 1 if (cause := self.problem()) else 0
            if failing > _LAST_SECONDS:
                _log.warning("ending, since no frame can be tracked: %s", cause)
                os._exit(1)  # a thread may be stuck in the driver

    def start(self) -> None:
        for watch in (self._check, self._end_if_hopeless):
            threading.Thread(target=watch, name="trt-vos-health", daemon=True).start()

    def stop(self) -> None:
        self._stop.set()
