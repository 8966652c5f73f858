"""Buffers and bound stages on a back end."""

import threading
import time
from collections.abc import Callable, Hashable, Mapping
from typing import Any, Self, TypeVar

import numpy as np

from trt_vos.engines.manifest import CHECKSUM, Stage, Tensor
from trt_vos.runtime.backends.contract import Backend, Buffer, Device
from trt_vos.runtime.inference.turns import Queue

_KEPT_FRAME_SIZES = 4  # after their last tracker has closed
Kept = TypeVar("Kept")


def dtype_on(backend: Backend, tensor: Tensor) -> np.dtype[Any]:
    return backend.float_type if tensor.dtype == "float" else np.dtype(tensor.dtype)


class Call:
    """A stage, bound for good to its buffers."""

    def __init__(self, workspace: "Workspace", stage: Stage, buffers: dict[str, Buffer]) -> None:
        self.stage, self.buffers = stage, buffers
        self.holds: Hashable = None  # its caller's name for what its outputs hold
        self._device, self._queue = workspace.device, workspace.queue
        self._launch = workspace.backend.bind(workspace.device, stage, buffers)

    def __getitem__(self, name: str) -> Buffer:
        return self.buffers[name]

    @property
    def outputs(self) -> dict[str, Buffer]:
        return {name: self[name] for name in self.stage.outputs if name != CHECKSUM}

    def upload(self, **arrays: np.ndarray) -> None:
        for name, array in arrays.items():
            self._device.upload(self[name], array.reshape(self[name].shape))

    def download(self, name: str) -> np.ndarray:
        """Read it within this turn. A tracker's own device makes downloads that last longer."""
        return self._device.download(self[name])

    def run(self, **filled: int) -> None:
        self.holds = None
        self._queue.run(self.stage.name, lambda: self._launch(filled), self.buffers.get(CHECKSUM))


class Workspace:
    """The buffers and bound stages of a back end.

    It lasts until its last user releases it. Whoever makes it is the first user.

    What depends on the size of the video's frames lives in a workspace of its own, on the same
    queue, so that a server that meets many sizes can let go of them.
    """

    def __init__(
        self, backend: Backend, trunk: "Workspace | None" = None, *, times_stages: bool = False
    ) -> None:
        """Timing costs a GPU three calls for each stage, so there it must be asked for."""
        self.backend = backend
        self.device: Device = trunk.device.branch() if trunk else backend.open()
        times_stages |= self.device.is_host
        self.queue: Queue = trunk.queue if trunk else Queue(self.device, times_stages)
        self._kept: dict[Hashable, Any] = {}
        self._by_frame_size: dict[tuple[int, int], Workspace] = {}  # the latest is last
        self._users, self._counting = 1, threading.Lock()

    def acquire(self) -> Self:
        with self._counting:
            self._users += 1
        return self

    def release(self) -> None:
        with self._counting:
            self._users -= 1
            if self._users:
                return
        self._kept.clear()
        while self._by_frame_size:
            self._by_frame_size.popitem()[1].release()
        self.device.close()

    def for_frames(self, size: tuple[int, int]) -> "Workspace":
        """The workspace of one size of frame, which the caller must release."""
        sized = self._by_frame_size.pop(size, None) or Workspace(self.backend, self)
        self._by_frame_size[size] = sized
        idle = [x for x, other in self._by_frame_size.items() if other._users == 1 and x != size]
        for oldest in idle[:-_KEPT_FRAME_SIZES]:
            self._by_frame_size.pop(oldest).release()
        return sized.acquire()

    def keep(self, key: Hashable, make: Callable[[], Kept]) -> Kept:
        """What `make` returned when this key was first asked for."""
        if key not in self._kept:
            self._kept[key] = make()
        return self._kept[key]  # type: ignore[no-any-return,unused-ignore]

    def allocate(self, stage: Stage, tensor: Tensor, sizes: Mapping[str, int]) -> Buffer:
        shape = tuple(sizes[x] if isinstance(x, str) else x for x in stage.gpu_shape(tensor))
        return self.device.allocate(shape, dtype_on(self.backend, tensor))

    def bind(self, stage: Stage, given: Mapping[str, Buffer], **sizes: int) -> Call:
        """A new call. Tensors that `given` does not name get new buffers."""
        began = time.perf_counter()
        buffers = {
            name: given[name] if name in given else self.allocate(stage, tensor, sizes)
            for name, tensor in (stage.inputs | stage.outputs).items()
        }
        call = Call(self, stage, buffers)
        self.queue.account.seconds["set-up"] += time.perf_counter() - began
        return call

    def call(self, stage: Stage, given: Mapping[str, Buffer], **sizes: int) -> Call:
        """The one call of a stage at these sizes, which is bound when it is first needed."""
        return self.keep((stage.name, *sizes.items()), lambda: self.bind(stage, given, **sizes))

    def finish(self) -> None:
        self.queue.finish()
