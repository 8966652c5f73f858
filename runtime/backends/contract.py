"""What a back end brings: buffers, and a way to run a stage on them. It knows no model."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Protocol

import numpy as np

from trt_vos.engines.manifest import Stage
from trt_vos.runtime.backends.planes import Plane

Arrays = dict[str, np.ndarray]


class Buffer:
    """Memory on a device. A frame makes hundreds of views, so this is kept light."""

    __slots__ = ("address", "array", "dtype", "nbytes", "shape")

    def __init__(
        self,
        address: int,
        shape: tuple[int, ...],
        dtype: np.dtype[Any],
        array: np.ndarray | None = None,
    ) -> None:
        """`array` is the same memory, where it is the host's."""
        self.address, self.shape, self.dtype, self.array = address, shape, dtype, array
        self.nbytes = math.prod(shape) * dtype.itemsize

    def rows(self, start: int, count: int = 1) -> "Buffer":
        """A view of part of the first axis."""
        assert 0 <= start <= start + count <= self.shape[0]
        address = self.address + start * self.nbytes // self.shape[0]
        array = None if self.array is None else self.array[start : start + count]
        return Buffer(address, (count, *self.shape[1:]), self.dtype, array)

    def parts(self, planes: Sequence[Plane]) -> Iterator[tuple["Buffer", Plane]]:
        """Each of a frame's planes, with its place in this buffer."""
        flat, start = self.viewed((self.nbytes,)), 0
        for plane in planes:
            yield flat.rows(start, size := math.prod(plane.shape)).viewed(plane.shape), plane
            start += size

    def viewed(self, shape: tuple[int, ...]) -> "Buffer":
        """A view of the first elements, in another shape."""
        view = Buffer(self.address, shape, self.dtype)
        assert view.nbytes <= self.nbytes
        if self.array is not None:
            view.array = self.array.reshape(-1)[: math.prod(shape)].reshape(shape)
        return view


class Device(Protocol):
    """Memory and a queue. Work runs in order, and is done after `synchronize`."""

    is_host: bool

    def branch(self, *, is_private: bool = False) -> "Device":
        """A device on the same queue, with memory of its own that can be closed earlier.

        A private one keeps its downloads through the `finish` of others, until `forget_transfers`.
        """

    def activate(self) -> None:
        """Make the device usable from the calling thread."""

    def allocate(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Buffer:
        """A buffer of zeros that lives until `close`."""

    def upload(self, buffer: Buffer, array: np.ndarray) -> None:
        """The caller may change `array` as soon as this returns."""

    def upload_frame(self, buffer: Buffer, planes: Sequence[Plane]) -> None:
        """One plane after another. Those on a GPU must stay as they are until the next wait."""

    def download(self, buffer: Buffer) -> np.ndarray:
        """An array that is filled by `finish`, and stays so until more work is queued."""

    def read(self, buffer: Buffer) -> np.ndarray:
        """Wait for the queue, and copy a buffer that is seldom read."""

    def write(self, buffer: Buffer, array: np.ndarray) -> None:
        """Wait for the queue, and fill a buffer that is seldom written."""

    def copy(self, target: Buffer, source: Buffer) -> None: ...

    def clear(self, buffer: Buffer) -> None: ...

    def stopwatch(self) -> "Stopwatch": ...

    def synchronize(self) -> None:
        """Wait for the queue. The arrays of earlier downloads stay as they are."""

    def finish(self) -> None:
        """Wait for the queue. The caller reads its downloads before it queues more work."""

    def forget_transfers(self) -> None:
        """Let later transfers use the memory of those that have been waited for."""

    def close(self) -> None: ...


class Stopwatch(Protocol):
    def start(self) -> None: ...

    def stop(self) -> None: ...

    def seconds(self) -> float:
        """Valid once the device has been synchronised."""


# Queues a stage. It takes how many slots of each of the bank's dimensions are filled.
Launch = Callable[[Mapping[str, int]], None]


class Backend(Protocol):
    """Loaded stages, which trackers on several threads may share."""

    name: str
    float_type: np.dtype[Any]

    def open(self) -> Device: ...

    def bind(self, device: Any, stage: Stage, buffers: Mapping[str, Buffer]) -> Launch: ...


def filled_part(
    stage: Stage, buffers: Mapping[str, Buffer], filled: Mapping[str, int]
) -> dict[str, Buffer]:
    """A stage's inputs without the bank's empty slots."""
    return {
        name: buffers[name].rows(0, filled[str(tensor.shape[0])])
        if tensor.shape[0] in stage.bank_dims
        else buffers[name]
        for name, tensor in stage.inputs.items()
    }


def sizes_of(stage: Stage, buffers: Mapping[str, Buffer]) -> dict[str, int]:
    """The value of each size that varies, where a stage is bound to these buffers."""
    return {
        size: value
        for name, tensor in stage.inputs.items()
        for size, value in zip(tensor.shape, buffers[name].shape, strict=True)
        if isinstance(size, str)
    }
