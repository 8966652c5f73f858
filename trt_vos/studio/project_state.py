"""What the page is told of an open clip."""

from dataclasses import dataclass

from trt_vos.runtime.propagation.ranges import Ranges
from trt_vos.studio.background import Activity
from trt_vos.studio.timeline import ObjectLane


@dataclass(frozen=True)
class ClipFacts:
    key: str  # new each time that a clip is opened
    name: str
    out: str
    width: int
    height: int
    pixel_aspect: float
    frames: int
    rate: float
    is_video: bool


@dataclass(frozen=True)
class Exported:
    number: int  # counts the exports
    format: str
    name: str
    warnings: list[str]


@dataclass(frozen=True)
class ProjectState:
    clip: ClipFacts
    revision: int  # rises with each change
    masks_revision: int  # rises when any frame's masks change
    objects: list[ObjectLane]
    next_id: int
    start: int
    end: int | None
    tracked: Ranges  # the frames that are up to date
    stored: Ranges  # the frames that have masks, whether up to date or not
    cuts: list[int]
    left_forward: int
    left_backward: int
    is_complete: bool
    can_undo: bool
    can_redo: bool
    activity: Activity | None
    failure: str | None
    warnings: list[str]
    exported: Exported | None
