"""Gathers the frames of several streams, so that their crops share a batch on the GPU."""

import threading
import time
import weakref
from collections import deque

from trt_vos.runtime.inference.pixels import Pixels
from trt_vos.runtime.tracker import Tracker


class Batcher:
    """Frames go in groups of `width`, in the order that they came.

    If enough streams keep its pace to fill a group, a frame waits for them. It waits no longer than
    their turns would take, one after the other.
    """

    def __init__(self, width: int) -> None:
        self.width, self._changed = width, threading.Condition()
        self._waiting: dict[Tracker, Pixels] = {}  # with those of the group that is running
        self._came_at = weakref.WeakKeyDictionary[Tracker, deque[float]]()  # its last three frames
        self._seconds = 0.0  # that the last group took

    def _is_worth_waiting(self, tracker: Tracker) -> bool:
        since = self._came_at[tracker][0]
        return sum(times[-1] >= since for times in self._came_at.values()) >= self.width

    def predict(self, tracker: Tracker, frame: Pixels) -> None:
        """Do the first part of the tracker's next `advance`. The first in line runs its group."""
        waiting = self._waiting
        with self._changed:
            waiting[tracker] = frame
            self._came_at.setdefault(tracker, deque(maxlen=3)).append(time.monotonic())
            self._changed.notify_all()
            self._changed.wait_for(lambda: tracker not in waiting or next(iter(waiting)) is tracker)
            if tracker not in waiting:
                return
            if self._is_worth_waiting(tracker):
                patience = self.width * self._seconds
                self._changed.wait_for(lambda: len(waiting) >= self.width, patience)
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
