"""Reading and writing on threads of their own, with a bounded number of frames in between."""

import queue
import threading
from collections import deque
from collections.abc import Callable, Generator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import closing
from typing import Any, Self, TypeVar

Item = TypeVar("Item")
_DEPTH = 4


def read_ahead(items: Generator[Item, None, None]) -> Generator[Item, None, None]:
    ready: queue.Queue[tuple[Item] | Exception | None] = queue.Queue(_DEPTH)
    abandoned = threading.Event()

    def produce() -> None:
        try:
            with closing(items):
                for item in items:
                    ready.put((item,))
                    if abandoned.is_set():
                        return
            ready.put(None)
        except Exception as error:
            ready.put(error)

    # A daemon, because a long seek must not keep the process alive.
    thread = threading.Thread(target=produce, name="trt-vos-read", daemon=True)
    thread.start()
    try:
        while (result := ready.get()) is not None:
            if isinstance(result, Exception):
                raise result
            yield result[0]
    finally:
        abandoned.set()
        while not ready.empty():
            ready.get()
        thread.join(timeout=2)


class Lane:
    """Runs tasks in order. A task's error is raised by a later `submit` or by `flush`."""

    def __init__(self) -> None:
        self._thread = ThreadPoolExecutor(1, "trt-vos-write")
        self._tasks: deque[Future[None]] = deque()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self._thread.shutdown()
        if kind is None:
            self.flush()

    def submit(self, task: Callable[..., None], *arguments: Any) -> None:
        self._tasks.append(self._thread.submit(task, *arguments))
        if len(self._tasks) > _DEPTH:
            self._tasks.popleft().result()

    def flush(self) -> None:
        while self._tasks:
            self._tasks.popleft().result()

    def drain(self) -> None:
        """Wait for all tasks, and leave their errors for `flush`."""
        wait(self._tasks)
