"""What a user asks of one export, and the clips that it is made from."""

import functools
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from fractions import Fraction
from pathlib import Path

from trt_vos.errors import InputError
from trt_vos.jobs.export_results.finished import FinishedResult
from trt_vos.results.reader import ResultReader, StoredFrame
from trt_vos.results.saved_history import read_project
from trt_vos.runtime.media.sources.contract import Frame, Source
from trt_vos.runtime.media.writers.concealing import Concealer
from trt_vos.runtime.media.writers.edges import Edges
from trt_vos.runtime.media.writers.samples import Identity
from trt_vos.runtime.prompts.prompt_set import PromptSet
from trt_vos.runtime.propagation.ranges import Ranges, joined, without

MAX_VAL = 0.9  # the largest share of a data set to validate on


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
    background: str = "black"  # of an mp4: a colour, or an image's path
    concealer: Concealer = field(default_factory=Concealer)  # takes the place of `edges` in a blur
    rate: Fraction | None = None  # for a folder of frames
    val: float | None = None  # the share of a data set to validate on; None is the format's own
    every: int = 1  # a data set gets one frame in so many
    skips_doubtful: bool = False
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
        self.chosen: Sequence[int] = self.result.frames  # a data set may leave some out

    @property
    def is_whole(self) -> bool:
        """Whether the result has every frame of its source."""
        frames = self.result.frames
        return not frames.start and (self.result.reaches_end or frames.stop == self.source.count)

    @functools.cached_property
    def doubtful(self) -> Ranges:
        """The frames that are flagged for the wanted objects, and not dismissed in the studio."""
        record, project = self.result.record, read_project(self.result.folder)
        prompts = project.prompts if project else PromptSet()
        return joined(
            span
            for x in self.objects
            for span in without(record.review_of([x]), prompts.info(x).reviewed_frames)
        )

    def frames(self) -> Iterator[StoredFrame]:
        for index in self.result.frames:
            yield self.reader.frame(index)
            self.on_frame()

    def frames_with_pictures(self) -> Iterator[tuple[StoredFrame, Frame]]:
        """The `chosen` frames, each with the source's picture."""
        chosen = {*self.chosen}
        with closing(self.source.frames(self.chosen[0], self.chosen[-1])) as pictures:
            wanted = (x for x in pictures if x.index in chosen)
            for index in self.chosen:
                if (picture := next(wanted, None)) is None:
                    raise InputError(
                        f"the source of {self.result.folder} ends before frame {index}"
                    )
                yield self.reader.frame(index), picture
                self.on_frame()
