"""The exports that the page offers. They go to a subfolder of the result."""

from contextlib import suppress
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field, PositiveInt

from trt_vos.errors import InputError
from trt_vos.jobs.export_results.as_mattes import VIDEOS
from trt_vos.jobs.export_results.job import FORMATS, ExportJob, default_name
from trt_vos.jobs.export_results.options import MAX_VAL, ExportOptions, exact_rate
from trt_vos.results.record import RUN
from trt_vos.runtime.media.writers.concealing import Concealer, Style
from trt_vos.runtime.media.writers.edges import Edges
from trt_vos.runtime.prompts.prompt_file import Colour
from trt_vos.studio.background import Job

Format = Literal[FORMATS]  # type: ignore[valid-type]
_FOLDER = "exports"


class Edging(BaseModel):
    """The options that change how the objects look."""

    grow: Annotated[float, Field(ge=-500, le=500)] | None = None
    feather: Annotated[float, Field(ge=0, le=500)] | None = None
    style: Style = "blur"
    blur: Annotated[float, Field(ge=1, le=1000)] | None = None

    @property
    def concealer(self) -> Concealer:
        return Concealer(self.style, self.blur, self.grow, self.feather)


class Export(Edging):
    """An export's options, which are those of `trt-vos export`. No `objects` means all."""

    model_config = ConfigDict(extra="forbid")

    format: Format
    ending: str | None = None  # of a video's file, such as .mp4
    objects: list[int] = []
    classes: list[str] = []
    hard: bool = False
    background: Colour = "#000000"  # a page may not name one of the server's files
    val: Annotated[float, Field(ge=0, le=MAX_VAL)] | None = None
    every: PositiveInt = 1
    skip_doubtful: bool = False
    fps: Annotated[float, Field(ge=1, le=1000)] | None = None
    ticket: Annotated[str, Field(max_length=100)] | None = None  # by which a tab knows its own


@dataclass(frozen=True)
class ExportFile:
    format: str
    ending: str
    name: str
    time: float  # in seconds since 1970
    is_current: bool  # whether the result is as it was then


def export_path(result: Path, kind: str, ending: str | None = None) -> Path:
    path = result / _FOLDER / default_name(result, kind)
    if ending and ending not in VIDEOS.get(kind, ()):
        raise InputError(f"a {kind} export cannot end in {ending}")
    return path.with_suffix(ending) if ending else path


def finished_exports(result: Path, is_complete: bool) -> list[ExportFile]:
    """The newest comes first."""
    found = []
    for kind, ending in ((x, y) for x in FORMATS for y in VIDEOS.get(x, ("",))):
        with suppress(OSError):
            path = export_path(result, kind, ending)
            time = path.stat().st_mtime
            is_current = is_complete and time >= (result / RUN).stat().st_mtime
            found.append(ExportFile(kind, ending, path.name, time, is_current))
    return sorted(found, key=lambda x: -x.time)


def deliver(result: Path, clip: Path, export: Export, job: Job) -> None:
    options = ExportOptions(
        result,
        export.format,
        export_path(result, export.format, export.ending),
        objects=list(map(str, export.objects)),
        classes=export.classes,
        video=clip,
        edges=Edges(export.grow or 0, export.feather or 0, export.hard),
        background=export.background,
        val=export.val,
        every=export.every,
        skips_doubtful=export.skip_doubtful,
        concealer=export.concealer,
        rate=exact_rate(Fraction(export.fps)) if export.fps else None,
        overwrite=True,
    )
    delivery = ExportJob(options)
    job.begin("exporting", delivery.frames)
    delivery.execute(job.advance)
