"""Notes which stages a tracker runs, and at which sizes."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from trt_vos.engines.manifest import OBJECTS, Network, Stage
from trt_vos.runtime.backends.contract import Backend, Buffer, Device, Launch


@dataclass(frozen=True)
class StageCall:
    stage: Stage
    sizes: Mapping[str, int]  # as it is bound
    filled: Mapping[str, int]  # of the bank's sizes

    @property
    def role(self) -> str:
        return self.stage.name.rpartition("-")[0]


class CallLog:
    """A back end that runs another one."""

    def __init__(self, inner: Backend) -> None:
        self.name, self.float_type, self.open = inner.name, inner.float_type, inner.open
        self._inner = inner
        self._calls: list[StageCall] = []

    def bind(self, device: Device, stage: Stage, buffers: Mapping[str, Buffer]) -> Launch:
        run = self._inner.bind(device, stage, buffers)
        sizes = {
            size: value
            for name, tensor in stage.inputs.items()
            for size, value in zip(tensor.shape, buffers[name].shape, strict=True)
            if isinstance(size, str)
        }

        def launch(filled: Mapping[str, int]) -> None:
            self._calls.append(StageCall(stage, sizes, filled))
            run(filled)

        return launch

    def take(self) -> list[StageCall]:
        """The calls since this was last asked."""
        calls, self._calls = self._calls, []
        return calls


def window_figures(
    network: Network, frames: Sequence[Sequence[StageCall]], objects: int
) -> dict[str, float] | None:
    """The mean shares of a frame that were encoded and searched, and the number of retries."""
    if not network.has_focus:
        return None
    calls, places = [x for frame in frames for x in frame], math.prod(network.grid)
    looks = [x.sizes for x in calls if x.role == "propagate"]
    count = sum(x[OBJECTS] for x in looks)
    encoded = sum(4 * x.sizes["cells"] for x in calls if x.role == "encode")
    return {
        "mean_window": round(sum(x[OBJECTS] * x["tokens"] for x in looks) / count / places, 3),
        "mean_encoded": round(encoded / len(frames) / places, 3),
        "retries": count - objects * len(frames),
    }
