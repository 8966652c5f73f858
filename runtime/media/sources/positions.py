"""The frame that a person means by a name, a number, a time or a timecode."""

import logging
import re
from fractions import Fraction

from trt_vos.errors import InputError
from trt_vos.runtime.media.images import last_number
from trt_vos.runtime.media.sources.contract import Source
from trt_vos.runtime.media.timecode import Timecode

_log = logging.getLogger(__name__)
_FIRST_PLATE = 101  # sequences that start here or later go by their files' numbers
_TIME = re.compile(r"(?:(?:(\d+):)?(\d+):)?(\d+(?:\.\d+)?) ?s?")
_MAX_DIGITS = 256  # no file's name has so many


def _has_plate_numbers(source: Source) -> bool:
    first = last_number(source.name_of(0)) or 0
    return first >= _FIRST_PLATE and source.numbered(first) == 0


def _by_number(source: Source, number: int, *, is_position: bool) -> int | None:
    """A position from 0, or the number in a file's name. Where both exist, it warns."""
    filed = source.numbered(number)
    if source.count is not None and number >= source.count:
        return number if filed is None and not _has_plate_numbers(source) else filed
    if filed is None or filed == number or is_position:
        return number
    taken, other = (filed, number) if _has_plate_numbers(source) else (number, filed)
    names = source.name_of(taken), source.name_of(other)
    _log.warning("frame %d is taken to be %s; for %s, give that name", number, *names)
    return taken


def _by_time(source: Source, text: str) -> int | None:
    if timecode := Timecode.parse(text):
        start = source.timecode or Timecode(0, 0, 0, 0, timecode.drops)
        own, first = (
            x.since_midnight(source.rate) for x in (timecode._replace(drops=start.drops), start)
        )
        return own - first if own >= first and timecode.frames < round(source.rate) else None
    if time := _TIME.fullmatch(text):
        hours, minutes, seconds = (Fraction(x or 0) for x in time.groups())
        # A time that was printed to the millisecond may lie just before its frame.
        return source.index_at(3600 * hours + 60 * minutes + seconds + Fraction(1, 1000))
    return None


def position(source: Source, frame: str | int, what: str, *, may_exceed: bool = False) -> int:
    """The position of the frame that a person means.

    `what` names where `frame` comes from. An `int` is a position, if the clip is that long.
    """
    if isinstance(frame, str) and re.search(rf"\d{{{_MAX_DIGITS}}}", frame):
        raise InputError(f"{what}: {frame[:20]}... is too long a number to name a frame")
    index = None if isinstance(frame, int) else source.index_of(frame)
    if index is None and str(frame).isdecimal():
        index = _by_number(source, int(frame), is_position=isinstance(frame, int))
    elif index is None:
        index = _by_time(source, str(frame))
    count = source.count
    if index is not None and (count is None or index < count):
        return index
    known = "give a number from 0, or a time such as 1:02.5"
    if count:
        known = f"it has {count}, named {source.name_of(0)} to {source.name_of(count - 1)}"
    if index is None or not may_exceed:
        known += f", from timecode {source.timecode}" if source.timecode else ""
        raise InputError(f"{what}: the video has no frame {frame}; {known}")
    _log.warning("%s %s is beyond the video, which is tracked to its end; %s", what, frame, known)
    return index
