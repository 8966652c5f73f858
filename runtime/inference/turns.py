"""The queue of a device, on which trackers take turns in the order that they asked."""

import math
import threading
import time
from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

import numpy as np

from trt_vos.errors import NonFinite
from trt_vos.runtime.backends.contract import Buffer, Device, Stopwatch


@dataclass
class Account:
    """What one tracker's turns have cost, and any failure that it has yet to hear of."""

    seconds: dict[str, float] = field(default_factory=lambda: defaultdict(float))  # by role
    failure: NonFinite | None = None


class Queue:
    """The work of one tracker at a time, since all of them use the same buffers."""

    def __init__(self, device: Device, times_stages: bool) -> None:
        self._device, self._times_stages = device, times_stages
        self._line: deque[int] = deque()  # the threads that wait, behind the one whose turn it is
        self._changed, self._holder = threading.Condition(), 0
        self.account = Account()
        self.moved_at = time.monotonic()  # when a turn last began, or a stage was queued
        self._is_busy = False
        self._unchecked: dict[Buffer, str] = {}  # the checksums that have yet to be downloaded
        self._checksums: list[tuple[str, np.ndarray]] = []
        self._timed: list[str] = []
        self._stopwatches: list[Stopwatch] = []

    @property
    def is_taken(self) -> bool:
        return bool(self._line)

    def _enter(self, thread: int) -> None:
        with self._changed:
            self._line.append(thread)
            self._changed.wait_for(lambda: self._line[0] == thread)
        self._holder, self.moved_at = thread, time.monotonic()
        self._device.activate()

    def _leave(self, thread: int) -> None:
        with self._changed:
            self._holder = 0 if self._holder == thread else self._holder
            self._line.remove(thread)
            self._changed.notify_all()

    def _charge(self, account: Account) -> None:
        if account is not self.account and self._is_busy:
            self._settle()
        self.account = account

    @contextmanager
    def turn(self, account: Account) -> Iterator[None]:
        thread = threading.get_ident()
        is_nested = self._holder == thread
        try:
            if not is_nested:
                self._enter(thread)
            self._charge(account)
            yield
        finally:
            if not is_nested:
                self._leave(thread)

    def give_way(self) -> None:
        """Let those who wait have a turn each. They may overwrite any buffer that is shared."""
        if len(self._line) > 1:
            thread, account = self._holder, self.account
            self._leave(thread)
            self._enter(thread)
            self._charge(account)

    def run(self, stage: str, launch: Callable[[], None], checksum: Buffer | None) -> None:
        """Queue a stage, which may write a checksum."""
        if checksum in self._unchecked:
            self.download_checksums()
        self._is_busy, self.moved_at = True, time.monotonic()
        if self._times_stages:
            if len(self._stopwatches) == len(self._timed):
                self._stopwatches.append(self._device.stopwatch())
            stopwatch = self._stopwatches[len(self._timed)]
            stopwatch.start()
            launch()
            stopwatch.stop()
            self._timed.append(stage.rpartition("-")[0])
        else:
            launch()
        if checksum:
            self._unchecked[checksum] = stage

    def download_checksums(self) -> None:
        """They can wait until other copies are made, and then cost the driver nothing."""
        self._checksums += [(x, self._device.download(own)) for own, x in self._unchecked.items()]
        self._unchecked = {}

    def _settle(self) -> None:
        self.download_checksums()
        checksums, timed = self._checksums, self._timed
        self._checksums, self._timed, self._is_busy = [], [], False
        self._device.finish()
        for stage, checksum in checksums:
            if not math.isfinite(checksum[0]):
                self.account.failure = self.account.failure or NonFinite(stage)
        for role, stopwatch in zip(timed, self._stopwatches, strict=False):
            self.account.seconds[role] += stopwatch.seconds()

    def finish(self) -> None:
        """Wait for the queue, and check what ran."""
        self._settle()
        failure, self.account.failure = self.account.failure, None
        if failure:
            raise failure
