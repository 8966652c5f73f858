"""Writes a video with the timing, the sound and the tags of its source."""

import logging
import math
from collections.abc import Callable, Generator, Iterable
from contextlib import ExitStack, closing
from fractions import Fraction
from itertools import chain
from pathlib import Path
from typing import Any

import av

from trt_vos.errors import InputError
from trt_vos.runtime.media.sources.contract import Source
from trt_vos.runtime.media.writers import tags
from trt_vos.runtime.media.writers.audio import Audio, start_of
from trt_vos.runtime.media.writers.codecs import Codec, Objects, Setting

_log = logging.getLogger(__name__)
COMMENT = "exported by trt-vos"
_TICKS = 10000  # a second; MOV has at least so many


def is_our_movie(path: Path) -> bool:
    try:
        with av.open(f"file:{path}") as container:
            return COMMENT in container.metadata.values()
    except (av.FFmpegError, ValueError):
        return False


def _pictures(
    source: Source, frames: range
) -> Generator[tuple[av.VideoFrame, Fraction], None, None]:
    with closing(source.pictures(frames.start, frames.stop - 1)) as pictures:
        for index in frames:
            if (found := next(pictures, None)) is None:
                raise InputError(f"the source ends before frame {index}, which has a mask")
            yield found


class _Clock:
    """The times of a new video, which begins at 0.

    A constant rate that the source's container has rounded becomes exact again.
    """

    def __init__(self, source: Source, first: Fraction, is_whole: bool) -> None:
        self.origin = start_of(source.file, first) if source.file and is_whole else first
        self._first, self._exact = first, source.unrounded_rate()
        self.rate, self.base = self._exact or source.rate, source.time_base
        if self._exact:
            self.base = Fraction(1, self.rate.numerator * math.ceil(_TICKS / self.rate.numerator))
        self._step, self._pts = max(1, round(1 / self.rate / self.base)), -1

    def next(self, picture: av.VideoFrame, time: Fraction) -> tuple[int, int]:
        """The next picture's timestamp and duration."""
        elapsed, duration = time - self._first, picture.duration or self._step
        if self._exact:
            elapsed, duration = round(elapsed * self.rate) / self.rate, self._step
        lead = round((self._first - self.origin) / self.base)
        self._pts = max(self._pts + 1, lead + round(elapsed / self.base))
        return self._pts, duration


def _muxer_options(container: str, base: Fraction, *, puts_index_first: bool) -> dict[str, str]:
    options = {"avoid_negative_ts": "disabled"}
    if container != "webm":
        options["movflags"] = "+write_colr" + "+faststart" * puts_index_first
        # An edit list in milliseconds would round the first timestamp.
        options["movie_timescale"] = str(base.denominator)
    return options


def write_movie(
    path: Path,
    container: str,
    kind: Callable[[Setting], Codec[Objects]],
    source: Source,
    frames: range,
    objects: Iterable[Objects],
    *,
    is_whole: bool,
) -> None:
    """`objects` has an item for each frame. With `is_whole`, those are all the source's frames."""
    with ExitStack() as stack:
        pictures = stack.enter_context(closing(_pictures(source, frames)))
        first, start = next(pictures)
        clock = _Clock(source, start, is_whole)
        sphere = None if container == "webm" else tags.spherical_box(first)
        if tags.is_immersive(first) and not sphere:
            _log.warning("this format cannot keep the source's 360 or 3D projection tag")
        options = _muxer_options(container, clock.base, puts_index_first=not sphere)
        output = stack.enter_context(av.open(f"file:{path}", "w", container, options=options))
        output.metadata["comment"] = COMMENT
        codec = kind(Setting(output, source, first, len(frames), clock.rate, clock.base))
        if source.timecode and container != "webm":
            skipped = round((start - source.frame_at(0).time) * clock.rate)
            codec.stream.metadata["timecode"] = str(source.timecode.after(skipped, clock.rate))
        audio = source.file and Audio(source.file, output, clock.origin, is_whole)
        if audio:
            stack.enter_context(closing(audio))
        durations: dict[int, int] = {}  # of the frames that the encoder still holds

        def mux(packets: list[Any]) -> None:
            for packet in packets:
                packet.duration = durations.pop(packet.pts)
                output.mux(packet)

        end = start
        for own, (picture, time) in zip(objects, chain([(first, start)], pictures), strict=True):
            pts, duration = clock.next(picture, time)
            durations[pts], end = duration, time + duration * clock.base
            mux(codec.encode(picture, own, pts))
            if audio:
                audio.write_until(time - 1)  # a packet lasts less, so none reaches past the end
        mux(codec.stream.encode(None))
        if audio:
            audio.finish(end)
    if sphere:
        tags.add_to_first_track(path, sphere)
