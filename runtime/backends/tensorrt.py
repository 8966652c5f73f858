"""The TensorRT back end.

Each binding of a stage gets an execution context and a CUDA graph of its own, because a captured
graph freezes its context's shapes and addresses. The contexts on one stream share scratch memory.
"""

import logging
import threading
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from trt_vos import cuda
from trt_vos.cuda import Gpu
from trt_vos.engines import tensorrt_api
from trt_vos.engines.folder import verify
from trt_vos.engines.manifest import Manifest, Stage
from trt_vos.engines.requirements import TURING, Obstacle, gpu_obstacle, tensorrt_obstacle
from trt_vos.engines.tensorrt_api import Api
from trt_vos.errors import InputError, TrtVosError
from trt_vos.plugins.tensorrt_plugins import failures
from trt_vos.runtime.backends.contract import Buffer, Launch
from trt_vos.runtime.backends.gpu import GpuDevice
from trt_vos.runtime.backends.kernel_cache import KernelCache
from trt_vos.storage import digest

_log = logging.getLogger(__name__)


def _rebuild(folder: Path, gpu: Gpu) -> str:
    device = f" --device cuda:{gpu.number}" if gpu.number else ""
    return f"rebuild the engines here with `trt-vos build --from {folder}{device}`"


def obstacle(folder: Path, manifest: Manifest, gpu: Gpu) -> Obstacle | None:
    """Why this GPU cannot run engines of the folder's kind, or None if it can."""
    if manifest.target == tensorrt_api.ONNX:
        return gpu_obstacle(gpu) or Obstacle(f"{folder} holds no engines", _rebuild(folder, gpu))
    if found := tensorrt_obstacle(manifest.target, gpu):
        return found
    is_for_turing = manifest.capability == TURING
    if manifest.target == tensorrt_api.RTX and is_for_turing != (gpu.capability == TURING):
        kind = f"sm_{TURING}" if is_for_turing else "sm_80 and later"
        cause = f"the engines are for {kind}, and {gpu.name} is sm_{gpu.capability}"
        return Obstacle(cause, _rebuild(folder, gpu))
    return None


class _Loaded:
    """A stage's engine, and all that must live for as long as its contexts do."""

    def __init__(self, api: Api, runtime: Any, engine: Any, cache_key: str) -> None:
        self._engine, self._lock = engine, threading.Lock()
        self._kernels: KernelCache | None = None
        self._settings = api.trt.ExecutionContextAllocationStrategy.USER_MANAGED
        if api.is_rtx:
            runtime_config = engine.create_runtime_config()
            runtime_config.set_execution_context_allocation_strategy(self._settings)
            # A graph keeps the kernels that it captured, so they must be the final ones.
            eager = api.trt.DynamicShapesKernelSpecializationStrategy.EAGER
            runtime_config.dynamic_shapes_kernel_specialization_strategy = eager
            self._kernels, self._settings = KernelCache(runtime_config, cache_key), runtime_config
        self._runtime = runtime

    def new_context(self) -> Any:
        """A new execution context, with no working memory of its own."""
        with self._lock:
            return self._engine.create_execution_context(self._settings)

    def keep_kernels(self) -> None:
        with self._lock:
            if self._kernels:
                self._kernels.save()


class _Binding:
    def __init__(
        self, api: Api, device: GpuDevice, stage: Stage, loaded: _Loaded, cuda_graphs: bool
    ) -> None:
        self._api, self._device, self._stage, self._cuda_graphs = api, device, stage, cuda_graphs
        self._context, self._loaded = loaded.new_context(), loaded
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
        self._api.logger.errors.clear()
        size = context.update_device_memory_size_for_shapes()
        # TensorRT answers 0 for an error, but also for an engine that needs no working memory.
        file = self._stage.engine
        needs_some = file and file.activation_bytes
        self._check(size > 0 or not (needs_some or self._api.logger.errors), "size its memory")
        scratch = self._device.scratch(size)
        context.set_device_memory(scratch.address, scratch.nbytes)

    def _enqueue(self) -> None:
        is_queued = self._context.execute_async_v3(int(self._device.stream))
        self._check(is_queued and not failures.messages, "run it")

    def _captured(self) -> Callable[[], None]:
        """What queues the stage from now on: a CUDA graph, if it can be one."""
        reason = "TensorRT says so"
        if not self._api.is_rtx or self._context.is_stream_capturable(int(self._device.stream)):
            try:
                return self._device.capture(self._enqueue)
            except (TrtVosError, cuda.CudaError) as error:
                reason = str(error)
        _log.warning(
            "%s cannot be a CUDA graph (%s), so it is enqueued; --no-cuda-graphs skips the attempt",
            self._stage.name,
            reason,
        )
        return self._enqueue

    def __call__(self, filled: Mapping[str, int]) -> None:
        if self._replay is not None:
            self._replay()
            return
        self._enqueue()  # this frame's run, which also lets TensorRT finish its lazy set-up
        self._loaded.keep_kernels()
        self._replay = self._captured() if self._cuda_graphs else self._enqueue


class TensorRtBackend:
    name = "tensorrt"

    def __init__(
        self, folder: Path, manifest: Manifest, gpu: Gpu, cuda_graphs: bool = True
    ) -> None:
        self._folder, self._manifest, self._gpu = folder, manifest, gpu
        self._cuda_graphs = cuda_graphs
        self.float_type = np.dtype(np.float16 if manifest.precision == "fp16" else np.float32)
        self._api = tensorrt_api.load(manifest.target)
        built, here = manifest.versions.get("tensorrt"), self._api.version
        if built != here:
            raise InputError(
                f"the engines were built by {manifest.target} {built}, and this is {here}; "
                + _rebuild(folder, gpu)
            )
        if manifest.gpu not in (None, gpu.name):
            raise InputError(
                f"the engines were built for {manifest.gpu}, and this is {gpu.name}; "
                + _rebuild(folder, gpu)
            )
        cuda.activate(gpu.number)
        self._engines: dict[str, _Loaded] = {}
        self._runtime = self._api.start(self._api.trt.Runtime)
        self._lock = threading.Lock()

    def open(self) -> GpuDevice:
        return GpuDevice(self._gpu.number, copy_graphs=self._cuda_graphs)

    def _load(self, stage: Stage) -> _Loaded:
        assert stage.engine is not None
        verify(self._folder, self._manifest, [stage.engine.name])
        path = self._folder / stage.engine.name
        engine = self._runtime.deserialize_cuda_engine(path.read_bytes())
        if engine is None:
            raise InputError(
                f"TensorRT cannot load {path}: {self._api.take_errors()}\n"
                f"For another GPU or TensorRT, {_rebuild(self._folder, self._gpu)}."
            )
        key = digest([self._manifest.checksums[stage.engine.name], self._gpu.name])
        return _Loaded(self._api, self._runtime, engine, key)

    def bind(self, device: GpuDevice, stage: Stage, buffers: Mapping[str, Buffer]) -> Launch:
        with self._lock:
            if stage.name not in self._engines:
                self._engines[stage.name] = self._load(stage)
        binding = _Binding(self._api, device, stage, self._engines[stage.name], self._cuda_graphs)
        binding.attach(buffers)
        return binding
