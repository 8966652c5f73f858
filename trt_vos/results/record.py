"""run.json: what a run was given, how far it came, and where to look."""

import json
from collections.abc import Collection, Iterable
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Literal

from trt_vos import formats
from trt_vos.runtime.detection.search import SearchOptions
from trt_vos.runtime.media.sources.reading import FIRST_READING, Reading
from trt_vos.runtime.media.writers.layout import OutputOptions
from trt_vos.runtime.propagation.ranges import Ranges, joined
from trt_vos.runtime.propagation.snapshots import MAX_FILES
from trt_vos.storage import write_text

FORMAT = 2
RUN = "run.json"
Status = Literal["running", "interrupted", "complete"]


@dataclass
class ObjectRecord:
    id: int
    name: str | None
    prompted: int
    absent: Ranges
    uncertain: Ranges
    jumps: Ranges = field(default_factory=list)
    class_name: str | None = None
    unrecognised: Ranges = field(default_factory=list)  # absent, since a cut


@dataclass(frozen=True)
class RunOptions:
    """The options that a later run on the result takes over."""

    outputs: OutputOptions = field(default_factory=OutputOptions)
    search: SearchOptions | None = None
    snapshots: int = MAX_FILES  # the most that a finished result keeps for each object


@dataclass
class Progress:
    """How far a run has come. Frames `low` to `high` - 1 have been written."""

    low: int = 0
    high: int = 0
    length: int | None = None  # of the clip, once its end has been met
    warnings: dict[int, list[str]] = field(default_factory=dict)  # by frame


@dataclass(kw_only=True)
class Record:
    format: int = FORMAT
    status: Status
    version: str
    video: str
    video_path: str | None = None  # absolute, for `export`
    problem: str | None
    model: str
    random_weights: bool
    backend: str
    height: int
    width: int
    reading: Reading = FIRST_READING
    first_frame: int
    frames: int
    detect: list[str] = field(default_factory=list)
    objects: list[ObjectRecord]
    cuts: list[int] = field(default_factory=list)
    review: Ranges = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    tracked: int | None = None
    fps: float
    set_up_seconds: float
    stage_ms: dict[str, float]
    fingerprints: dict[str, str]
    options: RunOptions = field(default_factory=RunOptions)
    progress: Progress = field(default_factory=Progress)

    def review_of(self, ids: Collection[int]) -> Ranges:
        """The frames that are worth a look for some of the objects."""
        return worth_a_look([x for x in self.objects if x.id in ids], self.cuts)


def worth_a_look(objects: Iterable[ObjectRecord], cuts: Iterable[int]) -> Ranges:
    doubtful = (span for x in objects for span in (*x.uncertain, *x.jumps))
    return joined([*doubtful, *((x, x) for x in cuts)])


def read_record(folder: Path) -> Record | None:
    """A folder's record, or None if it has no run.json. A foreign one raises `Damaged`."""
    path = folder / RUN
    return formats.load(Record, path.read_bytes(), path, FORMAT) if path.exists() else None


def write_record(folder: Path, record: Record) -> None:
    write_text(folder / RUN, json.dumps(asdict(record), indent=1) + "\n")
