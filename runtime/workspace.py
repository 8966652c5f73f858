"""One tracker's buffers and bound stages on a back end."""

import math
import time
from collections import defaultdict
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from trt_vos.engines.manifest import CHECKSUM, OBJECTS, Stage, Tensor
from trt_vos.errors import NonFinite
from trt_vos.runtime.backends.contract import Backend, Buffer, Stopwatch


def dtype_on(backend: Backend, tensor: Tensor) -> np.dtype[Any]:
    return backend.float_type if tensor.dtype == "float" else np.dtype(tensor.dtype)


def _shape(stage: Stage, tensor: Tensor, sizes: Mapping[str, int]) -> tuple[int, ...]:
    return tuple(sizes[s] if isinstance(s, str) else s for s in stage.gpu_shape(tensor))


@dataclass(frozen=True)
class _Run:
    stage: str
    stopwatch: Stopwatch
    checksum: np.ndarray | None


class Call:
    """A stage, bound for good to its buffers."""

    def __init__(self, workspace: "Workspace", stage: Stage, buffers: dict[str, Buffer]) -> None:
        self.stage, self.buffers = stage, buffers
        self._workspace = workspace
        self._launch = workspace.backend.bind(workspace.device, stage, buffers)

    def __getitem__(self, name: str) -> Buffer:
        return self.buffers[name]

    @property
    def outputs(self) -> dict[str, Buffer]:
        return {name: self[name] for name in self.stage.outputs if name != CHECKSUM}

    def run(self, **filled: int) -> None:
        workspace = self._workspace
        stopwatch = workspace.next_stopwatch()
        stopwatch.start()
        self._launch(filled)
        stopwatch.stop()
        checksum = workspace.device.download(self[CHECKSUM]) if CHECKSUM in self.buffers else None
        workspace.pending.append(_Run(self.stage.name, stopwatch, checksum))


class CallsBySize:
    """The calls of a stage whose sizes vary. Each is bound when it is first needed.

    They all use the same memory, so the outputs of one must be copied before the next runs.
    """

    def __init__(self, workspace: "Workspace", stage: Stage, given: Mapping[str, Buffer]) -> None:
        self._workspace, self._stage, self._given = workspace, stage, given
        self._largest: dict[str, Buffer] = {}
        self._calls: dict[Hashable, Call] = {}

    def _buffer(self, name: str, tensor: Tensor, sizes: Mapping[str, int]) -> Buffer:
        stage = self._stage
        if name not in self._largest:
            most = {size: limits[2] for size, limits in stage.ranges.items()}
            if len({x for x in tensor.shape if isinstance(x, str)}) > 1:
                most[OBJECTS] = 1  # a batch has no more tokens than one whole frame
            self._largest[name] = self._workspace.allocate(stage, tensor, most)
        return self._largest[name].viewed(_shape(stage, tensor, sizes))

    def get(self, given: Mapping[str, Buffer] | None = None, **sizes: int) -> Call:
        """`given` names further buffers, which are the caller's."""
        given = {**self._given, **(given or {})}
        key = *sizes.items(), *(buffer.address for buffer in given.values())
        if key not in self._calls:
            tensors = (self._stage.inputs | self._stage.outputs).items()
            own = {name: self._buffer(name, x, sizes) for name, x in tensors if name not in given}
            self._calls[key] = self._workspace.bind(self._stage, given | own)
        return self._calls[key]


class Workspace:
    def __init__(self, backend: Backend) -> None:
        self.backend = backend
        self.device = backend.open()
        self.pending: list[_Run] = []
        self._stopwatches: list[Stopwatch] = []
        self.seconds: dict[str, float] = defaultdict(float)  # for each stage, and for "set-up"

    def allocate(self, stage: Stage, tensor: Tensor, sizes: Mapping[str, int]) -> Buffer:
        return self.device.allocate(_shape(stage, tensor, sizes), dtype_on(self.backend, tensor))

    def bind(self, stage: Stage, given: Mapping[str, Buffer], **sizes: int) -> Call:
        """Tensors that `given` does not name get new buffers."""
        began = time.perf_counter()
        buffers = {
            name: given[name] if name in given else self.allocate(stage, tensor, sizes)
            for name, tensor in (stage.inputs | stage.outputs).items()
        }
        call = Call(self, stage, buffers)
        self.seconds["set-up"] += time.perf_counter() - began
        return call

    def next_stopwatch(self) -> Stopwatch:
        if len(self._stopwatches) == len(self.pending):
            self._stopwatches.append(self.device.stopwatch())
        return self._stopwatches[len(self.pending)]

    def finish(self) -> None:
        """Wait for the queue, and check what ran."""
        self.device.synchronize()
        runs, self.pending = self.pending, []
        for run in runs:
            if run.checksum is not None and not math.isfinite(run.checksum[0]):
                raise NonFinite(run.stage)
            self.seconds[run.stage.rpartition("-")[0]] += run.stopwatch.seconds()
