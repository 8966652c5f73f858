"""Finds a clip's cuts while the studio is idle, so that they show before any tracking."""

import threading
from collections.abc import Callable
from contextlib import closing, suppress

from trt_vos.errors import InputError
from trt_vos.runtime.inference.shots import CutFinder
from trt_vos.runtime.media.sources.contract import Source

_POLL_SECONDS = 0.05


class CutSurvey:
    """`on_change` is called for each cut, and at the clip's end."""

    def __init__(
        self, source: Source, is_idle: Callable[[], bool], on_change: Callable[[], None]
    ) -> None:
        self._source, self._is_idle, self._on_change = source, is_idle, on_change
        self.cuts: list[int] = []
        self._closed = threading.Event()
        self._thread = threading.Thread(target=self._run, name="trt-vos-cuts", daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._closed.set()
        self._thread.join()

    def _wait_for_idle(self) -> bool:
        """False once it is closed."""
        while not (self._closed.is_set() or self._is_idle()):
            self._closed.wait(_POLL_SECONDS)
        return not self._closed.is_set()

    def _run(self) -> None:
        finder = CutFinder()
        if not self._wait_for_idle():
            return
        # If a frame cannot be read, the person hears of it on coming to it.
        with suppress(InputError, OSError), closing(self._source.frames()) as frames:
            for frame in frames:
                if finder.starts_shot(frame.pixels.thumbnail):
                    self.cuts = [*self.cuts, frame.index]
                    self._on_change()
                if not self._wait_for_idle():
                    return
        self._on_change()
