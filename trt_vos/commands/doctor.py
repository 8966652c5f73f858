"""`trt-vos doctor`. It must work in a broken installation, so it imports little up front."""

import argparse
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from typing import Literal

from trt_vos import cuda
from trt_vos.commands.printing import print_json, print_table
from trt_vos.cuda import Gpu
from trt_vos.engines import requirements, tensorrt_api
from trt_vos.engines.requirements import Obstacle

EXAMPLES = """\
trt-vos doctor         # list what is installed, and how to fix each problem
trt-vos doctor --json  # print the same as JSON, for a script or a bug report
"""
Status = Literal["ok", "note", "problem"]
_ORT_WHEELS = ("onnxruntime", "onnxruntime-gpu", "onnxruntime-directml", "onnxruntime-openvino")


@dataclass(frozen=True)
class Item:
    subject: str
    status: Status
    found: str
    remedy: str = ""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """It has none of its own."""


def _verdict(subject: str, found: str, obstacle: Obstacle | None, status: Status) -> Item:
    if obstacle is None:
        return Item(subject, "ok", found)
    return Item(subject, status, obstacle.cause, obstacle.remedy)


def _tensorrt(gpu: Gpu | None, suffix: str) -> Iterator[Item]:
    installed = list(filter(tensorrt_api.is_installed, tensorrt_api.MODULES))
    targets = installed or [tensorrt_api.TENSORRT if gpu else tensorrt_api.RTX]
    obstacles = {target: requirements.tensorrt_obstacle(target, gpu) for target in targets}
    is_needed = gpu is not None or tensorrt_api.RTX in installed
    status: Status = "problem" if is_needed and all(obstacles.values()) else "note"
    for target, obstacle in obstacles.items():
        found = "" if obstacle else tensorrt_api.load(target).version
        yield _verdict(target + suffix, found, obstacle, status)


def _onnxruntime(gpu: Gpu | None) -> Iterator[Item]:
    wheels = {x: found for x in _ORT_WHEELS if (found := requirements.installed_version(x))}
    listed = ", ".join(f"{name} {found}" for name, found in wheels.items()) or "none"
    reinstall = f"pip uninstall -y {' '.join(wheels) or 'onnxruntime'} && pip install ."
    if len(wheels) == 1:
        yield Item("ONNX Runtime wheel", "ok", listed)
    else:
        yield Item("ONNX Runtime wheel", "problem", f"{listed}; there must be one", reinstall)
    try:
        import onnxruntime

        from trt_vos.runtime.backends.onnxruntime import CPU, CUDA, PROBE, cuda_obstacle, run_probe

        run_probe(onnxruntime.InferenceSession(PROBE, providers=[CPU]))
    except (ImportError, AttributeError, OSError) as error:
        yield Item("provider in use", "problem", f"ONNX Runtime does not load: {error}", reinstall)
        return
    if gpu and (obstacle := cuda_obstacle(gpu)):
        yield Item("provider in use", "note", f"{CPU}: {obstacle.cause}", obstacle.remedy)
    else:
        yield Item("provider in use", "ok", CUDA if gpu else CPU)


def examine() -> list[Item]:
    try:
        gpus = cuda.gpus()
        items = [Item("driver", "ok", f"for CUDA {gpus[0].cuda_version}")]
    except cuda.CudaError as error:
        gpus, remedy = [], "everything runs on the CPU; for a GPU, install NVIDIA's driver"
        items = [Item("GPU", "note", str(error), remedy), *_tensorrt(None, "")]
    for gpu in gpus:
        found, obstacle = f"{gpu.name}, sm_{gpu.capability}", requirements.gpu_obstacle(gpu)
        items.append(_verdict(f"GPU {gpu.number}", found, obstacle, "problem"))
        if obstacle is None:
            items += _tensorrt(gpu, f" on GPU {gpu.number}" if len(gpus) > 1 else "")
    items += _onnxruntime(gpus[0] if gpus else None)
    torch, triton = map(requirements.installed_version, ("torch", "triton"))
    no_torch = Obstacle("not installed", "to export models, run `pip install '.[build]'`")
    items.append(_verdict("torch", str(torch), None if torch else no_torch, "note"))
    items.append(
        _verdict("the Triton compiler", str(triton), requirements.triton_obstacle(), "note")
    )
    return items


def run(options: argparse.Namespace) -> int:
    items = examine()
    if options.json:
        print_json([asdict(item) for item in items])
    else:
        print_table(("subject", "status", "found", "remedy"), (asdict(x).values() for x in items))
    return int(any(item.status == "problem" for item in items))
