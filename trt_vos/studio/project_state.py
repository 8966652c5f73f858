"""What the page is told of an open clip."""

from dataclasses import dataclass

from trt_vos.runtime.propagation.ranges import Ranges
from trt_vos.studio.background import Activity
from trt_vos.studio.doubts import Doubt
from trt_vos.studio.exports import ExportFile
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
    ticket: str | None
    format: str
    name: str
    warnings: list[str]


@dataclass(frozen=True)
class Notice:
    """What a background task has to say."""

    number: int
    text: str
    edit_number: int | None  # of the edit that it is about


@dataclass(frozen=True)
class ProjectState:
    clip: ClipFacts
    revision: int  # rises with each change
    masks_revision: int  # rises when any frame's masks change
    edit_number: int  # rises with each edit that is saved
    objects: list[ObjectLane]
    next_id: int
    start: int
    end: int | None
    tracked: Ranges  # the frames that are up to date
    stored: Ranges  # the frames that have masks, whether up to date or not
    cuts: list[int]
    doubts: list[Doubt]
    searching: tuple[str, ...]  # the classes of a search that has frames left
    left_forward: int
    left_backward: int
    is_complete: bool
    can_undo: bool
    can_redo: bool
    activity: Activity | None
    failure: str | None
    warnings: list[str]
    notice: Notice | None
    exporting: list[str]  # the tickets of the exports that are under way
    exported: Exported | None
    exports: list[ExportFile]
