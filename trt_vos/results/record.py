"""run.json: what a run was given, how far it came, and where to look."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Literal

from trt_vos import formats
from trt_vos.runtime.media.sources.reading import FIRST_READING, Reading
from trt_vos.runtime.propagation.ranges import Ranges
from trt_vos.storage import write_text

FORMAT = 1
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


@dataclass
class Progress:
    """What `--resume` and `--update` need. Frames `low` to `high` - 1 are done."""

    origin: int
    low: int
    high: int
    marks: dict[int, str]  # a checksum for each marked frame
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
    progress: Progress | None = None  # the first release kept it in the saved state


def read_record(folder: Path) -> Record | None:
    """None if there is no run.json. One that is not a run's raises `Damaged`."""
    path = folder / RUN
    return formats.load(Record, path.read_bytes(), path, FORMAT) if path.exists() else None


def write_record(folder: Path, record: Record) -> None:
    write_text(folder / RUN, json.dumps(asdict(record), indent=1) + "\n")
