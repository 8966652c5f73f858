"""What a model family brings to the tracker: its memory policy. It knows no back end."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Protocol, Self

import numpy as np

from trt_vos.engines.manifest import Memory, Network
from trt_vos.runtime.backends.contract import Buffer, Device
from trt_vos.runtime.inference.current_frame import CurrentFrame, Shared
from trt_vos.runtime.inference.encoder import CropEncoder
from trt_vos.runtime.inference.grid import Rect
from trt_vos.runtime.inference.prompter import TrackedFeatures
from trt_vos.runtime.inference.state import GroupMemory, ObjectMemory
from trt_vos.runtime.inference.workspace import Workspace
from trt_vos.runtime.masks.frame_masks import Masks


@dataclass(frozen=True)
class Parts:
    """What a family works with."""

    workspace: Workspace  # other trackers may use it between this one's turns
    device: Device  # for the memory that is this tracker's alone
    network: Network
    memory: Memory
    frame: CurrentFrame
    labels: Shared  # at the video's size, in `LabelRemap`
    batch: int  # how many objects may share a call


@dataclass
class Prediction:
    logits: Buffer  # [1, channels, height, width], coarse
    ids: list[int]  # of each channel: an object's, 0 for background, or -1 if it is unused
    rect: Rect  # the part of the frame that the logits cover
    confidence: np.ndarray | None = None  # the model's own, where it has one; [channels]
    is_empty: bool = False  # whether it is known to hold no pixel of any object
    bounds: Rect | None = None  # a part of `rect` that is known to hold all of its mask
    object_score: float | None = None  # SAM 2's logit for whether its object shows at all
    is_return: bool = False  # whether its object has come back or jumped, and so may be a stranger
    is_glimpse: bool = False  # whether much of its object is out of the picture

    @property
    def extent(self) -> Rect:
        return self.bounds or self.rect

    @property
    def objects(self) -> list[tuple[int, int]]:
        """The channel and the id of each object."""
        return [(channel, x) for channel, x in enumerate(self.ids) if x > 0]


class Family(Protocol):
    """A model family's memory policy.

    Each method works on the frame at hand, and encodes what it needs of it.
    """

    is_joint: bool  # whether its objects share a memory, and so depend on each other
    click_encoder: CropEncoder | None  # its own encoder, if that also serves clicks

    def __init__(self, parts: Parts) -> None: ...

    @staticmethod
    def warm_up(workspace: Workspace, network: Network, memory: Memory, batch: int) -> None:
        """Run the stages that do not depend on the frames' size, at each of their shapes."""

    def warm_up_frames(self) -> None:
        """Run the stages that bring a frame to the network's size."""

    def close(self, is_sound: bool) -> None:
        """Hand back what later trackers can use, unless a failed step may have spoilt it."""

    @property
    def ids(self) -> list[int]: ...

    def propagate(self, frame: int, waiting: Collection[int]) -> Sequence[Prediction]:
        """Begin the prediction of every object. `queue` does the work.

        The `waiting` objects were last seen in another shot. Unless such an object is given pixels,
        this frame must stay out of its memory.
        """

    def queue(self, others: Sequence[Self]) -> None:
        """Queue what is due, also that of other trackers with the same network."""

    def retry(self, frame: int) -> bool:
        """Look at the finished predictions, and make due again any that cannot be trusted.

        It is called after each wait, until it returns False for having changed none.
        """

    def encode_ahead(self, frame: int) -> None:
        """Queue the first stages of the next frame, which stands in as the frame at hand.

        It comes before `memorize` of the last one, so it may have to guess.
        """

    def memorize(self, frame: int, masks: Masks) -> None:
        """Remember a propagated frame."""

    def prompt(self, frame: int, masks: Masks) -> None:
        """Remember a frame on which old or new objects were marked. An absent one has no pixel."""

    def recalled(
        self, frame: int, object_id: int, click: tuple[int, int]
    ) -> TrackedFeatures | None:
        """What tracking knows of an object, if a click on this row and column can build on it."""

    def remove(self, object_id: int) -> None: ...

    def describe(self, only: int | None) -> list[ObjectMemory] | list[GroupMemory]:
        """The state without its tensors; unless it is joint, perhaps of `only` one object."""

    def restore(self, described: Sequence[object], frames: int) -> None:
        """Take up a state described after so many frames; the caller then fills `tensors`."""

    def tensors(self, only: int | None) -> dict[str, Buffer]: ...
