"""Writes a video with the timestamps and the sound of its source."""

from collections.abc import Callable, Iterable
from contextlib import ExitStack, closing
from fractions import Fraction
from itertools import chain
from pathlib import Path
from typing import Any

import av

from trt_vos.errors import InputError
from trt_vos.runtime.media.sources.contract import Source
from trt_vos.runtime.media.writers.audio import Audio
from trt_vos.runtime.media.writers.codecs import Codec, Objects, Setting

COMMENT = "exported by trt-vos"


def is_our_movie(path: Path) -> bool:
    try:
        with av.open(f"file:{path}") as container:
            return COMMENT in container.metadata.values()
    except (av.FFmpegError, ValueError):
        return False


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
    """Part of a clip is moved to where the clip begins. `objects` has an item for each frame."""
    base, options = source.time_base, {"avoid_negative_ts": "disabled"}
    if container != "webm":
        # An edit list in milliseconds would round the first timestamp.
        options |= {"movflags": "+faststart+write_colr", "movie_timescale": str(base.denominator)}
    with ExitStack() as stack:
        output = stack.enter_context(av.open(f"file:{path}", "w", container, options=options))
        output.metadata["comment"] = COMMENT
        pictures = stack.enter_context(closing(source.pictures(frames.start, frames.stop - 1)))

        def next_picture(index: int) -> tuple[av.VideoFrame, Fraction]:
            if (found := next(pictures, None)) is None:
                raise InputError(f"the source ends before frame {index}, which has a mask")
            return found

        first, start = next_picture(frames.start)
        shift = start - max(source.frame_at(0).time, Fraction(0))
        codec = kind(Setting(output, source, first))
        if source.timecode and not frames.start and container != "webm":
            codec.stream.metadata["timecode"] = source.timecode
        audio = source.file and Audio(source.file, output, start, shift, is_whole and not shift)
        if audio:
            stack.enter_context(closing(audio))
        durations: dict[int, int] = {}  # of the frames that the encoder still holds

        def mux(packets: list[Any]) -> None:
            for packet in packets:
                packet.duration = durations.pop(packet.pts)
                output.mux(packet)

        pts, end = -1, Fraction(0)
        timed = chain([(first, start)], map(next_picture, frames[1:]))
        for own, (picture, time) in zip(objects, timed, strict=True):
            pts = max(pts + 1, round((time - shift) / base))
            durations[pts] = picture.duration or max(1, round(1 / source.rate / base))
            end = time + durations[pts] * base
            mux(codec.encode(picture, own, pts))
            if audio:
                audio.write_until(time - 1)  # a packet lasts less, so none reaches past the end
        mux(codec.stream.encode(None))
        if audio:
            audio.finish(end)
