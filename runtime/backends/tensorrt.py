"""The TensorRT back end.

Each binding of a stage gets an execution context and a CUDA graph of its own, because a captured
graph freezes its context's shapes and addresses. The contexts of one tracker share scratch memory.
"""

import logging
import threading
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from trt_vos.engines.folder import verify
from trt_vos.engines.manifest import Manifest, Stage
from trt_vos.errors import InputError, TrtVosError
from trt_vos.plugins import cuda, tensorrt_api
from trt_vos.plugins.tensorrt_api import Api
from trt_vos.runtime.backends.contract import Buffer, Launch
from trt_vos.runtime.backends.gpu import GpuDevice, activate

_log = logging.getLogger(__name__)


def _rebuild(folder: Path) -> str:
    return f"rebuild the engines here with `trt-vos build --from {folder} --out {folder}`"


def obstacle(folder: Path, manifest: Manifest) -> str | None:
    """Why this machine cannot run any engines of the folder's kind, or None if it can."""
    try:
        cuda.gpus()
    except cuda.CudaError as error:
        return str(error)
    if manifest.target == tensorrt_api.ONNX:
        return f"{folder} holds no engines; {_rebuild(folder)}"
    if not tensorrt_api.is_installed(manifest.target):
        extra = tensorrt_api.EXTRAS[manifest.target]
        return f"{manifest.target} is not installed; run `pip install '.[{extra}]'`"
    return None


class _Binding:
    def __init__(self, api: Api, device: GpuDevice, stage: Stage, context: Any) -> None:
        self._api, self._device, self._stage, self._context = api, device, stage, context
        self._replay: Callable[[], None] | None = None
        device.owned.callback(self._release)

    def _release(self) -> None:
        self._context = None

    def _check(self, succeeded: bool, action: str) -> None:
        if not succeeded:
            errors = self._api.take_errors()
            raise TrtVosError(f"{self._stage.name}: TensorRT cannot {action}: {errors}")

    def attach(self, buffers: Mapping[str, Buffer]) -> None:
        context = self._context
        self._check(context is not None, "make an execution context")
        for name in self._stage.inputs:
            shape = buffers[name].shape
            self._check(context.set_input_shape(name, shape), f"give {name} the shape {shape}")
        for name, buffer in buffers.items():
            self._check(context.set_tensor_address(name, buffer.address), f"bind {name}")
        for name in self._stage.outputs:
            shape = tuple(context.get_tensor_shape(name))
            self._check(shape == buffers[name].shape, f"fit {name}, which it shapes {shape}")
        scratch = self._device.scratch(context.update_device_memory_size_for_shapes())
        context.set_device_memory(scratch.address, scratch.nbytes)

    def _enqueue(self) -> None:
        self._check(self._context.execute_async_v3(int(self._device.stream)), "run it")

    def __call__(self, filled: Mapping[str, int]) -> None:
        if self._replay is not None:
            self._replay()
            return
        self._enqueue()  # this frame's run, which also lets TensorRT finish its lazy set-up
        if self._api.is_rtx and not self._context.is_stream_capturable(int(self._device.stream)):
            _log.warning("%s cannot be a CUDA graph on this GPU; it is enqueued", self._stage.name)
            self._replay = self._enqueue
        else:
            self._replay = self._device.capture(self._enqueue)


class TensorRtBackend:
    name = "tensorrt"

    def __init__(self, folder: Path, manifest: Manifest, gpu: int) -> None:
        self._folder, self._manifest, self._gpu = folder, manifest, gpu
        self.float_type = np.dtype(np.float16 if manifest.precision == "fp16" else np.float32)
        self._api = tensorrt_api.load(manifest.target)
        built, here = manifest.versions.get("tensorrt"), self._api.version
        if built != here:
            raise InputError(
                f"the engines were built by {manifest.target} {built}, and this is {here}; "
                + _rebuild(folder)
            )
        gpu_name = cuda.gpus()[gpu][0]
        if manifest.gpu not in (None, gpu_name):
            raise InputError(
                f"the engines were built for {manifest.gpu}, and this is {gpu_name}; "
                + _rebuild(folder)
            )
        activate(gpu)
        self._runtime = self._api.trt.Runtime(self._api.logger)
        self._engines: dict[str, tuple[Any, Any]] = {}
        self._lock = threading.Lock()

    def open(self) -> GpuDevice:
        return GpuDevice(self._gpu)

    def _load(self, stage: Stage) -> tuple[Any, Any]:
        """A stage's engine, and the argument that makes contexts without memory of their own."""
        assert stage.engine is not None
        trt = self._api.trt
        verify(self._folder, self._manifest, [stage.engine.name])
        path = self._folder / stage.engine.name
        engine = self._runtime.deserialize_cuda_engine(path.read_bytes())
        if engine is None:
            raise InputError(
                f"TensorRT cannot load {path}: {self._api.take_errors()}\n"
                f"For another GPU or TensorRT, {_rebuild(self._folder)}."
            )
        strategy = trt.ExecutionContextAllocationStrategy.USER_MANAGED
        if not self._api.is_rtx:
            return engine, strategy
        # RTX compiles kernels for each new context; the cache makes that once for each engine.
        config = engine.create_runtime_config()
        config.set_execution_context_allocation_strategy(strategy)
        # A graph keeps the kernels that it captured, so they must be the final ones.
        eager = trt.DynamicShapesKernelSpecializationStrategy.EAGER
        config.dynamic_shapes_kernel_specialization_strategy = eager
        config.set_runtime_cache(config.create_runtime_cache())
        return engine, config

    def bind(self, device: GpuDevice, stage: Stage, buffers: Mapping[str, Buffer]) -> Launch:
        with self._lock:
            if stage.name not in self._engines:
                self._engines[stage.name] = self._load(stage)
            engine, settings = self._engines[stage.name]
            binding = _Binding(self._api, device, stage, engine.create_execution_context(settings))
        binding.attach(buffers)
        return binding
