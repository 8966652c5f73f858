"""Gathers the frames of several streams, so that their crops share a batch on the GPU."""

import threading
import time
import weakref

from trt_vos.runtime.inference.pixels import Pixels
from trt_vos.runtime.tracker import Tracker

_ACTIVE_SECONDS, _ACTIVE_ROUNDS = 1.0, 10  # a stream that was heard from so lately is expected back


class Batcher:
    """Frames go in groups of `width`, in the order that they came.

    While enough streams are active to fill a group, a frame waits for the others, but no longer
    than the last group took.
    """

    def __init__(self, width: int) -> None:
        self.width, self._changed = width, threading.Condition()
        self._waiting: dict[Tracker, Pixels] = {}  # with those of the group that is running
        self._came_at: weakref.WeakKeyDictionary[Tracker, float] = weakref.WeakKeyDictionary()
        self._seconds = 0.0

    def _is_worth_waiting(self) -> bool:
        since = time.monotonic() - max(_ACTIVE_SECONDS, _ACTIVE_ROUNDS * self._seconds)
        return sum(x > since for x in self._came_at.values()) >= self.width

    def predict(self, tracker: Tracker, frame: Pixels) -> None:
        """Do the first part of the tracker's next `advance`. The first in line runs its group."""
        waiting = self._waiting
        with self._changed:
            waiting[tracker], self._came_at[tracker] = frame, time.monotonic()
            self._changed.notify_all()
            self._changed.wait_for(lambda: tracker not in waiting or next(iter(waiting)) is tracker)
            if tracker not in waiting:
                return
            if self._is_worth_waiting():
                self._changed.wait_for(lambda: len(waiting) >= self.width, self._seconds)
            group = list(waiting.items())[: self.width]
        began = time.monotonic()
        try:
            Tracker.predict_together(group)
        finally:
            with self._changed:
                self._seconds = time.monotonic() - began
                for done, _ in group:
                    del waiting[done]
                self._changed.notify_all()
