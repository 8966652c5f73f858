"""Whether this machine's driver, GPU and TensorRT can work together, and what to do if not.

`build`, `doctor` and the loading of an engine folder all ask here, before any long work.
docs/install.md gives the same limits as a table.
"""

import platform
import re
import sys
from dataclasses import dataclass
from importlib import metadata
from importlib.util import find_spec

from trt_vos import cuda
from trt_vos.cuda import Gpu
from trt_vos.engines import tensorrt_api
from trt_vos.engines.tensorrt_api import EXTRAS, MODULES, ONNX, RTX, TENSORRT
from trt_vos.errors import InputError

DEVICES = ("auto", "cpu", "cuda", "cuda:N")
TURING = 75  # the oldest GPUs that TensorRT and CUDA 13 take
_RTX_GPUS, _RTX_LATER_GPUS = (TURING, 80, 86, 89), 120
_OLDEST_RELEASE = {TENSORRT: (10, 13), RTX: (1, 7)}
_OLDEST_DRIVER = {TENSORRT: (12, 2), RTX: (12, 9)}  # by the CUDA version that it reports
_DRIVER_NAMES = {(12, 2): 535, (12, 9): 575, (13, 0): 580}
_BINDINGS_13_DRIVER = (12, 8)  # cuda-bindings 13 times events with a function that came then
_BINDINGS_12 = "pip install 'cuda-bindings<13'"


@dataclass(frozen=True)
class Obstacle:
    cause: str
    remedy: str

    def __str__(self) -> str:
        return f"{self.cause}; {self.remedy}"


def installed_version(package: str) -> str | None:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return None


def _release(version: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", version)[:2]))


def _is_jetson() -> bool:
    return "tegra" in platform.release()


def find_gpu(device: str) -> Gpu | None:
    """The GPU that a device's name stands for; None for the CPU."""
    kind, _, number = device.partition(":")
    # "auto:N", which a batch gives its workers, is GPU N if a back end can use it.
    if device not in DEVICES[:3] and not (kind in ("cuda", "auto") and number.isdecimal()):
        raise InputError(f"there is no device {device!r}; choose from {', '.join(DEVICES)}")
    if kind == "cpu":
        return None
    try:
        gpus = cuda.gpus()
    except cuda.CudaError as error:
        if kind == "auto":
            return None
        raise InputError(f"cannot use {device}: {error}; use --device cpu") from error
    if int(number or 0) >= len(gpus):
        raise InputError(f"cannot use {device}: the last GPU here is cuda:{len(gpus) - 1}")
    return gpus[int(number or 0)]


def why_no_gpu() -> str:
    """Why `find_gpu` gave None."""
    try:
        cuda.gpus()
    except cuda.CudaError as error:
        return str(error)
    return "the CPU was asked for"


def _old_driver(gpu: Gpu, what: str, needed: tuple[int, int], otherwise: str = "") -> Obstacle:
    update = f"update the driver to {_DRIVER_NAMES[needed]} or later"
    cause = f"{what} needs CUDA {needed[0]}.{needed[1]}, and the driver has CUDA {gpu.cuda_version}"
    return Obstacle(cause, f"{otherwise}, or {update}" if otherwise else update)


def gpu_obstacle(gpu: Gpu) -> Obstacle | None:
    """What keeps every back end from this GPU."""
    if gpu.capability < TURING:
        return Obstacle(
            f"{gpu.name} is sm_{gpu.capability}, and sm_{TURING} (Turing) is the oldest that works",
            "use the CPU, with --device cpu",
        )
    if gpu.driver < _OLDEST_DRIVER[TENSORRT]:
        return _old_driver(gpu, "trt-vos", _OLDEST_DRIVER[TENSORRT])
    return None


def _suits(target: str, gpu: Gpu) -> bool:
    """Whether some wheel of this TensorRT runs on the GPU with its present driver."""
    is_listed = gpu.capability in _RTX_GPUS or gpu.capability >= _RTX_LATER_GPUS
    return gpu.driver >= _OLDEST_DRIVER[target] and (target == TENSORRT or is_listed)


def _wheels(target: str) -> dict[int, list[str]]:
    """A TensorRT's installed packages, by the CUDA version that they are for."""
    names = {major: f"{target}-cu{major}" for major in (12, 13)}
    return {
        major: [name, f"{name}-libs", f"{name}-bindings"]
        for major, name in names.items()
        if installed_version(f"{name}-bindings")
    }


def _how_to_install(target: str, gpu: Gpu | None) -> str:
    if target == TENSORRT and _is_jetson():
        return "use JetPack's own TensorRT, from JetPack 7 on, in a --system-site-packages venv"
    is_cuda_12 = gpu is not None and gpu.driver[0] == 12
    commands = [f"pip install '.[{EXTRAS[target]}{'-cu12' * is_cuda_12}]'"]
    # The wheels for CUDA 12 and 13 overwrite each other's files.
    if present := [name for names in _wheels(target).values() for name in names]:
        commands.insert(0, f"pip uninstall -y {target} {' '.join(present)}")
    if gpu and gpu.driver < _BINDINGS_13_DRIVER:
        commands.append(_BINDINGS_12)
    return f"run `{' && '.join(commands)}`"


def _rtx_obstacle(gpu: Gpu) -> Obstacle:
    instead = "build with --target tensorrt"
    if _package_obstacle(TENSORRT, gpu):
        instead = f"{_how_to_install(TENSORRT, gpu)} and {instead}"
    if gpu.driver < _OLDEST_DRIVER[RTX]:
        return _old_driver(gpu, RTX, _OLDEST_DRIVER[RTX], instead)
    return Obstacle(f"{RTX} does not run on {gpu.name} (sm_{gpu.capability})", instead)


def _package_obstacle(target: str, gpu: Gpu | None) -> Obstacle | None:
    install, wheels = _how_to_install(target, gpu), _wheels(target)
    if not tensorrt_api.is_installed(target):
        return Obstacle(f"{target} is not installed", install)
    if len(wheels) > 1:
        return Obstacle(f"{target} is installed for both CUDA 12 and 13", install)
    if gpu and 13 in wheels and gpu.driver < (13, 0):
        return _old_driver(gpu, f"this {target}", (13, 0), f"for the CUDA 12 wheels, {install}")
    try:
        found = tensorrt_api.load(target).version
    except (ImportError, OSError, RuntimeError) as error:
        return Obstacle(f"{target} does not load ({error})", install)
    if _release(found) < _OLDEST_RELEASE[target]:
        oldest = ".".join(map(str, _OLDEST_RELEASE[target]))
        return Obstacle(f"{target} {found} is older than {oldest}", install)
    return None


def tensorrt_obstacle(target: str, gpu: Gpu | None) -> Obstacle | None:
    """What keeps a TensorRT from building and running on `gpu`, or from building with none."""
    if gpu is None:
        if target == TENSORRT and tensorrt_api.is_installed(target):
            return Obstacle(
                f"tensorrt builds only on a GPU, and {why_no_gpu()}", f"use --target {RTX}"
            )
        return _package_obstacle(target, None)
    if found := gpu_obstacle(gpu):
        return found
    if found := _package_obstacle(target, gpu) if _suits(target, gpu) else _rtx_obstacle(gpu):
        return found
    bindings = installed_version("cuda-bindings") or "12"
    if gpu.driver < _BINDINGS_13_DRIVER and _release(bindings) >= (13,):
        return _old_driver(gpu, f"cuda-bindings {bindings}", (13, 0), f"run `{_BINDINGS_12}`")
    return None


def cuda_provider_obstacle(gpu: Gpu, built_for: str) -> Obstacle | None:
    """What keeps an ONNX Runtime that was built for some CUDA version from this GPU."""
    if gpu_obstacle(gpu) is None and gpu.driver < (13, 0) <= _release(built_for):
        return _old_driver(gpu, "ONNX Runtime's CUDA provider", (13, 0), "use TensorRT")
    return gpu_obstacle(gpu)


def triton_obstacle() -> Obstacle | None:
    """What keeps the plugins' kernels from being compiled."""
    if find_spec("triton") is not None:
        return None
    cause = "the Triton compiler, which makes the plugins' kernels,"
    if sys.platform != "linux":
        return Obstacle(f"{cause} installs only on Linux", "pass --no-plugins")
    remedy = "run `pip install '.[engines]'`, or pass --no-plugins"
    return Obstacle(f"{cause} is not installed", remedy)


def default_target(gpu: Gpu | None) -> tuple[str, str]:
    """The best target here, and why. Where a remedy exists, it is the one that the remedy needs."""
    installed = list(filter(tensorrt_api.is_installed, MODULES))
    if not installed:
        return ONNX, "neither tensorrt nor tensorrt-rtx is installed, so no engines are built"
    if gpu is None:
        if RTX in installed:
            return RTX, "it builds without a GPU"
        return ONNX, "tensorrt builds only on a GPU, and tensorrt-rtx is not installed"
    if gpu.capability < TURING:
        return ONNX, f"{gpu.name} is older than sm_{TURING}, so no engines are built"
    for target in installed:
        if tensorrt_obstacle(target, gpu) is None:
            return target, f"it is installed and runs on {gpu.name}"
    return installed[0], "it is installed"
