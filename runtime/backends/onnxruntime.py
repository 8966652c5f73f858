"""The ONNX Runtime back end, on the CPU or on CUDA. Outputs are written straight into buffers."""

import functools
import io
import logging
import threading
from collections.abc import Hashable, Iterator, Mapping
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime as ort

from trt_vos.cuda import Gpu
from trt_vos.engines.folder import verify
from trt_vos.engines.manifest import Manifest, Stage
from trt_vos.engines.requirements import Obstacle, cuda_provider_obstacle
from trt_vos.errors import InputError
from trt_vos.runtime.backends.contract import Buffer, Device, Launch, filled_part, sizes_of
from trt_vos.runtime.backends.gpu import GpuDevice
from trt_vos.runtime.backends.host import HostDevice

CPU, CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"
# y = Conv(x, x) as ONNX bytes, since the runtime has no onnx package to write it with. cuDNN is
# loaded only when a convolution runs.
PROBE = (
    b'\x08\x08:*\n\x0f\n\x01x\n\x01x\x12\x01y"\x04Conv\x12\x01g'
    b"Z\t\n\x01x\x12\x04\n\x02\x08\x01b\t\n\x01y\x12\x04\n\x02\x08"
    b"\x01B\x04\n\x00\x10\r"
)
# Flash, memory-efficient and plain attention. This leaves out the kernels taken from TensorRT.
_FP32_ATTENTION_KERNELS = 1 | 2 | 16

_log = logging.getLogger(__name__)


@functools.cache
def _share_one_arena() -> None:
    """Stages run in turn, so one pool of working memory serves them all."""
    memory = ort.OrtMemoryInfo(
        "Cpu", ort.OrtAllocatorType.ORT_ARENA_ALLOCATOR, 0, ort.OrtMemType.DEFAULT
    )
    ort.create_and_register_allocator(memory, ort.OrtArenaCfg({"arena_extend_strategy": 0}))


def session_options(threads: int = 0) -> Any:
    _share_one_arena()
    options = ort.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    options.enable_mem_pattern = False  # a pattern is one more block for each size of the bank
    options.add_session_config_entry("session.use_env_allocators", "1")
    # Each stage has its own threads, and those of the last must not spin beside the next.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    return options


def run_probe(session: Any) -> None:
    session.run(None, {"x": np.ones((1, 1, 3, 3), np.float32)})


@contextmanager
def _printing_to_log() -> Iterator[None]:
    """ONNX Runtime prints its troubles with CUDA on stdout, which is for results."""
    with redirect_stdout(io.StringIO()) as printed:
        yield
    if text := printed.getvalue().strip():
        _log.debug("ONNX Runtime: %s", text)


def cuda_session(model: str | bytes, gpu: int) -> Any:
    settings = {"device_id": gpu, "use_tf32": 0, "sdpa_kernel": _FP32_ATTENTION_KERNELS}
    with _printing_to_log():
        session = ort.InferenceSession(model, session_options(), [(CUDA, settings)])
    if CUDA not in session.get_providers():  # it falls back to the CPU with only a warning
        raise InputError("the CUDA provider did not load")
    session.disable_fallback()
    return session


def cuda_obstacle(gpu: Gpu) -> Obstacle | None:
    """Why the CUDA provider cannot run here, or None if it can."""
    if found := cuda_provider_obstacle(gpu, getattr(ort, "cuda_version", "")):
        return found
    if CUDA not in ort.get_available_providers():
        return Obstacle("this onnxruntime has no CUDA provider", "use TensorRT")
    try:
        with _printing_to_log():
            ort.preload_dlls()
        run_probe(cuda_session(PROBE, gpu.number))
    except Exception as error:  # ONNX Runtime's errors share no base class
        cause = f"ONNX Runtime fails on the GPU ({' '.join(str(error).split())[:200]})"
        return Obstacle(cause, "for CUDA's and cuDNN's libraries, run `pip install '.[cuda]'`")
    return None


class OnnxRuntimeBackend:
    name = "onnxruntime"

    def __init__(
        self,
        folder: Path,
        manifest: Manifest,
        gpu: int | None,
        threads: int = 0,
        int8: bool = False,
    ) -> None:
        """With `int8`, the CPU runs the int8 graph of each stage that has one."""
        self._folder, self._manifest, self._gpu, self._threads = folder, manifest, gpu, threads
        self._int8 = int8
        is_half = gpu is not None and manifest.precision == "fp16"
        self.float_type = np.dtype(np.float16 if is_half else np.float32)
        self._sessions: dict[Hashable, Any] = {}
        self._lock = threading.Lock()

    def open(self) -> Device:
        return HostDevice() if self._gpu is None else GpuDevice(self._gpu)

    def _load(self, stage: Stage) -> Any:
        on_cpu = (self._int8 and stage.int8_graph) or stage.cpu_graph
        name = on_cpu if self._gpu is None else stage.cuda_graph or stage.gpu_graph
        verify(self._folder, self._manifest, [name])
        path = str(self._folder / name)
        if self._gpu is not None:
            return cuda_session(path, self._gpu)
        return ort.InferenceSession(path, session_options(self._threads), [CPU])

    def bind(self, device: Device, stage: Stage, buffers: Mapping[str, Buffer]) -> Launch:
        # The CUDA provider plans a convolution again whenever its shape changes, so each shape
        # gets a session of its own.
        sizes = sizes_of(stage, buffers) if self._gpu is not None else {}
        key = stage.name, *(sizes.get(name) for name in stage.convolution_dims)
        with self._lock:
            if key not in self._sessions:
                self._sessions[key] = self._load(stage)
        session = self._sessions[key]
        binding = session.io_binding()
        place = ("cpu", 0) if self._gpu is None else ("cuda", self._gpu)

        def attach(bind: Any, chosen: Mapping[str, Buffer]) -> None:
            for name, buffer in chosen.items():
                bind(name, *place, buffer.dtype.type, buffer.shape, buffer.address)

        attach(binding.bind_output, {name: buffers[name] for name in stage.outputs})
        bound: Mapping[str, int] | None = None

        def launch(filled: Mapping[str, int]) -> None:
            nonlocal bound
            # The provider has its own stream, which it waits for before it returns.
            device.synchronize()
            if self._gpu is not None and not stage.cuda_graph:  # it masks the bank's empty slots
                attach(binding.bind_input, {name: buffers[name] for name in stage.inputs})
            # On a GPU, binding copies any input that a CPU node reads, so it is done every time.
            elif self._gpu is not None or filled != bound:
                attach(binding.bind_input, filled_part(stage, buffers, filled))
                bound = filled
            session.run_with_iobinding(binding)

        return launch
