"""A GPU as a device: one stream, device memory, and pinned memory for what crosses each frame."""

import ctypes
import functools
from collections import Counter
from collections.abc import Callable, Hashable
from contextlib import ExitStack, suppress
from typing import Any

import numpy as np

from trt_vos import cuda
from trt_vos.runtime.backends.contract import Buffer
from trt_vos.runtime.masks.labels import GpuFrame, as_frame


class GpuStopwatch:
    def __init__(self, stream: Any, began: Any, ended: Any) -> None:
        self._stream, self._began, self._ended = stream, began, ended

    def start(self) -> None:
        cuda.call("cuEventRecord", self._began, self._stream)

    def stop(self) -> None:
        cuda.call("cuEventRecord", self._ended, self._stream)

    def seconds(self) -> float:
        return cuda.call("cuEventElapsedTime", self._began, self._ended) / 1000


class GpuDevice:
    is_host = False

    def __init__(self, gpu: int, trunk: "GpuDevice | None" = None) -> None:
        self._gpu, self._trunk = gpu, trunk
        self.activate()
        self.owned = ExitStack()
        flags = cuda.driver().CUstream_flags.CU_STREAM_NON_BLOCKING
        self.stream: Any = (
            trunk.stream if trunk else self._own("cuStreamCreate", "cuStreamDestroy", flags)
        )
        self._frame_is_ready = self._own("cuEventCreate", "cuEventDestroy", 0)
        self._pinned: dict[Hashable, np.ndarray] = {}
        # The transfers since the last `finish`.
        self._in_flight: Counter[Hashable] = trunk._in_flight if trunk else Counter()
        self._scratch: Buffer | None = None

    def branch(self) -> "GpuDevice":
        return GpuDevice(self._gpu, self._trunk or self)

    def _own(self, create: str, destroy: str, *arguments: Any) -> Any:
        handle = cuda.call(create, *arguments)
        self.owned.callback(cuda.call, destroy, handle)
        return handle

    def activate(self) -> None:
        cuda.activate(self._gpu)

    def allocate(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Buffer:
        size = Buffer(0, shape, dtype).nbytes
        buffer = Buffer(int(self._own("cuMemAlloc", "cuMemFree", size)), shape, dtype)
        self.clear(buffer)
        return buffer

    def clear(self, buffer: Buffer) -> None:
        cuda.call("cuMemsetD8Async", buffer.address, 0, buffer.nbytes, self.stream)

    def scratch(self, size: int) -> Buffer:
        """Working memory, which stages can share because they run one after another."""
        if self._trunk:
            return self._trunk.scratch(size)
        if self._scratch is None or self._scratch.nbytes < size:
            # A smaller area stays allocated: graphs that were captured on it still use it.
            self._scratch = self.allocate((max(size, 256),), np.dtype(np.uint8))
        return self._scratch

    def _mirror(self, buffer: Buffer) -> np.ndarray:
        """Pinned memory for one transfer, which no other uses until the next `finish`."""
        tensor = buffer.address, buffer.shape
        self._in_flight[tensor] += 1
        key = tensor, self._in_flight[tensor]
        if key not in self._pinned:
            address = int(self._own("cuMemHostAlloc", "cuMemFreeHost", buffer.nbytes, 0))
            memory = (ctypes.c_byte * buffer.nbytes).from_address(address)
            self._pinned[key] = np.frombuffer(memoryview(memory), buffer.dtype).reshape(
                buffer.shape
            )
        return self._pinned[key]

    def _send(self, buffer: Buffer, array: np.ndarray) -> None:
        cuda.call(
            "cuMemcpyHtoDAsync", buffer.address, array.ctypes.data, buffer.nbytes, self.stream
        )

    def _fetch(self, buffer: Buffer, array: np.ndarray) -> np.ndarray:
        cuda.call(
            "cuMemcpyDtoHAsync", array.ctypes.data, buffer.address, buffer.nbytes, self.stream
        )
        return array

    def upload(self, buffer: Buffer, array: np.ndarray) -> None:
        mirror = self._mirror(buffer)
        mirror[...] = array
        self._send(buffer, mirror)

    def upload_frame(self, buffer: Buffer, frame: np.ndarray | GpuFrame) -> None:
        if isinstance(frame, GpuFrame) and frame.gpu not in (None, self._gpu):
            frame = as_frame(frame.picture)
        if not isinstance(frame, GpuFrame):
            self.upload(buffer, frame)
            return
        if frame.gpu is None:
            cuda.call("cuEventRecord", self._frame_is_ready, frame.stream)
            cuda.call("cuStreamWaitEvent", self.stream, self._frame_is_ready, 0)
        else:  # the frame's library makes our stream wait for the one that is writing it
            frame.picture.__dlpack__(stream=int(self.stream))
        self.copy(buffer, Buffer(frame.address, buffer.shape, buffer.dtype))

    def download(self, buffer: Buffer) -> np.ndarray:
        return self._fetch(buffer, self._mirror(buffer))

    def read(self, buffer: Buffer) -> np.ndarray:
        array = self._fetch(buffer, np.empty(buffer.shape, buffer.dtype))
        self.synchronize()
        return array

    def write(self, buffer: Buffer, array: np.ndarray) -> None:
        array = np.ascontiguousarray(np.broadcast_to(array, buffer.shape), buffer.dtype)
        self._send(buffer, array)
        self.synchronize()

    def copy(self, target: Buffer, source: Buffer) -> None:
        assert target.nbytes == source.nbytes
        cuda.call("cuMemcpyDtoDAsync", target.address, source.address, source.nbytes, self.stream)

    def capture(self, enqueue: Callable[[], None]) -> Callable[[], None]:
        """Record what `enqueue` queues as a CUDA graph, and return a function that replays it.

        If that fails, nothing was queued and the stream is still usable.
        """
        # Other trackers' threads stay free to allocate meanwhile.
        mode = cuda.driver().CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_THREAD_LOCAL
        cuda.call("cuStreamBeginCapture", self.stream, mode)
        try:
            enqueue()
        except BaseException:
            # The stream must leave capture mode, but that call's complaint would hide the cause.
            with suppress(cuda.CudaError):
                self._own("cuStreamEndCapture", "cuGraphDestroy", self.stream)
            raise
        graph = self._own("cuStreamEndCapture", "cuGraphDestroy", self.stream)
        ready = self._own("cuGraphInstantiate", "cuGraphExecDestroy", graph, 0)
        return functools.partial(cuda.call, "cuGraphLaunch", ready, self.stream)

    def stopwatch(self) -> GpuStopwatch:
        events = (self._own("cuEventCreate", "cuEventDestroy", 0) for _ in range(2))
        return GpuStopwatch(self.stream, *events)

    def synchronize(self) -> None:
        cuda.call("cuStreamSynchronize", self.stream)

    def finish(self) -> None:
        self.synchronize()
        self._in_flight.clear()

    def close(self) -> None:
        # An engine that is garbage closes its device at any moment, also amid another GPU's work.
        current = cuda.call("cuCtxGetCurrent")
        self.activate()
        with self.owned:
            self._pinned.clear()
            self.synchronize()
        if current and int(current):
            cuda.call("cuCtxSetCurrent", current)
