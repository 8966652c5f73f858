"""Progress bars and messages on stderr. The bars stay short in a log file."""

import logging
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from tqdm import tqdm

from trt_vos.printable import printable


class _Bar(tqdm):  # type: ignore[misc]
    # tqdm's own lock is a named semaphore, which a killed worker would leave behind.
    _lock = threading.RLock()


def progress_bar(total: int | None, unit: str, *, shown: bool = True) -> Any:
    interval = 0.1 if sys.stderr.isatty() else 10.0
    return _Bar(total=total, unit=unit, disable=not shown, mininterval=interval, miniters=0)


def describe(bar: Any, text: str) -> None:
    bar.set_description(printable(text), refresh=False)
    bar.update(0)


class _AboveBars(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        prefix = "warning: " if record.levelno >= logging.WARNING else ""
        _Bar.write(prefix + printable(record.getMessage()), file=sys.stderr)


class _Collector(logging.Handler):
    def __init__(self, messages: list[str]) -> None:
        super().__init__(logging.WARNING)
        self._messages, self._thread = messages, threading.get_ident()

    def emit(self, record: logging.LogRecord) -> None:
        if record.thread == self._thread:
            self._messages.append(record.getMessage())


@contextmanager
def collecting_warnings(messages: list[str]) -> Iterator[None]:
    """Also append this thread's warnings to a list."""
    log, handler = logging.getLogger("trt_vos"), _Collector(messages)
    log.addHandler(handler)
    try:
        yield
    finally:
        log.removeHandler(handler)


@contextmanager
def logging_to_stderr(level: int) -> Iterator[None]:
    log, handler = logging.getLogger("trt_vos"), _AboveBars()
    earlier = log.level
    log.setLevel(level)
    log.addHandler(handler)
    try:
        yield
    finally:
        log.removeHandler(handler)
        log.setLevel(earlier)
