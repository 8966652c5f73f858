"""Pictures that are in a GPU's memory already, as NVDEC and PyTorch leave them."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from trt_vos import cuda

DEFAULT_STREAM = 1  # CUDA's handle for it


@dataclass(frozen=True)
class DevicePlane:
    """Finished lines of bytes on a GPU. Slicing it fetches just the lines that are asked for."""

    owner: object  # it keeps the memory alive
    gpu: int
    address: int
    pitch: int  # bytes from one line to the next
    shape: tuple[int, ...]  # height, width and any channels

    @property
    def line_bytes(self) -> int:
        return int(np.prod(self.shape[1:]))

    def _copying(self, lines: range) -> Any:
        copy = cuda.driver().CUDA_MEMCPY2D()
        copy.srcMemoryType = cuda.driver().CUmemorytype.CU_MEMORYTYPE_DEVICE
        copy.srcDevice = self.address + lines.start * self.pitch
        copy.srcPitch, copy.Height = self.pitch * lines.step, len(lines)
        copy.WidthInBytes = copy.dstPitch = self.line_bytes
        return copy

    def copy_to(self, address: int, stream: Any) -> None:
        """Queue a copy of all lines to the same GPU, with no gaps between them."""
        copy = self._copying(range(self.shape[0]))
        copy.dstMemoryType, copy.dstDevice = copy.srcMemoryType, address
        cuda.call("cuMemcpy2DAsync", copy, stream)

    def __getitem__(self, part: tuple[slice, slice]) -> np.ndarray:
        lines = range(self.shape[0])[part[0]]
        array, copy = np.empty((len(lines), *self.shape[1:]), np.uint8), self._copying(lines)
        copy.dstMemoryType = cuda.driver().CUmemorytype.CU_MEMORYTYPE_HOST
        copy.dstHost = array.ctypes.data
        cuda.activate(self.gpu)
        cuda.call("cuMemcpy2D", copy)
        return array[:, part[1]]


Plane = np.ndarray | DevicePlane


def wait_for(gpu: int, stream: int = DEFAULT_STREAM) -> None:
    """Wait until a stream has finished writing a picture."""
    cuda.activate(gpu)
    cuda.call("cuStreamSynchronize", stream)
