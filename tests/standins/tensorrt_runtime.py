"""A strict stand-in for the part of TensorRT that needs a GPU. No engine is executed.

An engine is recognised by its checksum, and its stage's ONNX graph runs on the CPU in its place,
on the stand-in driver's memory. Shapes and types come from that graph, not from the manifest.
Like the real bindings, it keeps no reference to a runtime, an engine or a runtime cache.
"""

import hashlib
import math
import re
import weakref
from dataclasses import replace

import numpy as np
import onnx

from trt_vos.checks.rounding import RoundedBackend
from trt_vos.engines import builder, tensorrt_api
from trt_vos.engines.folder import read_manifest
from trt_vos.plugins.tensorrt_plugins import creators

_SCRATCH_BYTES = 4096


class Context:
    def __init__(self, trt, engine, cache):
        self._trt, self._engine, self._cache = trt, weakref.proxy(engine), cache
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
        is_allowed = self._trt.allows("update_device_memory_size_for_shapes")
        return _SCRATCH_BYTES * len(self._engine.inputs) * is_allowed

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
        if driver.is_capturing() and not self._trt.allows("capturing"):
            driver.cuStreamSynchronize(stream)  # as a layer that waits for the GPU does
            return False
        assert engine.gpu == driver.current_gpu and engine.runtime() is not None
        if self._cache:
            self._cache().compile(engine.stage.name)  # fails if the cache has been freed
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


class RuntimeCache:
    def __init__(self, driver):
        self._driver, self._kernels = driver, set()

    def compile(self, name):
        self._driver.calls["kernels compiled"] += name not in self._kernels
        self._kernels.add(name)

    def serialize(self):
        return memoryview(" ".join([str(self._driver.version), *sorted(self._kernels)]).encode())

    def deserialize(self, blob):
        version, *kernels = bytes(blob).decode().split()
        if fits := version == str(self._driver.version):
            self._kernels = set(kernels)
        return fits


class RuntimeConfig:
    __slots__ = ("cache", "driver", "dynamic_shapes_kernel_specialization_strategy", "strategy")

    def __init__(self, driver):
        self.driver, self.cache = driver, None

    def set_execution_context_allocation_strategy(self, strategy):
        self.strategy = strategy

    def create_runtime_cache(self):
        return RuntimeCache(self.driver)

    def set_runtime_cache(self, cache):
        self.cache = weakref.ref(cache)
        return True


class Engine:
    def __init__(self, trt, runtime, stage):
        self._trt, self.stage = trt, stage
        self.runtime, self.gpu = weakref.ref(runtime), trt.driver.current_gpu
        graph = onnx.load(trt.folder / stage.gpu_graph).graph
        self.inputs, self.outputs = _tensors(graph.input), _tensors(graph.output)
        self.function = trt.graphs.function(stage)

    def create_runtime_config(self):
        assert self._trt.is_rtx
        return RuntimeConfig(self._trt.driver)

    def create_execution_context(self, settings):
        strategy = settings.strategy if self._trt.is_rtx else settings
        assert strategy == self._trt.ExecutionContextAllocationStrategy.USER_MANAGED
        cache = settings.cache if self._trt.is_rtx else None
        assert cache is None or cache() is not None, "the runtime cache has been freed"
        is_allowed = self._trt.allows("create_execution_context")
        return Context(self._trt, self, cache) if is_allowed else None


class Runtime:
    def __init__(self, trt):
        self._trt = trt

    def _fits(self, plan):
        """A plan of TensorRT-RTX names the architecture that it was built for."""
        capability = self._trt.driver.gpus[self._trt.driver.current_gpu][1]
        takes = {b"sm75": [75], b"sm80": [80, 86, 89, 120, 121]}
        built_for = re.search(rb"accelerators=\{(sm\d+)", plan)[1]
        return not self._trt.is_rtx or capability in takes[built_for]

    def deserialize_cuda_engine(self, plan):
        trt = self._trt
        assert int(trt.driver.cuCtxGetCurrent()[1])
        trt.driver.calls["deserialize_cuda_engine"] += 1
        manifest, checksum = read_manifest(trt.folder), hashlib.sha256(plan).hexdigest()
        stage = next(x for x in manifest.stages() if manifest.checksums[x.engine.name] == checksum)
        is_allowed = trt.allows("deserialize_cuda_engine") and self._fits(plan)
        return Engine(trt, self, stage) if is_allowed else None


class StandInTensorRt:
    """Takes the place of the module. Enumerations are the real module's."""

    def __init__(self, api, driver, folder, is_rtx):
        self._api, self.driver, self.folder, self.is_rtx = api, driver, folder, is_rtx
        self.graphs = RoundedBackend(folder)
        self.failing, self.built_on = set(), set()

    def __getattr__(self, name):
        return getattr(self._api.trt, name)

    def allows(self, name):
        if name in self.failing:
            self._api.logger.errors.append(f"the stand-in refuses {name}")
        return name not in self.failing

    def _start(self):
        if self.driver.version < 13000 or not self.allows("starting"):  # wheels for CUDA 13
            raise TypeError("pybind11::init(): factory function returned nullptr")

    def Builder(self, logger):
        self._start()
        self.built_on.add(self.driver.current_gpu)
        return self._api.trt.Builder(logger)

    def Runtime(self, logger):
        self._start()
        return Runtime(self)


def install(monkeypatch, api, driver, folder, is_rtx=True):
    trt = StandInTensorRt(api, driver, folder, is_rtx)
    monkeypatch.setattr(tensorrt_api, "load", lambda target: replace(api, trt=trt, is_rtx=is_rtx))
    monkeypatch.setattr(builder, "creators", lambda _: creators(api.trt))
    return trt
