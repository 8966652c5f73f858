"""Checked calls into the CUDA driver."""

from importlib import import_module
from typing import Any


class CudaError(RuntimeError):
    pass


def driver() -> Any:
    return import_module("cuda.bindings.driver")


def call(name: str, *arguments: Any) -> Any:
    """Call a driver function and return its result, if it has one."""
    status, *results = getattr(driver(), name)(*arguments)
    if status == driver().CUresult.CUDA_ERROR_OUT_OF_MEMORY:
        raise CudaError(
            "the GPU is out of memory; track fewer objects, or build with a smaller --size "
            "or --memory-frames"
        )
    if status != driver().CUresult.CUDA_SUCCESS:
        raise CudaError(f"{name} failed with {status.name}")
    return results[0] if results else None


def capability(device: Any) -> int:
    """A device's compute capability as 10 * major + minor."""
    names = driver().CUdevice_attribute
    major = call("cuDeviceGetAttribute", names.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, device)
    minor = call("cuDeviceGetAttribute", names.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, device)
    return 10 * major + minor


def gpus() -> list[tuple[str, int]]:
    """The name and capability of each GPU; raises CudaError with the reason if there is none."""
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
    return [
        (call("cuDeviceGetName", 256, device).split(b"\0")[0].decode(), capability(device))
        for device in devices
    ]


def gpu_names() -> list[str]:
    """For callers that need no reason: the list is empty where there is no GPU."""
    try:
        return [name for name, _ in gpus()]
    except CudaError:
        return []
