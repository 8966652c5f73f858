"""A stand-in for a GPU that computes nothing, but takes a set time for each stage.

The product's own device code runs on it, with a CUDA graph for each stage as on TensorRT. Its
objects keep still, so that it can answer with the masks of the first frame. Copies take no time.
"""

import ctypes
import time
from collections import Counter
from itertools import count

import numpy as np
from cuda.bindings import driver as real

from trt_vos import cuda
from trt_vos.runtime.backends.gpu import GpuDevice
from trt_vos.runtime.inference.grid import Rect

_OK, _SMALL = real.CUresult.CUDA_SUCCESS, 4096
_copy = ctypes.PYFUNCTYPE(None, *[ctypes.c_size_t] * 3)(("memmove", ctypes.CDLL(None)))
_NAMING_BYTES = 64  # at the start of features; they hold the rectangles of up to four crops
# Each stage's share of a frame. SAM 2's are for one object.
_SHARES = {
    "sam2": {"crop": 0.02, "encode": 0.45, "propagate": 0.42, "memorize": 0.07, "paste": 0.04},
    "aot": {"resize": 0.02, "encode": 0.5, "propagate": 0.4, "merge": 0.03, "memorize": 0.05},
}


class TimedDriver:
    def __init__(self):
        self.calls, self.busy_seconds, self._free_at = Counter(), 0.0, 0.0
        self.answers = {}  # what a download from each large buffer gives
        self.features = set()  # the addresses of the only buffers that are really copied
        self._blocks, self._graphs, self._capture, self._numbers = {}, {}, None, count(3)
        self._filled, self._noise = set(), np.random.default_rng(0).normal(size=1 << 20)

    def __getattr__(self, name):
        if not name.startswith("cu"):
            return vars(self).setdefault(name, getattr(real, name))
        function = getattr(self, f"_{name}", None)

        def call(*arguments):
            self.calls[name] += 1
            return _OK, function and function(*arguments)

        return vars(self).setdefault(name, call)

    def enqueue(self, work, *arguments):
        if self._capture is None:
            work(*arguments)
        else:
            self._capture.append((work, arguments))

    def work_for(self, seconds):
        self._free_at = max(self._free_at, time.perf_counter()) + seconds
        self.busy_seconds += seconds

    def _cuStreamSynchronize(self, stream):
        if (seconds := self._free_at - time.perf_counter()) > 0:
            time.sleep(seconds)

    def _cuMemAlloc(self, size, *flags):
        block = np.zeros(size, np.uint8)
        self._blocks[block.ctypes.data] = block
        return block.ctypes.data

    _cuMemHostAlloc = _cuMemAlloc

    def _cuMemcpyHtoDAsync(self, target, source, size, stream):
        if size <= _SMALL:
            self.enqueue(_copy, target, source, size)

    def _cuMemcpyDtoHAsync(self, target, source, size, stream):
        if size <= _SMALL:
            self.enqueue(_copy, target, source, size)
        elif target in self._blocks and target not in self._filled:  # it gets the same every time
            self._filled.add(target)
            logits = self._noise[: size // 4].astype(np.float32)
            self._blocks[target][:] = self.answers.get(source, logits).ravel().view(np.uint8)

    def _cuMemcpyDtoDAsync(self, target, source, size, stream):
        if target in self.features or source in self.features:
            self.enqueue(_copy, target, source, _NAMING_BYTES)

    def _cuStreamBeginCapture(self, stream, mode):
        self._capture = []

    def _cuStreamEndCapture(self, stream):
        self._graphs[number := next(self._numbers)], self._capture = self._capture, None
        return number

    def _cuGraphInstantiate(self, graph, flags):
        return graph

    def _cuGraphLaunch(self, graph, stream):
        for work, arguments in self._graphs[graph]:
            work(*arguments)


class TimedGpu:
    """A back end on which a frame with these labels takes so many seconds."""

    name, float_type = "a timed stand-in", np.dtype(np.float16)

    def __init__(self, manifest, labels, seconds):
        self.driver, self._labels = TimedDriver(), labels
        self._boxes = [Rect.around(labels == x) for x in range(1, labels.max() + 1)]
        objects = len(self._boxes) if manifest.family == "sam2" else 1
        self._seconds = {x: y * seconds / objects for x, y in _SHARES[manifest.family].items()}
        self._rects, self._lines = [Rect(0, 0, *labels.shape)] * 4, {}  # of the latest crops
        cuda.driver = lambda: self.driver

    def open(self):
        return GpuDevice(0, copy_graphs=True)

    def _array(self, buffer):
        return self.driver._blocks[buffer.address][: buffer.nbytes].view(buffer.dtype)

    def _areas(self, rect, count):
        """The rows and columns of a crop's logits that its object covers."""
        if (rect, count) not in self._lines:
            box = min(self._boxes, key=lambda x: np.abs(np.subtract(x, rect)).sum())
            places = [np.linspace(rect[n], rect[n + 2], count) for n in range(2)]
            self._lines[rect, count] = [
                (box[n] < x) & (x < box[n + 2]) for n, x in enumerate(places)
            ]
        return self._lines[rect, count]

    def bind(self, device, stage, buffers):
        role = stage.name.rpartition("-")[0].removesuffix("_yuv")
        arrays = {x: self._array(y) for x, y in buffers.items() if y.nbytes <= _SMALL}
        width = buffers["coarse"].shape[0] if "coarse" in buffers else 1
        if "coarse" in buffers:
            self.driver.features.add(buffers["coarse"].address)
            named = self._array(buffers["coarse"]).view(np.int32)[: 4 * width].reshape(-1, 4)
        if "labels" in stage.outputs:
            own = buffers["labels"]  # the server checks its health on a frame of another size
            self.driver.answers[own.address] = np.resize(self._labels, own.shape)
        for name in arrays.keys() & {"scores", "confidence"}:
            arrays[name][:] = 0.95

        def run():
            if "rect" in arrays:
                self._rects = [*self._rects[-3:], Rect(*arrays["rect"].tolist())]
            if "coarse" in stage.outputs:
                named[:] = self._rects[-width:]
            if "row_areas" in arrays:
                rows, columns = (
                    arrays[x].reshape(width, -1) for x in ("row_areas", "column_areas")
                )
                for number, rect in enumerate(map(tuple, named.tolist())):
                    rows[number], columns[number] = self._areas(rect, rows.shape[1])
            self.driver.work_for(self._seconds.get(role, 0))

        replay = device.capture(lambda: self.driver.enqueue(run))
        return lambda filled: replay()
