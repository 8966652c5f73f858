"""Notes which stages a tracker runs, and at which sizes."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from trt_vos.engines.manifest import OBJECTS, TOKEN_SIDE, Network, Stage
from trt_vos.runtime.backends.contract import Backend, Buffer, Device, Launch, sizes_of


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
        sizes = sizes_of(stage, buffers)

        def launch(filled: Mapping[str, int]) -> None:
            self._calls.append(StageCall(stage, sizes, filled))
            run(filled)

        return launch

    def take(self) -> list[StageCall]:
        """The calls since this was last asked."""
        calls, self._calls = self._calls, []
        return calls


def crop_figures(
    network: Network, frames: Sequence[Sequence[StageCall]], objects: int
) -> dict[str, Any] | None:
    """The mean number of crops for one object and frame, and each size's share of them."""
    if not network.crops:
        return None
    counts: Counter[int] = Counter()
    for call in (x for frame in frames for x in frame if x.role == "propagate"):
        counts[call.sizes["rows"] * TOKEN_SIDE] += call.sizes[OBJECTS]
    return {
        "looks": round(counts.total() / objects / len(frames), 3),
        "shares": {side: round(counts[side] / counts.total(), 3) for side in network.crops},
    }
