"""A GPU as a device: one stream, device memory, and pinned memory for what crosses each frame."""

import ctypes
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from contextlib import ExitStack
from typing import Any

import numpy as np

from trt_vos import cuda
from trt_vos.runtime.backends.contract import Buffer
from trt_vos.runtime.backends.gpu_stream import GpuStream
from trt_vos.runtime.backends.planes import DevicePlane, Plane


class GpuStopwatch:
    def __init__(self, stream: GpuStream, began: Any, ended: Any) -> None:
        self._stream, self._began, self._ended = stream, began, ended

    def start(self) -> None:
        cuda.call("cuEventRecord", self._began, self._stream.handle)

    def stop(self) -> None:
        cuda.call("cuEventRecord", self._ended, self._stream.handle)

    def seconds(self) -> float:
        return cuda.call("cuEventElapsedTime", self._began, self._ended) / 1000


class GpuDevice:
    is_host = False

    def __init__(
        self, gpu: int, trunk: "GpuDevice | None" = None, *, copy_graphs: bool = False
    ) -> None:
        self._gpu, self._trunk = gpu, trunk
        self.activate()
        self.owned = ExitStack()
        self._stream: GpuStream = trunk._stream if trunk else GpuStream(copy_graphs)
        if trunk is None:
            self.owned.callback(self._stream.close)
        self._pinned: dict[Hashable, tuple[np.ndarray, int]] = {}  # each with its address
        # The transfers since the last `finish`.
        self._in_flight: Counter[Hashable] = Counter()
        self._scratch: Buffer | None = None

    @property
    def stream(self) -> Any:
        """CUDA's handle. Ask for it each time, since that is what queues the latest copies."""
        return self._stream.handle

    def branch(self, *, is_private: bool = False) -> "GpuDevice":
        branch = GpuDevice(self._gpu, self._trunk or self)
        branch._in_flight = Counter() if is_private else self._in_flight
        return branch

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
        self._stream.copy("cuMemsetD8Async", buffer.address, 0, buffer.nbytes)

    def scratch(self, size: int) -> Buffer:
        """Working memory, which stages can share because they run one after another."""
        if self._trunk:
            return self._trunk.scratch(size)
        if self._scratch is None or self._scratch.nbytes < size:
            # A smaller area stays allocated: graphs that were captured on it still use it.
            self._scratch = self.allocate((max(size, 256),), np.dtype(np.uint8))
        return self._scratch

    def _mirror(self, buffer: Buffer) -> tuple[np.ndarray, int]:
        """Pinned memory for one transfer, which no other uses until the next `finish`."""
        tensor = buffer.address, buffer.shape
        self._in_flight[tensor] += 1
        key = tensor, self._in_flight[tensor]
        if key not in self._pinned:
            address = int(self._own("cuMemHostAlloc", "cuMemFreeHost", buffer.nbytes, 0))
            memory = memoryview((ctypes.c_byte * buffer.nbytes).from_address(address))
            self._pinned[key] = np.frombuffer(memory, buffer.dtype).reshape(buffer.shape), address
        return self._pinned[key]

    def upload(self, buffer: Buffer, array: np.ndarray) -> None:
        mirror, address = self._mirror(buffer)
        mirror[...] = array
        self._stream.copy("cuMemcpyHtoDAsync", buffer.address, address, mirror.nbytes)

    def upload_frame(self, buffer: Buffer, planes: Sequence[Plane]) -> None:
        for part, plane in buffer.parts(planes):
            if isinstance(plane, DevicePlane):
                plane.copy_to(part.address, self.stream)
            else:
                self.upload(part, plane)

    def download(self, buffer: Buffer) -> np.ndarray:
        mirror, address = self._mirror(buffer)
        self._stream.copy("cuMemcpyDtoHAsync", address, buffer.address, mirror.nbytes)
        return mirror

    def read(self, buffer: Buffer) -> np.ndarray:
        array = np.empty(buffer.shape, buffer.dtype)
        cuda.call("cuMemcpyDtoHAsync", array.ctypes.data, buffer.address, array.nbytes, self.stream)
        self.synchronize()
        return array

    def write(self, buffer: Buffer, array: np.ndarray) -> None:
        array = np.ascontiguousarray(np.broadcast_to(array, buffer.shape), buffer.dtype)
        cuda.call("cuMemcpyHtoDAsync", buffer.address, array.ctypes.data, array.nbytes, self.stream)
        self.synchronize()

    def copy(self, target: Buffer, source: Buffer) -> None:
        size = source.nbytes
        assert target.nbytes == size
        self._stream.copy("cuMemcpyDtoDAsync", target.address, source.address, size)

    def capture(self, enqueue: Callable[[], None]) -> Callable[[], None]:
        """Record what `enqueue` queues as a CUDA graph, and return a function that replays it."""
        graph = self._stream.capture(enqueue)
        self.owned.callback(cuda.call, "cuGraphExecDestroy", graph)
        return lambda: cuda.call("cuGraphLaunch", graph, self.stream)

    def stopwatch(self) -> GpuStopwatch:
        events = (self._own("cuEventCreate", "cuEventDestroy", 0) for _ in range(2))
        return GpuStopwatch(self._stream, *events)

    def synchronize(self) -> None:
        cuda.call("cuStreamSynchronize", self.stream)

    def finish(self) -> None:
        self.synchronize()
        self.forget_transfers()

    def forget_transfers(self) -> None:
        self._in_flight.clear()

    def close(self) -> None:
        # An engine that is garbage closes its device at any moment, also amid another GPU's work.
        current = cuda.call("cuCtxGetCurrent")
        self.activate()
        with self.owned:
            self._pinned.clear()
            self.synchronize()
            self._stream.forget_graphs()
        if current and int(current):
            cuda.call("cuCtxSetCurrent", current)
