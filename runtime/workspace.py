"""One tracker's buffers and bound stages on a back end."""

import math
import time
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import numpy as np

from trt_vos.engines.manifest import CHECKSUM, Stage, Tensor
from trt_vos.errors import NonFinite
from trt_vos.runtime.backends.contract import Backend, Buffer


def dtype_on(backend: Backend, tensor: Tensor) -> np.dtype[Any]:
    return backend.float_type if tensor.dtype == "float" else np.dtype(tensor.dtype)


class Call:
    """A stage, bound for good to its buffers."""

    def __init__(self, workspace: "Workspace", stage: Stage, buffers: dict[str, Buffer]) -> None:
        self.stage, self.buffers = stage, buffers
        self._workspace = workspace
        self._launch = workspace.backend.bind(workspace.device, stage, buffers)
        self._stopwatch = workspace.device.stopwatch()
        self._checksum: np.ndarray | None = None

    def __getitem__(self, name: str) -> Buffer:
        return self.buffers[name]

    @property
    def outputs(self) -> dict[str, Buffer]:
        return {name: self[name] for name in self.stage.outputs if name != CHECKSUM}

    def run(self, **filled: int) -> None:
        workspace = self._workspace
        if self in workspace.pending:
            workspace.finish()
        self._stopwatch.start()
        self._launch(filled)
        self._stopwatch.stop()
        if CHECKSUM in self.buffers:
            self._checksum = workspace.device.download(self[CHECKSUM])
        workspace.pending.append(self)

    def settle(self) -> float:
        """Check the finished run, and return how long it took."""
        if self._checksum is not None and not math.isfinite(self._checksum[0]):
            raise NonFinite(self.stage.name)
        return self._stopwatch.seconds()


class Workspace:
    def __init__(self, backend: Backend) -> None:
        self.backend = backend
        self.device = backend.open()
        self.pending: list[Call] = []
        self.seconds: dict[str, float] = defaultdict(float)  # for each stage, and for "set-up"

    def allocate(self, stage: Stage, tensor: Tensor, sizes: Mapping[str, int]) -> Buffer:
        shape = tuple(sizes[s] if isinstance(s, str) else s for s in stage.gpu_shape(tensor))
        return self.device.allocate(shape, dtype_on(self.backend, tensor))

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

    def finish(self) -> None:
        self.device.synchronize()
        calls, self.pending = self.pending, []
        for call in calls:
            self.seconds[call.stage.name.rpartition("-")[0]] += call.settle()
