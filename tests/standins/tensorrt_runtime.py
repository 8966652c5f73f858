"""A strict stand-in for the part of TensorRT that needs a GPU. No engine is executed.

An engine is recognised by its checksum, and its stage's ONNX graph runs on the CPU in its place,
on the stand-in driver's memory. Shapes and types come from that graph, not from the manifest.
"""

import hashlib
import math
from dataclasses import replace

import numpy as np
import onnx

from trt_vos.checks.rounding import RoundedBackend
from trt_vos.engines.folder import read_manifest
from trt_vos.plugins import tensorrt_api

_SCRATCH_BYTES = 4096


class Context:
    def __init__(self, trt, engine):
        self._trt, self._engine = trt, engine
        self._shapes, self._addresses, self._scratch = {}, {}, None
        self._is_warm = self._is_captured = False

    def _change(self, name):
        assert not self._is_captured, "a captured graph would keep the old setting"
        self._trt.driver.calls[name] += 1
        self._is_warm = False
        return self._trt.allows(name)

    def set_input_shape(self, name, shape):
        self._shapes[name] = tuple(shape)
        ranges = self._engine.stage.ranges
        fits = all(
            size == wanted
            if isinstance(wanted, int)
            else ranges[wanted][0] <= size <= ranges[wanted][2]
            for size, wanted in zip(shape, self._engine.inputs[name][0], strict=True)
        )
        return self._change("set_input_shape") and fits

    def set_tensor_address(self, name, address):
        assert name in self._engine.inputs | self._engine.outputs and address % 256 == 0
        self._addresses[name] = address
        return self._change("set_tensor_address")

    def get_tensor_shape(self, name):
        sizes = {}
        for given, (shape, _) in self._engine.inputs.items():
            sizes |= dict(zip(shape, self._shapes[given], strict=True))
        shape = (self._engine.inputs | self._engine.outputs)[name][0]
        return [sizes[size] if isinstance(size, str) else size for size in shape]

    def update_device_memory_size_for_shapes(self):
        assert self._shapes.keys() == self._engine.inputs.keys()
        return _SCRATCH_BYTES * len(self._engine.inputs)

    def set_device_memory(self, address, size):
        assert size >= self.update_device_memory_size_for_shapes()
        self._scratch = address, size

    def is_stream_capturable(self, stream):
        assert self._trt.is_rtx
        return self._trt.allows("is_stream_capturable")

    def execute_async_v3(self, stream):
        driver, engine = self._trt.driver, self._engine
        driver.calls["execute_async_v3"] += 1
        if not self._trt.allows("execute_async_v3"):
            return False
        assert isinstance(stream, int) and self._scratch is not None
        assert self._is_warm or not driver.is_capturing(), "captured before a first enqueue"
        self._is_warm, self._is_captured = True, driver.is_capturing()
        places = {
            name: (self._addresses[name], self.get_tensor_shape(name), dtype)
            for name, (_, dtype) in (engine.inputs | engine.outputs).items()
        }

        def view(name):
            address, shape, dtype = places[name]
            return (
                driver.view(address, math.prod(shape) * dtype.itemsize).view(dtype).reshape(shape)
            )

        def run():
            driver.view(*self._scratch).fill(0xFF)
            inputs = {name: view(name).copy() for name in engine.inputs}
            inputs = {
                n: x.astype(np.float32) if x.dtype == np.float16 else x for n, x in inputs.items()
            }
            for name, result in engine.function(inputs).items():
                assert not any(np.shares_memory(view(name), view(x)) for x in engine.inputs)
                view(name)[...] = result

        driver.enqueue(stream, run)
        return True


def _tensors(values):
    return {
        x.name: (
            [size.dim_param or size.dim_value for size in x.type.tensor_type.shape.dim],
            onnx.helper.tensor_dtype_to_np_dtype(x.type.tensor_type.elem_type),
        )
        for x in values
    }


class RuntimeConfig:
    __slots__ = ("cache", "dynamic_shapes_kernel_specialization_strategy", "strategy")

    def set_execution_context_allocation_strategy(self, strategy):
        self.strategy = strategy

    def create_runtime_cache(self):
        return object()

    def set_runtime_cache(self, cache):
        self.cache = cache


class Engine:
    def __init__(self, trt, stage):
        self._trt, self.stage = trt, stage
        graph = onnx.load(trt.folder / stage.gpu_graph).graph
        self.inputs, self.outputs = _tensors(graph.input), _tensors(graph.output)
        self.function = trt.graphs.function(stage)

    def create_runtime_config(self):
        assert self._trt.is_rtx
        return RuntimeConfig()

    def create_execution_context(self, settings):
        strategy = settings.strategy if self._trt.is_rtx else settings
        assert strategy == self._trt.ExecutionContextAllocationStrategy.USER_MANAGED
        return Context(self._trt, self) if self._trt.allows("create_execution_context") else None


class StandInTensorRt:
    """Takes the place of the module. Enumerations are the real module's."""

    def __init__(self, api, driver, folder, is_rtx):
        self._api, self.driver, self.folder, self.is_rtx = api, driver, folder, is_rtx
        self.graphs = RoundedBackend(folder)
        self.failing = set()

    def __getattr__(self, name):
        return getattr(self._api.trt, name)

    def allows(self, name):
        if name in self.failing:
            self._api.logger.errors.append(f"the stand-in refuses {name}")
        return name not in self.failing

    def Runtime(self, logger):
        return self

    def deserialize_cuda_engine(self, plan):
        self.driver.cuCtxGetCurrent()
        self.driver.calls["deserialize_cuda_engine"] += 1
        manifest, checksum = read_manifest(self.folder), hashlib.sha256(plan).hexdigest()
        stage = next(x for x in manifest.stages() if manifest.checksums[x.engine.name] == checksum)
        return Engine(self, stage) if self.allows("deserialize_cuda_engine") else None


def install(monkeypatch, api, driver, folder, is_rtx=True):
    trt = StandInTensorRt(api, driver, folder, is_rtx)
    monkeypatch.setattr(tensorrt_api, "load", lambda target: replace(api, trt=trt, is_rtx=is_rtx))
    return trt
