"""Finds a video's frames by their timestamps, taking each of the file's packets for one frame."""

import threading
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator
from fractions import Fraction

import av

from trt_vos.runtime.media.sources.contract import Frame, numeral
from trt_vos.runtime.media.sources.decoding import Decoder, timed


class Timetable:
    """The timestamps of all frames. Listing them reads the whole file, but decodes nothing."""

    def __init__(self, open_decoder: Callable[[], Decoder], first_stamp: int) -> None:
        self.open_decoder, self._first_stamp = open_decoder, first_stamp
        self.pts_list: list[int] = []  # empty if they are unreliable
        self._keys: list[int] = []
        self._listing = threading.Lock()
        self.is_listed = False

    def list_pts(self) -> None:
        with self._listing:
            if not self.is_listed:
                decoder = self.open_decoder()
                with decoder.container:
                    self.pts_list, self._keys = decoder.timestamps(since=self._first_stamp)
                self.is_listed = True

    def key_stamp(self, index: int) -> int | None:
        """That of the keyframe from which a frame is decoded, if it is known."""
        self.list_pts()
        place = bisect_right(self._keys, self.pts_list[index]) if index < len(self.pts_list) else 0
        return self._keys[place - 1] if place else None

    def keyframe_before(self, index: int) -> int:
        pts = self.key_stamp(index)
        return index if pts is None else bisect_left(self.pts_list, pts)


class Seeker:
    """Reads single frames of a video by their timestamps.

    It keeps its decoder open, so that a frame soon after the last one costs little.
    """

    def __init__(self, timetable: Timetable, coded_size: tuple[int, int]) -> None:
        self._timetable, self._coded_size = timetable, coded_size
        self._decoder: Decoder | None = None
        self._pictures: Iterator[tuple[av.VideoFrame, Fraction]] = iter(())
        self._reached: int | None = None  # the timestamp of the last frame given

    def frame(self, index: int) -> Frame | None:
        """The frame at a position, or None where timestamps do not lead to it."""
        if (key := self._timetable.key_stamp(index)) is None:
            return None
        pts, reached, self._reached = self._timetable.pts_list[index], self._reached, None
        self._decoder = decoder = self._decoder or self._timetable.open_decoder()
        decoder.first_wanted = pts
        if reached is None or not key <= reached < pts:
            self._pictures = timed(decoder, decoder.pictures_from(key))
        for picture, time in self._pictures:
            if picture.pts == pts:
                self._reached = pts
                return Frame(index, numeral(index), decoder.pixels(picture, self._coded_size), time)
            if picture.pts is None or picture.pts > pts:
                break
        return None

    def close(self) -> None:
        decoder, self._decoder, self._reached = self._decoder, None, None
        self._pictures = iter(())
        if decoder:
            decoder.container.close()
