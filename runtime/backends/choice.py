"""Chooses the back end and the device for an engine folder."""

from pathlib import Path
from typing import NamedTuple

from trt_vos.engines.manifest import Manifest
from trt_vos.engines.requirements import find_gpu, why_no_gpu
from trt_vos.errors import InputError
from trt_vos.runtime.backends import onnxruntime, openvino, tensorrt
from trt_vos.runtime.backends.contract import Backend

BACKENDS = ("auto", "tensorrt", "onnxruntime", "openvino")


class Choice(NamedTuple):
    backend: Backend
    description: str  # it says why no better one was taken
    gpu: int | None = None


def _in_bf16(folder: Path, manifest: Manifest, threads: int, because: str = "") -> Choice:
    loaded = openvino.OpenVinoBackend(folder, manifest, threads)
    return Choice(loaded, f"OpenVINO in bf16 on the CPU{because}")


def choose(
    folder: Path, manifest: Manifest, backend: str, device: str, threads: int, cuda_graphs: bool
) -> Choice:
    if backend not in BACKENDS:
        raise InputError(f"there is no back end {backend!r}; choose from {', '.join(BACKENDS)}")
    if backend == "openvino" and device.startswith("cuda"):
        raise InputError(f"OpenVINO runs on the CPU, not on {device}")
    gpu, reasons = find_gpu(device), []
    if backend == "openvino":
        if missing := openvino.obstacle():
            raise InputError(f"cannot use OpenVINO: {missing}")
        return _in_bf16(folder, manifest, threads)
    if backend != "onnxruntime":
        obstacle = tensorrt.obstacle(folder, manifest, gpu) if gpu else why_no_gpu()
        if gpu and obstacle is None:
            loaded = tensorrt.TensorRtBackend(folder, manifest, gpu, cuda_graphs)
            return Choice(loaded, f"{manifest.target} on {gpu.name}", gpu.number)
        if backend == "tensorrt":
            raise InputError(
                f"cannot use TensorRT: {obstacle}\n--backend onnxruntime runs without it."
            )
        reasons.append(str(obstacle))
    if obstacle := onnxruntime.cuda_obstacle(gpu) if gpu else why_no_gpu():
        reasons = list(dict.fromkeys([*reasons, str(obstacle)]))
        if device.startswith("cuda"):
            raise InputError(f"cannot use {device}: {'; '.join(reasons)}")
        gpu = None
    because = f" ({'; '.join(reasons)})" if reasons else ""
    # bf16 moves the masks a little, so it is only for folders that trade exactness for speed.
    may_round = backend == "auto" and gpu is None and manifest.networks[0].has_focus
    if may_round and manifest.precision == "fp16" and openvino.obstacle() is None:
        return _in_bf16(folder, manifest, threads, because)
    number = gpu.number if gpu else None
    chosen = onnxruntime.OnnxRuntimeBackend(folder, manifest, number, threads)
    return Choice(chosen, f"ONNX Runtime on {gpu.name if gpu else 'the CPU'}{because}", number)
