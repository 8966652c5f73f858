"""The CPU as a device: buffers are arrays, and work is done when it is queued."""

import time
from collections.abc import Sequence
from typing import Any

import numpy as np

from trt_vos.runtime.backends.contract import Buffer
from trt_vos.runtime.backends.planes import Plane


def array_of(buffer: Buffer) -> np.ndarray:
    assert buffer.array is not None
    return buffer.array


class HostStopwatch:
    def start(self) -> None:
        self._began = time.perf_counter()

    def stop(self) -> None:
        self._ended = time.perf_counter()

    def seconds(self) -> float:
        return self._ended - self._began


class HostDevice:
    is_host = True

    def branch(self, *, is_private: bool = False) -> "HostDevice":
        return self

    def activate(self) -> None:
        """Every thread can use the host."""

    def allocate(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Buffer:
        array = np.zeros(shape, dtype)  # pages that are never written take no memory
        return Buffer(array.ctypes.data, shape, dtype, array)

    def upload(self, buffer: Buffer, array: np.ndarray) -> None:
        array_of(buffer)[...] = array

    write = upload

    def upload_frame(self, buffer: Buffer, planes: Sequence[Plane]) -> None:
        for part, plane in buffer.parts(planes):
            self.upload(part, plane[:, :])

    def download(self, buffer: Buffer) -> np.ndarray:
        return array_of(buffer).copy()

    read = download

    def copy(self, target: Buffer, source: Buffer) -> None:
        array_of(target)[...] = array_of(source).reshape(target.shape)

    def clear(self, buffer: Buffer) -> None:
        array_of(buffer).fill(0)

    def stopwatch(self) -> HostStopwatch:
        return HostStopwatch()

    def synchronize(self) -> None:
        """Nothing is ever pending."""

    finish = forget_transfers = synchronize

    def close(self) -> None:
        """An array goes with its last buffer."""
