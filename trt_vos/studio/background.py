"""Runs the studio's long tasks in the background, one at a time, and says how far they are."""

import logging
import threading
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Literal

from trt_vos.errors import Stopped
from trt_vos.failures import explained
from trt_vos.runtime.loop import PromptsChanged

Phase = Literal["waiting", "reading", "settling", "finding", "tracking", "finishing", "exporting"]
_log = logging.getLogger(__name__)
_TIMED_FRAMES = 30


@dataclass(frozen=True)
class Activity:
    phase: Phase
    is_asked: bool  # by the person, and not begun by the studio itself
    is_stopping: bool
    done: int
    total: int
    frame: int | None  # the one that was tracked last
    seconds_left: float | None


class Job:
    def __init__(self, is_asked: bool, on_change: Callable[[], None]) -> None:
        self.is_asked, self._on_change = is_asked, on_change
        self.stop = threading.Event()
        self.ticket: str | None = None  # of the export that it makes
        self.phase: Phase = "waiting"
        self._done = self._total = 0
        self._frame: int | None = None
        self._times: deque[float] = deque(maxlen=_TIMED_FRAMES)
        self._seconds_each: float | None = None

    def check(self) -> None:
        if self.stop.is_set():
            raise Stopped

    def begin(self, phase: Phase, total: int = 0) -> None:
        self.check()
        self.phase, self._total, self._done = phase, total, 0
        self._frame = self._seconds_each = None
        self._times.clear()
        self._on_change()

    def note(self, done: int = 1, frame: int | None = None) -> None:
        """Count a frame. One that was passed only to reach others has `done` 0."""
        times = self._times
        if done:
            times.append(time.monotonic())
        self._seconds_each = (times[-1] - times[0]) / (len(times) - 1) if len(times) > 1 else None
        self._done, self._frame = self._done + done, self._frame if frame is None else frame
        self._on_change()

    def advance(self, done: int = 1, frame: int | None = None) -> None:
        self.note(done, frame)
        self.check()

    def activity(self) -> Activity:
        total, each = max(self._total, self._done), self._seconds_each
        left = None if each is None else round(each * (total - self._done), 1)
        is_stopping = self.stop.is_set()
        return Activity(
            self.phase, self.is_asked, is_stopping, self._done, total, self._frame, left
        )


class BackgroundWorker:
    def __init__(self, on_change: Callable[[], None]) -> None:
        self._on_change = on_change
        self._thread = ThreadPoolExecutor(1, "trt-vos-studio")
        self._jobs: deque[Job] = deque()  # the first is running
        self.failure: str | None = None  # of the latest job

    @property
    def job(self) -> Job | None:
        """The one to tell the person about: the first that they asked for, or else any."""
        jobs = self._jobs.copy()
        return min(jobs, key=lambda x: (not x.is_asked, x.stop.is_set()), default=None)

    @property
    def tickets(self) -> list[str]:
        return [x.ticket for x in self._jobs.copy() if x.ticket]

    @property
    def is_busy(self) -> bool:
        return any(x.is_asked and not x.stop.is_set() for x in self._jobs.copy())

    def _run(self, task: Callable[[Job], None], job: Job) -> None:
        try:
            job.check()
            task(job)
        except (Stopped, PromptsChanged):
            pass
        except Exception as error:
            self.failure = str(explained(error, "try again"))
            _log.warning("%s", self.failure)
            _log.debug("the failure's traceback", exc_info=True)
        finally:
            self._jobs.popleft()
            self._on_change()

    def start(
        self, task: Callable[[Job], None], *, is_asked: bool, ticket: str | None = None
    ) -> None:
        """Start a job. It takes the place of any that the studio began by itself."""
        self.stop(lambda job: not job.is_asked)
        self.failure = None if is_asked else self.failure
        job = Job(is_asked, self._on_change)
        job.ticket = ticket
        self._jobs.append(job)
        self._thread.submit(self._run, task, job)
        self._on_change()

    def stop(self, is_unwanted: Callable[[Job], bool] = lambda _: True) -> None:
        for job in filter(is_unwanted, self._jobs.copy()):
            job.stop.set()
        self._on_change()

    def close(self) -> None:
        self.stop()
        self._thread.shutdown()
