"""What the tracker needs of a clip, whatever holds it."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Generator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from trt_vos.errors import InputError
from trt_vos.runtime.inference.pixels import Pixels
from trt_vos.runtime.media.sources.reading import Reading
from trt_vos.runtime.media.timecode import Timecode

if TYPE_CHECKING:
    import av


@dataclass(frozen=True)
class Frame:
    index: int
    name: str
    pixels: Pixels  # upright
    time: Fraction  # in seconds

    @property
    def rgb(self) -> np.ndarray:
        """uint8 [H, W, 3]. A video's frame is converted when this is first read."""
        return self.pixels.rgb


Frames = Generator[Frame, None, None]
Pictures = Generator[tuple["av.VideoFrame", Fraction], None, None]  # each with its time


def numeral(index: int) -> str:
    """The name of a frame that has no file of its own."""
    return f"{index:05d}"


def _size_and_time(path: Path) -> tuple[int, int] | None:
    with suppress(OSError):
        facts = path.stat()
        return facts.st_size, facts.st_mtime_ns
    return None


class Source(ABC):
    size: tuple[int, int]
    count: int | None = None  # the most frames that it can hold, if that is known
    rate = Fraction(24)
    pixel_aspect = Fraction(1)
    is_live = False  # it can be read only once
    problem: str | None = None  # damage that was met while reading
    file: Path | None = None  # the video file, which may have sound
    timecode: Timecode | None = None  # of the first frame
    reading = Reading()
    _watched: Sequence[tuple[Path, object]] = ()

    def _watch(self, paths: Sequence[Path]) -> None:
        """Note the clip's one file, or that of each frame, for `check_unchanged`."""
        self._watched = [(path, _size_and_time(path)) for path in paths]

    @property
    def time_base(self) -> Fraction:
        """Every frame's time is a multiple of it."""
        return 1 / self.rate

    def unrounded_rate(self) -> Fraction | None:
        """The true rate, if that is constant and a `time_base` such as milliseconds rounds it."""
        return None

    @abstractmethod
    def frames(self, first: int = 0, last: int | None = None) -> Frames:
        """The frames from `first` to `last`, or to the clip's end if that comes sooner."""

    @abstractmethod
    def backward(self, first: int, last: int) -> Frames:
        """The frames from `last` down to `first`, in bounded memory."""

    def pictures(self, first: int, last: int) -> Pictures:
        """The same frames with their own depth and colours. A video's may still need turning."""
        import av  # `make gpu-check` imports this module, and has no FFmpeg

        with closing(self.frames(first, last)) as frames:
            yield from ((av.VideoFrame.from_ndarray(x.rgb, "rgb24"), x.time) for x in frames)

    def frame_at(self, index: int) -> Frame:
        """One frame, as quickly as it can be had."""
        return self.counted_frame(index)

    def counted_frame(self, index: int) -> Frame:
        """The very frame that `frames` gives at this position."""
        for frame in list(self.frames(index, index)):
            return frame
        raise InputError(f"the video ends before frame {index}")

    def keyframe_before(self, index: int) -> int:
        """The last frame up to this one that decodes by itself."""
        return index

    def count_to(self, last: int | None) -> Generator[int, None, None]:
        """Do the decoding that a first read of frame `last` needs, yielding each frame passed."""
        yield from ()

    def likely_count(self) -> int:
        """The number of frames, as nearly as it is known without reading the clip."""
        return self.count or 1

    def listed_count(self) -> int | None:
        """The number of frames, if it can be had without decoding. It may read the whole file."""
        return self.count

    def name_of(self, index: int) -> str:
        return numeral(index)

    def file_of(self, index: int) -> Path | None:
        """The image that a frame is read from, if it has one of its own."""
        return None

    def index_of(self, name: str) -> int | None:
        """The frame that has this name."""
        return int(name) if name.isdecimal() and numeral(int(name)) == name else None

    def index_at(self, seconds: Fraction) -> int:
        """The frame that shows so long after the first began. It may be beyond the last."""
        return int(seconds * self.rate)

    def numbered(self, number: int) -> int | None:
        """The frame whose name ends in this number."""
        return number

    @functools.cached_property
    def fingerprint(self) -> str:
        """Changes with the content of a clip on disk."""
        return "live"

    def fingerprint_of(self, frames: range) -> str:
        """Changes with these frames and, unless each has a file of its own, with any other."""
        return self.fingerprint

    def check_unchanged(self, index: int) -> None:
        """Raise if the file that holds a frame is no longer the one that was opened."""
        for path, stamp in self._watched[index : index + 1] or self._watched[-1:]:
            if _size_and_time(path) != stamp:
                raise InputError(f"{path} changed while it was being read; restore it, and resume")

    def close(self) -> None:
        """Release the source. Only a live one holds anything open between reads."""
        return
