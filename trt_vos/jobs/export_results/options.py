"""What a user asks of one export, and the clips that it is made from."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from pathlib import Path

from trt_vos.jobs.export_results.finished import FinishedResult
from trt_vos.results.reader import ResultReader, StoredFrame
from trt_vos.runtime.media.sources.contract import Source
from trt_vos.runtime.media.writers.concealing import Concealer
from trt_vos.runtime.media.writers.edges import Edges
from trt_vos.runtime.media.writers.samples import Identity


def exact_rate(rate: Fraction) -> Fraction:
    """23.976 and its kin stand for 24000/1001."""
    ntsc = Fraction(1000 * round(rate), 1001)
    return ntsc if abs(rate - ntsc) < rate / 3000 else rate.limit_denominator(1001)


@dataclass(frozen=True)
class ExportOptions:
    result: Path
    format: str
    out: Path
    objects: Sequence[str] = ()  # ids, names or classes; none means all
    classes: Sequence[str] = ()  # the first categories, in this order
    video: Path | None = None
    accepts_changes: bool = False
    edges: Edges = field(default_factory=Edges)
    soft: bool = False
    concealer: Concealer = field(default_factory=Concealer)  # takes the place of `edges` in a blur
    rate: Fraction | None = None  # for a folder of frames
    overwrite: bool = False


@dataclass
class ExportedClip:
    result: FinishedResult
    source: Source
    objects: dict[int, Identity] = field(default_factory=dict)  # those that are wanted
    track_offset: int = 0
    on_frame: Callable[[], object] = lambda: None

    def __post_init__(self) -> None:
        self.reader = ResultReader(self.result.folder, self.source)

    @property
    def is_whole(self) -> bool:
        """Whether the result has every frame of its source."""
        frames = self.result.frames
        return not frames.start and (self.result.reaches_end or frames.stop == self.source.count)

    def frames(self) -> Iterator[StoredFrame]:
        for index in self.result.frames:
            yield self.reader.frame(index)
            self.on_frame()
