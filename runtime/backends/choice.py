"""Chooses the back end and the device for an engine folder."""

from functools import partial
from pathlib import Path
from typing import NamedTuple

from trt_vos import cuda
from trt_vos.engines.manifest import Manifest, Runner
from trt_vos.engines.requirements import find_gpu, why_no_gpu
from trt_vos.errors import InputError
from trt_vos.runtime.backends import cpu_race, onnxruntime, openvino, tensorrt
from trt_vos.runtime.backends.contract import Backend

BACKENDS = ("auto", "tensorrt", "onnxruntime", "openvino")


class Choice(NamedTuple):
    backend: Backend
    description: str  # it says why no better one was taken
    gpu: int | None = None


def _in_bf16(loaded: Backend, because: str = "") -> Choice:
    return Choice(loaded, f"OpenVINO in bf16 on the CPU{because}")


def _on_cpu(folder: Path, manifest: Manifest, backend: str, threads: int, because: str) -> Choice:
    loaded = onnxruntime.OnnxRuntimeBackend(folder, manifest, None, threads, int8=True)
    # Only a folder that trades exactness for speed has int8 graphs, or gets bf16 unasked.
    if not manifest.networks[0].stages["encode"].int8_graph:
        return Choice(loaded, f"ONNX Runtime on the CPU{because}")
    if backend == "auto" and openvino.obstacle() is None:
        make_bf16 = partial(openvino.OpenVinoBackend, folder, manifest, threads)
        make_int8 = partial(onnxruntime.OnnxRuntimeBackend, folder, manifest, None, threads, True)
        if cpu_race.is_bf16_faster(manifest, openvino.cpu_name(), make_bf16, make_int8):
            return _in_bf16(make_bf16(), because)
    return Choice(loaded, f"int8 with ONNX Runtime on the CPU{because}")


def _as_packed(folder: Path, runner: Runner, backend: str, device: str) -> tuple[str, str]:
    """The back end and the device for a packed folder, which can fall back to no other."""
    own, is_for_gpu = "onnxruntime" if runner == "cuda" else runner, runner in ("tensorrt", "cuda")
    kind, colon, number = device.partition(":")
    if backend not in ("auto", own) or kind == ("cpu" if is_for_gpu else "cuda"):
        raise InputError(
            f"{folder} is packed for {own} on {'a GPU' if is_for_gpu else 'the CPU'} alone; "
            "pack its source again with another --backend or --device"
        )
    if is_for_gpu and not cuda.gpu_names():
        raise InputError(f"{folder} is packed for a GPU, and {why_no_gpu()}")
    if kind != "auto":
        return own, device
    return own, f"cuda{colon}{number}" if is_for_gpu else "cpu"


def choose(
    folder: Path, manifest: Manifest, backend: str, device: str, threads: int, cuda_graphs: bool
) -> Choice:
    if backend not in BACKENDS:
        raise InputError(f"there is no back end {backend!r}; choose from {', '.join(BACKENDS)}")
    if manifest.packed_for:
        backend, device = _as_packed(folder, manifest.packed_for, backend, device)
    if backend == "openvino" and device.startswith("cuda"):
        raise InputError(f"OpenVINO runs on the CPU, not on {device}")
    gpu, reasons = find_gpu(device), []
    if backend == "openvino":
        if missing := openvino.obstacle():
            raise InputError(f"cannot use OpenVINO: {missing}")
        return _in_bf16(openvino.OpenVinoBackend(folder, manifest, threads))
    if backend != "onnxruntime":
        obstacle = tensorrt.obstacle(folder, manifest, gpu) if gpu else why_no_gpu()
        if gpu and obstacle is None:
            loaded = tensorrt.TensorRtBackend(folder, manifest, gpu, cuda_graphs)
            return Choice(loaded, f"{manifest.target} on {gpu.name}", gpu.number)
        if backend == "tensorrt":
            instead = "" if manifest.packed_for else "\n--backend onnxruntime runs without it."
            raise InputError(f"cannot use TensorRT: {obstacle}{instead}")
        reasons.append(str(obstacle))
    if obstacle := onnxruntime.cuda_obstacle(gpu) if gpu else why_no_gpu():
        reasons = list(dict.fromkeys([*reasons, str(obstacle)]))
        if device.startswith("cuda"):
            raise InputError(f"cannot use {device}: {'; '.join(reasons)}")
        gpu = None
    reasons = ["the folder is packed for it"] if manifest.packed_for else reasons
    because = f" ({'; '.join(reasons)})" if reasons else ""
    if gpu is None:
        return _on_cpu(folder, manifest, backend, threads, because)
    chosen = onnxruntime.OnnxRuntimeBackend(folder, manifest, gpu.number, threads)
    return Choice(chosen, f"ONNX Runtime on {gpu.name}{because}", gpu.number)
