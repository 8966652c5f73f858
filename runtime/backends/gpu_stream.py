"""A CUDA stream on which the copies between two stages go to the driver as one CUDA graph.

A frame makes dozens of small copies, and soon repeats them at the same addresses. A run of copies
is made one by one until it has been met a few times. Its graph has no kernel, so it is cheap.
"""

import logging
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from trt_vos import cuda

_log = logging.getLogger(__name__)
_Run = tuple[tuple[str, int, int, int], ...]  # each copy's function, target, source and size
_CAPTURED_AFTER = 2  # times that a run is made one by one
_MAX_GRAPHS, _MAX_COUNTED = 256, 1024


class GpuStream:
    def __init__(self, copy_graphs: bool) -> None:
        flags = cuda.driver().CUstream_flags.CU_STREAM_NON_BLOCKING
        self._handle, self._copy_graphs = cuda.call("cuStreamCreate", flags), copy_graphs
        self._copies: list[tuple[str, int, int, int]] = []
        self._graphs: dict[_Run, Any] = {}  # the least recently used is first
        self._counts: Counter[_Run] = Counter()

    def copy(self, function: str, target: int, source: int, size: int) -> None:
        self._copies.append((function, target, source, size))

    @property
    def handle(self) -> Any:
        """CUDA's handle, with all copies so far queued on it."""
        if self._copies:
            run, self._copies = tuple(self._copies), []
            if graph := self._graphs.pop(run, None) or self._new_graph(run):
                self._graphs[run] = graph
                cuda.call("cuGraphLaunch", graph, self._handle)
            else:
                self._enqueue(run)
        return self._handle

    def _enqueue(self, run: _Run) -> None:
        for copy in run:
            cuda.call(*copy, self._handle)

    def _new_graph(self, run: _Run) -> Any:
        if not self._copy_graphs or len(run) == 1:
            return None
        if len(self._counts) > _MAX_COUNTED:
            self._counts.clear()
        self._counts[run] += 1
        if self._counts[run] <= _CAPTURED_AFTER:
            return None
        del self._counts[run]
        if len(self._graphs) == _MAX_GRAPHS:  # CUDA lets a graph that is running finish
            cuda.call("cuGraphExecDestroy", self._graphs.pop(next(iter(self._graphs))))
        try:
            return self.capture(lambda: self._enqueue(run))
        except cuda.CudaError as error:
            _log.warning("copies cannot be a CUDA graph (%s), so they are made one by one", error)
            self._copy_graphs = False
            return None

    def capture(self, enqueue: Callable[[], None]) -> Any:
        """What `enqueue` queues, as a CUDA graph that the caller must destroy.

        If that fails, nothing was queued and the stream is still usable.
        """
        # Other trackers' threads stay free to allocate meanwhile.
        mode = cuda.driver().CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_THREAD_LOCAL
        cuda.call("cuStreamBeginCapture", self.handle, mode)
        try:
            enqueue()
        except BaseException:
            # The stream must leave capture mode, but that call's complaint would hide the cause.
            with suppress(cuda.CudaError):
                cuda.call("cuGraphDestroy", cuda.call("cuStreamEndCapture", self._handle))
            raise
        graph = cuda.call("cuStreamEndCapture", self._handle)
        try:
            return cuda.call("cuGraphInstantiate", graph, 0)
        finally:
            cuda.call("cuGraphDestroy", graph)

    def forget_graphs(self) -> None:
        """Call it before memory is freed, since a graph may name that memory."""
        self._counts.clear()
        while self._graphs:
            cuda.call("cuGraphExecDestroy", self._graphs.popitem()[1])

    def close(self) -> None:
        cuda.call("cuStreamDestroy", self._handle)
