"""Checked calls into the CUDA driver."""

import functools
from dataclasses import dataclass
from importlib import import_module
from typing import Any


class CudaError(RuntimeError):
    pass


@dataclass(frozen=True)
class Gpu:
    number: int
    name: str
    capability: int  # 10 * major + minor
    driver: tuple[int, int]  # the newest CUDA version that the driver takes

    @property
    def cuda_version(self) -> str:
        return f"{self.driver[0]}.{self.driver[1]}"


@functools.cache
def driver() -> Any:
    return import_module("cuda.bindings.driver")


def call(name: str, *arguments: Any) -> Any:
    """Call a driver function and return its result, if it has one."""
    status, *results = getattr(driver(), name)(*arguments)
    if status == driver().CUresult.CUDA_SUCCESS:
        return results[0] if results else None
    if status == driver().CUresult.CUDA_ERROR_OUT_OF_MEMORY:
        raise CudaError(
            "the GPU is out of memory; track fewer objects, or build with a smaller --size "
            "or --memory-frames"
        )
    raise CudaError(f"{name} failed with {status.name}")


@functools.cache
def _primary_context(gpu: int) -> Any:
    """Kept for good, as TensorRT's engines and the plugins' kernels live in it."""
    call("cuInit", 0)
    return call("cuDevicePrimaryCtxRetain", call("cuDeviceGet", gpu))


def activate(gpu: int) -> None:
    """Make this thread's CUDA calls, and TensorRT's, go to one GPU."""
    call("cuCtxSetCurrent", _primary_context(gpu))


def capability(device: Any) -> int:
    """A device's compute capability as 10 * major + minor."""
    names = driver().CUdevice_attribute
    major = call("cuDeviceGetAttribute", names.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, device)
    minor = call("cuDeviceGetAttribute", names.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, device)
    return 10 * major + minor


def driver_version() -> tuple[int, int]:
    major, rest = divmod(call("cuDriverGetVersion"), 1000)
    return major, rest // 10


def gpus() -> list[Gpu]:
    """Raises CudaError with the reason if there is none."""
    try:
        call("cuInit", 0)
    except ImportError as error:
        raise CudaError("cuda-bindings is not installed") from error
    except CudaError:
        raise
    except RuntimeError as error:  # how cuda-bindings reports a missing libcuda
        raise CudaError("no NVIDIA driver was found") from error
    devices = [call("cuDeviceGet", number) for number in range(call("cuDeviceGetCount"))]
    if not devices:
        raise CudaError("the NVIDIA driver sees no GPU")
    names = [call("cuDeviceGetName", 256, device).split(b"\0")[0].decode() for device in devices]
    return [Gpu(n, names[n], capability(x), driver_version()) for n, x in enumerate(devices)]


def gpu_names() -> list[str]:
    """The names of the GPUs. The list is empty where there is none, whatever the reason."""
    try:
        return [gpu.name for gpu in gpus()]
    except CudaError:
        return []
