"""Buffers and bound stages on a back end, and the queue on which trackers take turns."""

import math
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, Self, TypeVar

import numpy as np

from trt_vos.engines.manifest import CHECKSUM, Stage, Tensor
from trt_vos.errors import NonFinite
from trt_vos.runtime.backends.contract import Backend, Buffer, Device, Stopwatch

_KEPT_FRAME_SIZES = 4  # after their last tracker has closed
Kept = TypeVar("Kept")


def dtype_on(backend: Backend, tensor: Tensor) -> np.dtype[Any]:
    return backend.float_type if tensor.dtype == "float" else np.dtype(tensor.dtype)


@dataclass(frozen=True)
class _Run:
    stage: str
    stopwatch: Stopwatch
    checksum: np.ndarray | None


@dataclass
class Account:
    """What one tracker's turns have cost, and any failure that it has yet to hear of."""

    seconds: dict[str, float] = field(default_factory=lambda: defaultdict(float))  # by role
    failure: NonFinite | None = None


class Queue:
    """The work of one tracker at a time, since all of them use the same buffers."""

    def __init__(self, device: Device) -> None:
        self._device, self._lock = device, threading.RLock()
        self.account = Account()
        self._pending: list[_Run] = []
        self._stopwatches: list[Stopwatch] = []

    @contextmanager
    def turn(self, account: Account) -> Iterator[None]:
        with self._lock:
            self._device.activate()
            if account is not self.account and self._pending:
                self._settle()
            self.account = account
            yield

    def run(self, stage: str, launch: Callable[[], np.ndarray | None]) -> None:
        """Queue and time a stage. `launch` queues it, and returns the download of any checksum."""
        if len(self._stopwatches) == len(self._pending):
            self._stopwatches.append(self._device.stopwatch())
        stopwatch = self._stopwatches[len(self._pending)]
        stopwatch.start()
        checksum = launch()
        stopwatch.stop()
        self._pending.append(_Run(stage, stopwatch, checksum))

    def _settle(self) -> None:
        runs, self._pending = self._pending, []
        self._device.finish()
        for run in runs:
            if run.checksum is not None and not math.isfinite(run.checksum[0]):
                self.account.failure = self.account.failure or NonFinite(run.stage)
            self.account.seconds[run.stage.rpartition("-")[0]] += run.stopwatch.seconds()

    def finish(self) -> None:
        """Wait for the queue, and check what ran."""
        self._settle()
        failure, self.account.failure = self.account.failure, None
        if failure:
            raise failure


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
        return self._device.download(self[name])

    def run(self, **filled: int) -> None:
        def launch() -> np.ndarray | None:
            self._launch(filled)
            return self.download(CHECKSUM) if CHECKSUM in self.buffers else None

        self.holds = None
        self._queue.run(self.stage.name, launch)


class Workspace:
    """The buffers and bound stages of a back end.

    It lasts until its last user releases it. Whoever makes it is the first user.

    What depends on the size of the video's frames lives in a workspace of its own, on the same
    queue, so that a server that meets many sizes can let go of them.
    """

    def __init__(self, backend: Backend, trunk: "Workspace | None" = None) -> None:
        self.backend = backend
        self.device: Device = trunk.device.branch() if trunk else backend.open()
        self.queue: Queue = trunk.queue if trunk else Queue(self.device)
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
