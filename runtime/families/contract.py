"""What a model family brings to the tracker: its memory policy. It knows no back end."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from trt_vos.engines.manifest import Memory, Network
from trt_vos.runtime.backends.contract import Buffer
from trt_vos.runtime.encoder import Encoder
from trt_vos.runtime.masks import Masks
from trt_vos.runtime.prompter import Recalled
from trt_vos.runtime.state import GroupMemory, ObjectMemory
from trt_vos.runtime.workspace import Workspace


@dataclass(frozen=True)
class Parts:
    """What a family works with."""

    workspace: Workspace
    network: Network
    memory: Memory
    encoder: Encoder
    labels: Buffer  # of the frame at hand, at the video's size, in `Codes`
    batch: int  # the most objects that may share a call


@dataclass
class Prediction:
    logits: Buffer  # [1, channels, H/4, W/4]
    ids: list[int]  # of each channel: an object's, 0 for background, or -1 if it is unused
    confidence: np.ndarray | None = None  # the model's own, where it has one; [channels]


class Family(Protocol):
    """Each method works on the frame at hand, and encodes what it needs of it."""

    can_overlap: bool  # whether each object is tracked by itself, so that two may share a pixel

    @property
    def ids(self) -> list[int]: ...

    def propagate(self, frame: int) -> Sequence[Prediction]:
        """Queue the prediction of every object."""

    def retry(self, frame: int) -> bool:
        """Look at the finished predictions, and queue again any that cannot be trusted.

        It is called after each wait, until it returns False for having queued none.
        """

    def memorize(self, frame: int) -> None:
        """Remember a propagated frame, whose labels are in the shared buffer."""

    def prompt(self, frame: int, masks: Masks) -> None:
        """Remember a frame on which old or new objects were marked. An absent one has no pixel."""

    def recalled(self, frame: int, object_id: int) -> Recalled | None:
        """What `propagate` knew of an object, if clicks can build on it."""

    def remove(self, object_id: int) -> None: ...

    def describe(self) -> list[ObjectMemory] | list[GroupMemory]:
        """The state, apart from its tensors."""

    def restore(self, described: Sequence[object], frames: int) -> None:
        """Take up a state described after so many frames; the caller then fills `tensors`."""

    def tensors(self) -> dict[str, Buffer]: ...
