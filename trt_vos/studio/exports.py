"""The exports that the page offers. They go to a subfolder of the result."""

from fractions import Fraction
from pathlib import Path
from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field

from trt_vos.jobs.export_results.job import FORMATS, ExportJob, default_name
from trt_vos.jobs.export_results.options import ExportOptions, exact_rate
from trt_vos.runtime.media.writers.concealing import Concealer, Style
from trt_vos.runtime.media.writers.edges import Edges
from trt_vos.studio.background import Job

Format = Literal[FORMATS]  # type: ignore[valid-type]
_FOLDER = "exports"


class Export(BaseModel):
    """An export's options, which are those of `trt-vos export`. No `objects` means all."""

    model_config = ConfigDict(extra="forbid")

    format: Format
    objects: list[int] = []
    grow: Annotated[float, Field(ge=-500, le=500)] | None = None
    feather: Annotated[float, Field(ge=0, le=500)] | None = None
    style: Style = "blur"
    blur: Annotated[float, Field(ge=1, le=1000)] | None = None
    fps: Annotated[float, Field(ge=1, le=1000)] | None = None


def export_path(result: Path, kind: str) -> Path:
    return result / _FOLDER / default_name(result, kind)


def deliver(result: Path, clip: Path, export: Export, job: Job) -> None:
    options = ExportOptions(
        result,
        export.format,
        export_path(result, export.format),
        objects=list(map(str, export.objects)),
        video=clip,
        edges=Edges(export.grow or 0, export.feather or 0),
        concealer=Concealer(export.style, export.blur, export.grow, export.feather),
        rate=exact_rate(Fraction(export.fps)) if export.fps else None,
        overwrite=True,
    )
    delivery = ExportJob(options)
    job.begin("exporting", delivery.frames)
    delivery.execute(job.advance)
