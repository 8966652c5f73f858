"""A loaded engine folder, and the choice of back end."""

import os
from pathlib import Path

from trt_vos.engines.folder import read_manifest, verify
from trt_vos.engines.manifest import Manifest
from trt_vos.errors import InputError
from trt_vos.plugins import cuda
from trt_vos.runtime.backends import onnxruntime, tensorrt
from trt_vos.runtime.backends.contract import Backend

BACKENDS = ("auto", "tensorrt", "onnxruntime")
DEVICES = ("auto", "cpu", "cuda", "cuda:N")


def _gpu_number(device: str) -> int:
    kind, _, number = device.partition(":")
    # "auto:N", which a batch gives its workers, is GPU N if a back end can use it.
    if device not in DEVICES[:3] and not (kind in ("cuda", "auto") and number.isdecimal()):
        raise InputError(f"there is no device {device!r}; choose from {', '.join(DEVICES)}")
    if kind == "cuda":
        try:
            count = len(cuda.gpus())
        except cuda.CudaError as error:
            raise InputError(f"cannot use {device}: {error}; use --device cpu") from error
        if int(number or 0) >= count:
            raise InputError(f"cannot use {device}: the last GPU here is cuda:{count - 1}")
    return int(number or 0)


def _choose(
    folder: Path, manifest: Manifest, backend: str, device: str, threads: int
) -> tuple[Backend, str]:
    if backend not in BACKENDS:
        raise InputError(f"there is no back end {backend!r}; choose from {', '.join(BACKENDS)}")
    gpu = _gpu_number(device)
    on_cpu = "the CPU was asked for" if device == "cpu" else None
    reasons = []
    if backend != "onnxruntime":
        obstacle = on_cpu or tensorrt.obstacle(folder, manifest)
        if obstacle is None:
            loaded = tensorrt.TensorRtBackend(folder, manifest, gpu)
            return loaded, f"{manifest.target} on {cuda.gpus()[gpu][0]}"
        if backend == "tensorrt":
            raise InputError(
                f"cannot use TensorRT: {obstacle}\n--backend onnxruntime runs without it."
            )
        reasons.append(obstacle)
    probe = manifest.networks[0].stages["resize"].gpu_graph
    verify(folder, manifest, [probe])
    obstacle = on_cpu or onnxruntime.cuda_obstacle(folder / probe, gpu)
    if obstacle and device.startswith("cuda"):
        raise InputError(f"cannot use {device}: {obstacle}")
    if obstacle and obstacle not in reasons:
        reasons.append(obstacle)
    place = "the CPU" if obstacle else cuda.gpus()[gpu][0]
    chosen = onnxruntime.OnnxRuntimeBackend(folder, manifest, None if obstacle else gpu, threads)
    return chosen, f"ONNX Runtime on {place}" + (f" ({'; '.join(reasons)})" if reasons else "")


class Engine:
    """An engine folder, loaded once. Trackers on any threads may share it.

    `backend` is "auto", "tensorrt" or "onnxruntime", and `device` "auto", "cpu", "cuda" or
    "cuda:N". `threads` limits the CPU threads of ONNX Runtime; 0 means one for each core.
    """

    def __init__(
        self,
        folder: str | os.PathLike[str],
        backend: str = "auto",
        *,
        device: str = "auto",
        threads: int = 0,
    ) -> None:
        self._manifest = read_manifest(Path(folder))
        self._backend, self._reason = _choose(
            Path(folder), self._manifest, backend, device, threads
        )

    @property
    def model(self) -> str:
        return self._manifest.model

    @property
    def backend(self) -> str:
        """The back end in use: "tensorrt" or "onnxruntime"."""
        return self._backend.name

    @property
    def description(self) -> str:
        """What runs where and, if that is not TensorRT, why."""
        weights = " with RANDOM WEIGHTS (its masks mean nothing)"
        return f"{self.model}{weights if self._manifest.random_weights else ''}, {self._reason}"


def engine_over(manifest: Manifest, backend: Backend) -> Engine:
    """An engine on a back end of the caller's own, such as PyTorch or a recorder."""
    engine = object.__new__(Engine)
    engine._manifest, engine._backend, engine._reason = manifest, backend, backend.name
    return engine


def parts_of(engine: Engine) -> tuple[Manifest, Backend]:
    return engine._manifest, engine._backend
