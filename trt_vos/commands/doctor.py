"""`trt-vos doctor`. It must work in a broken installation, so it imports little up front."""

import argparse
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from importlib.metadata import PackageNotFoundError, version
from typing import Literal

from trt_vos.commands.printing import print_json, print_table
from trt_vos.plugins import cuda, tensorrt_api

_ORT_WHEELS = ("onnxruntime", "onnxruntime-gpu", "onnxruntime-directml", "onnxruntime-openvino")
_OLDEST_GPU = 75
_RTX_UNLISTED = (90,)
# y = Abs(x), of one float, as ONNX bytes: the runtime has no onnx package to write it with.
_PROBE = (
    b'\x08\x08:2\n\x0b\n\x01x\x12\x01y"\x03Abs\x12\x01gZ\x0f\n\x01x\x12\n\n\x08\x08\x01\x12\x04\n\x02'
    b"\x08\x01b\x0f\n\x01y\x12\n\n\x08\x08\x01\x12\x04\n\x02\x08\x01B\x02\x10\r"
)


@dataclass(frozen=True)
class Item:
    subject: str
    status: Literal["ok", "note", "problem"]
    found: str
    remedy: str = ""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """It has none of its own."""


def _version(package: str) -> str | None:
    try:
        return version(package)
    except PackageNotFoundError:
        return None


def _hardware(gpus: list[tuple[str, int]]) -> Iterator[Item]:
    release = cuda.call("cuDriverGetVersion")
    found = f"for CUDA {release // 1000}.{release % 1000 // 10}"
    needed = int((_version("cuda-bindings") or "12").partition(".")[0])
    if release // 1000 < needed:
        yield Item(
            "driver", "problem", found, f"the wheels are for CUDA {needed}: update the driver"
        )
    else:
        yield Item("driver", "ok", found)
    for number, (name, capability) in enumerate(gpus):
        subject, found = f"GPU {number}", f"{name}, sm_{capability}"
        if capability < _OLDEST_GPU:
            yield Item(
                subject, "problem", found, f"TensorRT needs sm_{_OLDEST_GPU}; use --device cpu"
            )
        elif capability in _RTX_UNLISTED and not tensorrt_api.is_installed(tensorrt_api.TENSORRT):
            yield Item(subject, "problem", found, "it needs tensorrt: pip install '.[tensorrt]'")
        else:
            yield Item(subject, "ok", found)


def _tensorrt(has_gpu: bool) -> Iterator[Item]:
    targets = list(filter(tensorrt_api.is_installed, tensorrt_api.MODULES))
    if not targets:
        remedy = "pip install '.[tensorrt]', or '.[rtx]' to build without a GPU"
        yield Item("TensorRT", "problem" if has_gpu else "note", "not installed", remedy)
    for target in targets:
        try:
            yield Item(target, "ok", tensorrt_api.load(target).version)
        except (ImportError, OSError, RuntimeError) as error:
            remedy = f"pip install --force-reinstall {target}"
            yield Item(target, "problem", f"does not load: {error}", remedy)


def _onnxruntime(has_gpu: bool) -> Iterator[Item]:
    wheels = {name: found for name in _ORT_WHEELS if (found := _version(name))}
    listed = ", ".join(f"{name} {found}" for name, found in wheels.items()) or "none"
    reinstall = f"pip uninstall -y {' '.join(wheels) or 'onnxruntime'} && pip install ."
    if len(wheels) == 1:
        yield Item("ONNX Runtime wheel", "ok", listed)
    else:
        yield Item("ONNX Runtime wheel", "problem", f"{listed}; there must be one", reinstall)
    try:
        import onnxruntime

        from trt_vos.runtime.backends.onnxruntime import CPU, CUDA, cuda_obstacle

        onnxruntime.InferenceSession(_PROBE, providers=[CPU])
    except (ImportError, AttributeError, OSError) as error:
        yield Item("provider in use", "problem", f"ONNX Runtime does not load: {error}", reinstall)
        return
    obstacle = cuda_obstacle(_PROBE, 0)
    if has_gpu and obstacle:
        yield Item("provider in use", "note", f"{CPU}: {obstacle}", "pip install '.[cuda]'")
    else:
        yield Item("provider in use", "ok", CPU if obstacle else CUDA)


def examine() -> list[Item]:
    try:
        gpus = cuda.gpus()
        items = list(_hardware(gpus))
    except cuda.CudaError as error:
        gpus, remedy = [], "everything runs on the CPU; for a GPU, install NVIDIA's driver"
        items = [Item("GPU", "note", str(error), remedy)]
    items += [*_tensorrt(bool(gpus)), *_onnxruntime(bool(gpus))]
    for package, purpose in (("torch", "export models"), ("triton", "compile the plugins")):
        if found := _version(package):
            items.append(Item(package, "ok", found))
        else:
            items.append(
                Item(package, "note", "not installed", f"to {purpose}: pip install '.[build]'")
            )
    return items


def run(options: argparse.Namespace) -> int:
    items = examine()
    if options.json:
        print_json([asdict(item) for item in items])
    else:
        print_table(("subject", "status", "found", "remedy"), (asdict(x).values() for x in items))
    return int(any(item.status == "problem" for item in items))
