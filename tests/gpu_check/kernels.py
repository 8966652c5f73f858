"""The packed kernels, through the plugins' own launcher, against their PyTorch definitions."""

import functools
from contextlib import closing
from dataclasses import replace
from itertools import product

import numpy as np
import torch
from triton.testing import do_bench

from trt_vos import cuda
from trt_vos.plugins.bundle import Bundle
from trt_vos.plugins.compiler import compile_bundle
from trt_vos.plugins.definitions import local_correlation, local_scatter, memory_attention
from trt_vos.plugins.geometry import (
    CORRELATION,
    LOCAL_OPS,
    MEMORY_ATTENTION,
    SCATTER,
    SLOTS,
    kernel_spec,
)
from trt_vos.plugins.launch import Launcher
from trt_vos.runtime.backends.gpu import GpuDevice

DEFINITIONS = {
    CORRELATION: local_correlation,
    SCATTER: local_scatter,
    MEMORY_ATTENTION: memory_attention,
}
LOCAL_CASES = [
    ((5, 9, 3, 20), "fp16"),  # nothing divides evenly
    ((68, 68, 1, 256), "fp16"),
    ((60, 106, 1, 256), "fp16"),
    ((31, 54, 8, 32), "fp16"),
    ((31, 54, 1, 1024), "fp16"),
    ((68, 68, 1, 256), "fp32"),
]
# Objects, queries, heads, channels, the values' channels, and the keys that an object has room for.
ATTENTION_CASES = [
    ((3, 37, 2, 20, 9, 101), "fp16"),
    ((1, 196, 1, 256, 64, 2036), "fp16"),  # SAM 2's crops, alone and in a batch
    ((1, 784, 1, 256, 64, 5564), "fp16"),
    ((4, 784, 1, 256, 64, 5564), "fp16"),
    ((1, 784, 1, 256, 256, 784), "fp16"),
    ((1, 1764, 1, 256, 64, 12424), "fp16"),
    ((1, 4096, 1, 256, 64, 32844), "fp16"),  # SAM 2, on a whole frame
    ((1, 1674, 1, 128, 1024, 13392), "fp16"),  # DeAOT
    ((1, 1674, 8, 32, 32, 13392), "fp16"),
    ((2, 512, 1, 256, 64, 4172), "fp32"),
]
CASES = [*product(LOCAL_OPS, LOCAL_CASES), *product([MEMORY_ATTENTION], ATTENTION_CASES)]
TOLERANCE = {"fp16": 1e-3, "fp32": 1e-5}  # one rounding of the result: sums must be in fp32
_LAUNCHES = 100  # in the graph that is timed


@functools.cache
def launcher_for(spec, as_ptx=False):
    """From the bytes that an engine would hold. PTX serves GPUs with no machine code there."""
    bundle = Bundle.unpack(compile_bundle(spec).pack())
    if as_ptx:
        bundle = replace(bundle, binaries=[x for x in bundle.binaries if x.is_ptx])
    return Launcher(bundle)


def shapes_of(op, shape):
    """Those of an op's inputs, and of its result."""
    if op == MEMORY_ATTENTION:
        objects, queries, heads, width, value_width, room = shape
        query, result = ((objects, queries, heads, x) for x in (width, value_width))
        return query, *((objects * room, heads, x) for x in (width, value_width)), result
    slots = (*shape[:3], SLOTS)
    return (shape, shape, slots) if op == CORRELATION else (slots, shape, shape)


def spec_for(op, shapes, precision="fp16"):
    more = {"value_channels": shapes[2][2]} if op == MEMORY_ATTENTION else {}
    return kernel_spec(op, heads=shapes[1][-2], channels=shapes[1][-1], dtype=precision, **more)


class _Trial:
    def __init__(self, device, op, shape, precision):
        self._device, self._op = device, op
        self._random = np.random.default_rng(shape)
        dtype = np.dtype(np.float16 if precision == "fp16" else np.float32)
        *shapes, result = shapes_of(op, shape)
        self._spec = spec_for(op, shapes, precision)
        self._inputs = [device.allocate(x, dtype) for x in shapes]
        self._output = device.allocate((result[0] + 1, *result[1:]), dtype)  # and a guard row
        self._workspace = []
        if op == MEMORY_ATTENTION:
            starts = np.arange(shape[0] + 1) * (shape[-1] * 7 // 8)
            self._inputs.append(device.allocate((shape[0], 2), np.dtype(np.int32)))
            device.write(self._inputs[-1], np.stack([starts[:-1], starts[1:]], 1))
            self._workspace = [device.scratch(launcher_for(self._spec).bundle.workspace_bytes)]

    def launch(self, as_ptx=False):
        addresses = [x.address for x in (*self._inputs, self._output, *self._workspace)]
        shapes = [x.shape for x in self._inputs]
        launcher_for(self._spec, as_ptx).launch(addresses, shapes, int(self._device.stream))

    def _operands(self):
        return [torch.from_numpy(self._device.read(x)) for x in self._inputs]

    def error_of(self, run):
        """On fresh operands, relative to the result's size where that is above 1."""
        for buffer in self._inputs[:3]:
            self._device.write(buffer, self._random.standard_normal(buffer.shape) / 4)
        self._device.write(self._output, np.nan)
        run()
        found = self._device.read(self._output)
        exact = (x.double() if x.is_floating_point() else x for x in self._operands())
        expected = DEFINITIONS[self._op](*exact).numpy()
        error = np.max(np.abs(found[:-1] - expected) / np.maximum(1, np.abs(expected)))
        return float(error) if np.isfinite(error) and np.isnan(found[-1]).all() else None

    def microseconds(self):
        device, stopwatch, times = self._device, self._device.stopwatch(), []
        replay = device.capture(lambda: [self.launch() for _ in range(_LAUNCHES)])
        for _ in range(21):
            stopwatch.start()
            replay()
            stopwatch.stop()
            device.synchronize()
            times.append(stopwatch.seconds() / _LAUNCHES)
        return round(1e6 * float(np.median(times)), 1)

    def definitions_microseconds(self):
        operands = [x.cuda() for x in self._operands()]
        run = functools.partial(DEFINITIONS[self._op], *operands)
        return round(1e3 * do_bench(run, return_mode="median"), 1)


def kernels():
    for op, (shape, precision) in CASES:
        with closing(GpuDevice(0)) as device:
            trial = _Trial(device, op, shape, precision)
            errors = {
                "launched": trial.error_of(trial.launch),
                "in a graph": trial.error_of(device.capture(trial.launch)),
            }
            if torch.cuda.get_device_capability() >= (8, 0):
                errors["from PTX"] = trial.error_of(functools.partial(trial.launch, as_ptx=True))
            yield {
                "case": f"{op} {'x'.join(map(str, shape))} {precision}",
                "passed": all(x is not None and x <= TOLERANCE[precision] for x in errors.values()),
                "errors": errors,
                "microseconds": trial.microseconds(),
                "pytorch_microseconds": trial.definitions_microseconds(),
            }


def failed_capture():
    """A capture that the driver rejects must name its cause, and leave the stream usable."""
    with closing(GpuDevice(0)) as device:
        trial, message = _Trial(device, CORRELATION, *LOCAL_CASES[0]), ""
        try:
            device.capture(device.synchronize)
        except cuda.CudaError as error:
            message = str(error)
        error = trial.error_of(trial.launch)
        is_usable = error is not None and error <= TOLERANCE["fp16"]
        passed = message.startswith("cuStreamSynchronize") and is_usable
        yield {"case": "a wait inside a capture", "passed": passed, "message": message}


SECTIONS = {"kernels": kernels, "failed_capture": failed_capture}
