"""What a model family brings to the tracker: its memory policy. It knows no back end."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from trt_vos.runtime.backends.contract import Buffer


@dataclass
class Prediction:
    logits: Buffer  # [1, channels, H/4, W/4]
    ids: list[int]  # of each channel: an object's, 0 for background, or -1 if it is unused
    confidence: np.ndarray | None = None  # the model's own, where it has one; [channels]


class Family(Protocol):
    """Each method works on the frame that was encoded last."""

    @property
    def ids(self) -> list[int]: ...

    def propagate(self, frame: int) -> Sequence[Prediction]: ...

    def memorize(self, frame: int) -> None:
        """Remember a propagated frame, whose labels are in the shared buffer."""

    def prompt(self, frame: int, labels: np.ndarray, prompted: Collection[int]) -> None:
        """Remember a frame on which the objects `prompted`, old or new, were marked."""

    def remove(self, object_id: int) -> None: ...

    def describe(self) -> Any:
        """The state, apart from its tensors, in JSON's types."""

    def restore(self, described: Any) -> None:
        """Take up a described state; the caller then fills `tensors`."""

    def tensors(self) -> dict[str, Buffer]: ...
