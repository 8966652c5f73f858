"""A strict stand-in for the CUDA driver. No GPU is involved.

Device addresses are not the host's, fresh memory is poisoned, and a stream does nothing until it
is synchronised. So reading early, reusing pinned memory, or using freed memory all go wrong here.
Streams belong to one GPU, and a call that is forbidden in a capture spoils it, as in the real one.
"""

import ctypes
import functools
import threading
from collections import Counter
from contextlib import suppress
from itertools import count

import numpy as np
from cuda.bindings import driver as real

_OK = real.CUresult.CUDA_SUCCESS
_WITHOUT_CONTEXT = ("cuInit", "cuDevice", "cuCtxSetCurrent", "cuCtxGetCurrent", "cuDriver")
_NOT_IN_CAPTURE = ("cuMemAlloc", "cuMemHostAlloc", "cuStreamSynchronize", "cuModuleLoadData")
_DEFAULT_STREAM = 1
_accepted = set()


def _has_driver():
    try:
        real.cuInit(0)
    except RuntimeError:
        return False
    return True


_HAS_DRIVER = _has_driver()


def _host(address, size):
    return np.frombuffer((ctypes.c_uint8 * size).from_address(address), np.uint8)


class StandInDriver:
    def __init__(self, capability=86, name="Stand-in GPU", version=13000, others=()):
        """`others` are the name and capability of each further GPU."""
        self.gpus, self.version = [(name, capability), *others], version
        self._gpu_of_stream = {}
        self.calls = Counter()
        self.failing = {}  # function: status
        self.memory, self.pinned, self.streams, self.handles = {}, {}, {}, {}
        self.launches, self.shared_limit = [], 48 * 1024
        self._numbers, self._thread = count(3), threading.local()

    def __getattr__(self, name):
        genuine = getattr(real, name)
        if not name.startswith("cu"):
            return genuine
        function = object.__getattribute__(self, f"_{name}")

        def call(*arguments):
            if not _HAS_DRIVER and name not in _accepted:
                # The bindings check the arguments' types before they look for the driver.
                with suppress(RuntimeError):
                    genuine(*arguments)
                _accepted.add(name)
            self.calls[name] += 1
            if name in self.failing:
                return self.failing[name], None
            assert name.startswith(_WITHOUT_CONTEXT) or getattr(self._thread, "context", None), name
            if name in _NOT_IN_CAPTURE and self._capture is not None:
                self._thread.is_spoilt = True
                return real.CUresult.CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, None
            result = function(*arguments)
            if isinstance(result, real.CUresult):
                return result, None
            return (_OK,) if result is None else (_OK, result)

        return call

    @property
    def _capture(self):
        return getattr(self._thread, "capture", None)

    @property
    def current_gpu(self):
        """As for CUDA's runtime, it is GPU 0 until a context is made current."""
        context = getattr(self._thread, "context", None)
        return int(context) - id(self) if context else 0

    def view(self, address, size):
        for start, block in list(self.memory.items()):
            if start <= address and address + size <= start + len(block):
                return block[address - start : address - start + size]
        raise AssertionError(f"{size} bytes at {address:#x} are not in one live allocation")

    def enqueue(self, stream, work):
        assert int(stream) in self.streams, "the default stream, or a destroyed one"
        assert self._gpu_of_stream[int(stream)] == self.current_gpu, "another GPU's stream"
        is_captured = self._capture and self._capture[0] == int(stream)
        (self._capture[1] if is_captured else self.streams[int(stream)]).append(work)

    def is_capturing(self):
        return self._capture is not None

    def _new(self, kind, value=None):
        number = next(self._numbers)
        self.handles[number] = value
        return kind(number)

    def _release(self, handle):
        del self.handles[int(handle)]

    _cuEventDestroy = _cuGraphDestroy = _cuGraphExecDestroy = _release

    def _cuInit(self, flags):
        assert flags == 0

    def _cuDriverGetVersion(self):
        return self.version

    def _cuDeviceGetCount(self):
        return len(self.gpus)

    def _cuDeviceGet(self, number):
        assert number < len(self.gpus)
        return real.CUdevice(number)

    def _cuCtxGetDevice(self):
        return real.CUdevice(self.current_gpu)

    def _cuDeviceGetName(self, length, device):
        return self.gpus[int(device)][0].encode().ljust(length, b"\0")

    def _cuDeviceGetAttribute(self, attribute, device):
        major, minor = divmod(self.gpus[int(device)][1], 10)
        return {"MAJOR": major, "MINOR": minor}[attribute.name[-5:]]

    def _cuDevicePrimaryCtxRetain(self, device):
        return real.CUcontext(id(self) + int(device))

    def _cuCtxSetCurrent(self, context):
        assert 0 <= int(context) - id(self) < len(self.gpus)
        self._thread.context = context

    def _cuCtxGetCurrent(self):
        return getattr(self._thread, "context", real.CUcontext(0))

    def _cuStreamCreate(self, flags):
        stream = self._new(real.CUstream)
        self.streams[int(stream)], self._gpu_of_stream[int(stream)] = [], self.current_gpu
        return stream

    def _cuStreamDestroy(self, stream):
        assert not self.streams.pop(int(stream)), "work was still queued"
        self._release(stream)

    def _cuStreamSynchronize(self, stream):
        if int(stream) == _DEFAULT_STREAM:  # nothing of ours is queued there
            return
        queued, self.streams[int(stream)] = self.streams[int(stream)], []
        for work in queued:
            work()

    def _cuMemAlloc(self, size):
        assert size > 0
        address = 1 << 56 | next(self._numbers) << 36
        self.memory[address] = np.full(size, 0xFF, np.uint8)
        return real.CUdeviceptr(address)

    def _cuMemFree(self, address):
        del self.memory[int(address)]

    def _cuMemHostAlloc(self, size, flags):
        block = np.full(size, 0xFF, np.uint8)
        self.pinned[block.ctypes.data] = block
        return block.ctypes.data

    def _cuMemFreeHost(self, address):
        del self.pinned[address]

    def _cuMemsetD8Async(self, address, value, size, stream):
        self.enqueue(stream, lambda: self.view(address, size).fill(value))

    def _host(self, address, size, must_be_pinned):
        """A graph is replayed later, when only pinned memory is sure to be there."""
        assert address in self.pinned or not must_be_pinned, "a graph names memory that is gone"
        return _host(address, size)

    def _cuMemcpyHtoDAsync(self, target, source, size, stream):
        def copy():
            self.calls["bytes to the device"] += size
            np.copyto(self.view(target, size), self._host(source, size, is_captured))

        is_captured = self.is_capturing()
        self.calls["pageable copies"] += source not in self.pinned
        self.enqueue(stream, copy)

    def _cuMemcpyDtoHAsync(self, target, source, size, stream):
        def copy():
            self.calls["bytes to the host"] += size
            np.copyto(self._host(target, size, is_captured), self.view(source, size))

        is_captured = self.is_capturing()
        self.calls["pageable copies"] += target not in self.pinned
        self.enqueue(stream, copy)

    def _lines(self, copy):
        assert copy.srcMemoryType == real.CUmemorytype.CU_MEMORYTYPE_DEVICE
        assert copy.srcPitch >= copy.WidthInBytes == copy.dstPitch
        size = (copy.Height - 1) * copy.srcPitch + copy.WidthInBytes
        block, shape = self.view(int(copy.srcDevice), size), (copy.Height, copy.WidthInBytes)
        return np.lib.stride_tricks.as_strided(block, shape, (copy.srcPitch, 1)).ravel()

    def _cuMemcpy2D(self, copy):
        assert copy.dstMemoryType == real.CUmemorytype.CU_MEMORYTYPE_HOST
        lines = self._lines(copy)
        self.calls["bytes to the host"] += lines.size
        np.copyto(_host(int(copy.dstHost), lines.size), lines)

    def _cuMemcpy2DAsync(self, copy, stream):
        assert copy.dstMemoryType == real.CUmemorytype.CU_MEMORYTYPE_DEVICE
        target, size = int(copy.dstDevice), copy.Height * copy.WidthInBytes
        self.enqueue(stream, lambda: np.copyto(self.view(target, size), self._lines(copy)))

    def _cuMemcpyDtoDAsync(self, target, source, size, stream):
        self.enqueue(stream, lambda: np.copyto(self.view(target, size), self.view(source, size)))

    def _cuEventCreate(self, flags):
        return self._new(real.CUevent, "not reached")

    def _cuEventRecord(self, event, stream):
        self.handles[int(event)] = "not reached"
        self.enqueue(stream, lambda: self.handles.update({int(event): "reached"}))

    def _cuEventElapsedTime(self, began, ended):
        assert self.handles[int(began)] == self.handles[int(ended)] == "reached"
        return 1.0

    def _cuStreamBeginCapture(self, stream, mode):
        assert self._capture is None
        self._thread.capture, self._thread.is_spoilt = (int(stream), []), False

    def _cuStreamEndCapture(self, stream):
        (captured, work), self._thread.capture = self._capture, None
        assert captured == int(stream)
        if self._thread.is_spoilt:
            return real.CUresult.CUDA_ERROR_STREAM_CAPTURE_INVALIDATED
        return self._new(real.CUgraph, work)

    def _cuGraphInstantiate(self, graph, flags):
        assert self.handles[int(graph)], "the graph is empty"
        return self._new(real.CUgraphExec, self.handles[int(graph)])

    def _cuGraphLaunch(self, graph, stream):
        for work in self.handles[int(graph)]:
            self.enqueue(stream, work)

    def _cuModuleLoadData(self, image):
        return self._new(real.CUmodule, image)

    def _cuModuleGetFunction(self, module, entry):
        assert entry in self.handles[int(module)]
        return self._new(real.CUfunction, self.handles[int(module)])

    def _cuFuncSetAttribute(self, function, attribute, value):
        assert attribute.name.endswith("MAX_DYNAMIC_SHARED_SIZE_BYTES")
        self.shared_limit = value

    def _cuLaunchKernel(self, function, *rest):
        *sizes, shared, stream, (values, types), extra = rest
        assert shared <= self.shared_limit and extra == 0
        self.launches.append(
            {
                "image": self.handles[int(function)],
                "grid": tuple(sizes[:3]),
                "block": tuple(sizes[3:]),
                "shared": shared,
                "stream": stream,
                "values": values,
                "sizes": [ctypes.sizeof(kind) for kind in types],
            }
        )


def install(monkeypatch, **about):
    from trt_vos import cuda

    driver = StandInDriver(**about)
    monkeypatch.setattr(cuda, "driver", lambda: driver)
    monkeypatch.setattr(
        cuda, "_primary_context", functools.cache(cuda._primary_context.__wrapped__)
    )
    return driver
