"""A video file as a clip.

A frame's position is the count of frames that decode before it, which no container records. So the
first read of each frame goes on from the frame before it, and notes its timestamp and a checksum.
Later reads seek, and are checked against those.
"""

import functools
import logging
import shutil
import threading
import zlib
from array import array
from bisect import bisect_right
from collections.abc import Generator
from contextlib import closing
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from tempfile import SpooledTemporaryFile

import av
import numpy as np

from trt_vos.errors import InputError
from trt_vos.runtime.backends.planes import DevicePlane, Plane, wait_for
from trt_vos.runtime.inference.pixels import Pixels, Rgb, Yuv
from trt_vos.runtime.media.sources.colours import grey_levels
from trt_vos.runtime.media.sources.contract import Frame, Frames, Pictures, Source, numeral
from trt_vos.runtime.media.sources.decoding import Decoder, open_decoder, timed
from trt_vos.runtime.media.sources.reading import Reading
from trt_vos.runtime.media.sources.seeking import Seeker, Timetable
from trt_vos.runtime.media.threads import read_ahead
from trt_vos.storage import cache_folder, sampled_sha256

_log = logging.getLogger(__name__)
_EXACT_CODECS = ("h264", "hevc", "vp9", "av1")  # their standards fix every decoded bit
_HELD_BYTES = 256 << 20  # of frames in memory while going backward; more wait on disk
_DISK_SHARE = 0.25  # of the free space, for those
_MIN_RUN = 8  # frames between two places to start from, where every frame is a keyframe
_CHECKED_EVERY = 8  # lines
_NEAR = 64  # frames that are as quick to count as to seek over
_Picture = tuple[int, Decoder, av.VideoFrame, Fraction]


@dataclass(frozen=True)
class _Keyframe:
    index: int
    pts: int
    time: Fraction


def _checksum(picture: av.VideoFrame, gpu: int | None) -> int:
    """Of the timestamp and some lines of the first plane."""
    plane, size = picture.planes[0], (picture.planes[0].height, picture.planes[0].width)
    if gpu is not None and picture.sw_format:
        wait_for(gpu)
        rows: Plane = DevicePlane(picture, gpu, plane.buffer_ptr, plane.line_size, size)
    else:
        rows = np.frombuffer(memoryview(plane), np.uint8).reshape(-1, abs(plane.line_size))
    return zlib.crc32(
        rows[: size[0] : _CHECKED_EVERY, : size[1]].tobytes(), (picture.pts or 0) % 2**32
    )


class Video(Source):
    def __init__(self, name: str, gpu: int | None = None, reading: Reading | None = None) -> None:
        """With a `gpu`, it decodes there if that gives the same frames."""
        self._name, self.file, self.reading = name, Path(name), reading or Reading()
        self._watch([self.file])
        self._gpu: int | None = None
        self._checksums = array("I")  # of the frames that have been counted
        self._keyframes: list[_Keyframe] = []
        self._counting = threading.Lock()  # two reads may run at once
        self._is_damaged = self._is_counted = False
        decoder = self._open(None)
        with decoder.container:
            first = next(decoder.pictures(), None)
            if first is None:
                raise InputError(f"{name} holds no frame that can be decoded; is it truncated?")
            self._coded_size = first.height, first.width
            self._seconds = (decoder.container.duration or 0) / av.time_base
            for warning in decoder.warnings(first):
                _log.warning("%s", warning)
            if reading is None:
                levels = grey_levels(first, decoder.samples(), name)
                self.reading = decoder.reading = Reading(levels=levels)
            pixels = decoder.pixels(first, self._coded_size)
            self.size, self._codec = pixels.size, decoder.context.codec.canonical_name
            self.rate = decoder.rate
            self._time_base = decoder.stream.time_base or 1 / decoder.rate
            self.timecode = decoder.timecode()
            self.pixel_aspect = decoder.pixel_aspect(self.size != self._coded_size)
            # Other containers give no count, or one that can be too low.
            if decoder.container.format.name.startswith("mov") and decoder.stream.frames:
                self.count = max(decoder.stream.frames, len(decoder.stream.index_entries))
        self._can_seek = first.pts is not None
        self._timetable = Timetable(functools.partial(self._open, None), first.pts or 0)
        if gpu is not None:
            obstacle = self._nvdec_obstacle(gpu, pixels)
            _log.info("decoding %s", f"on the CPU ({obstacle})" if obstacle else "with NVDEC")
            self._gpu = None if obstacle else gpu

    @property
    def time_base(self) -> Fraction:
        return self._time_base

    def unrounded_rate(self) -> Fraction | None:
        ticks = 1 / self.rate / self._time_base  # from one frame to the next
        if ticks.denominator == 1 or ticks < 4:
            return None
        self._timetable.list_pts()
        times = np.array(self._timetable.pts_list, float)
        # The container may have rounded the rate too: Matroska's 60000/1001 reads as 19001/317.
        whole = max(1, round(self.rate))
        usual = [Fraction(whole), Fraction(1000 * whole, 1001)]
        for rate in [*sorted(usual, key=lambda x: abs(x - self.rate)), self.rate]:
            steps = (times - times[:1]) * float(self._time_base * rate)
            if len(steps) and np.abs(steps - steps.round()).max() * ticks < 1.01:
                return rate
        return None

    def _nvdec_obstacle(self, gpu: int, expected: Pixels) -> str | None:
        if self._codec not in _EXACT_CODECS:
            return f"NVDEC might decode {self._codec} differently"
        try:
            decoder = self._open(gpu)
        except InputError as error:
            return f"NVDEC {error}"
        with decoder.container:
            first = next(decoder.pictures(), None)
            is_same = first and np.array_equal(
                decoder.pixels(first, self._coded_size).rgb, expected.rgb
            )
        return None if is_same else "NVDEC does not give the same first frame"

    def _leaves_gpu(self, decoder: Decoder) -> bool:
        """What NVDEC fails on may be sound, so the CPU has the last word."""
        has_failed = decoder.gpu is not None and decoder.bad_packets > 0
        if has_failed:
            _log.warning("NVDEC fails on %s, so the CPU decodes it", self._name)
            self._gpu = None
        return has_failed

    def _open(self, gpu: int | None) -> Decoder:
        # The prefix keeps FFmpeg from taking the start of a name such as 12:30.mp4 for a protocol.
        url, is_av1 = f"file:{self._name}", gpu is not None and self._codec == "av1"
        return open_decoder(self._name, url, gpu=gpu, reading=self.reading, is_av1=is_av1)

    def _keyframe_before(self, index: int) -> _Keyframe | None:
        """The last known keyframe up to a frame. None stands for the start of the file."""
        place = bisect_right(self._keyframes, index, key=lambda keyframe: keyframe.index)
        return self._keyframes[place - 1] if place and self._can_seek else None

    def _count(self, index: int, picture: av.VideoFrame, time: Fraction, checksum: int) -> None:
        self._checksums.append(checksum)
        latest = self._keyframes[-1] if self._keyframes else None
        is_far = index >= (latest.index if latest else 0) + _MIN_RUN
        if picture.key_frame and is_far and picture.pts is not None:
            self._keyframes.append(_Keyframe(index, picture.pts, time))

    def _note_end(self, decoder: Decoder) -> None:
        count, self._is_counted = len(self._checksums), True
        if decoder.is_cut_short():
            self.problem = f"{self._name} is truncated; its first {count} frames were kept"
        elif self._is_damaged or decoder.bad_packets:
            self.problem = f"{self._name} is damaged or truncated; {count} frames were decoded"

    def _decoded_from(self, keyframe: _Keyframe | None) -> Generator[_Picture, None, bool]:
        """Decode to the end of the file. Returns False if seeking went wrong, or NVDEC failed."""
        decoder = self._open(self._gpu)
        with decoder.container:
            index, start = (keyframe.index, keyframe.time) if keyframe else (0, None)
            pictures = decoder.pictures_from(keyframe.pts) if keyframe else decoder.pictures()
            for picture, time in timed(decoder, pictures, start):
                if self._leaves_gpu(decoder):
                    return False
                checksum = _checksum(picture, decoder.gpu)
                with self._counting:
                    if is_new := index == len(self._checksums):
                        self._count(index, picture, time, checksum)
                        self._is_damaged |= decoder.bad_packets > 0
                if keyframe and not is_new and checksum != self._checksums[index]:
                    return False
                yield index, decoder, picture, time
                index += 1
            if self._leaves_gpu(decoder) or (keyframe and index < len(self._checksums)):
                return False
            self._note_end(decoder)
        return True

    def _pictures(self, first: int) -> Generator[_Picture, None, None]:
        """The pictures from frame `first`, or from an earlier one."""
        while not (yield from self._decoded_from(self._keyframe_before(first))):
            self._can_seek = False

    def _span(self, first: int, last: int | None) -> Generator[_Picture, None, None]:
        if last is not None and last < first:
            return
        with closing(self._pictures(first)) as pictures:
            for found in pictures:
                if found[0] == first:
                    yield found
                    if first == last:
                        return
                    first += 1

    def _frames(self, first: int, last: int | None) -> Frames:
        with closing(self._span(first, last)) as pictures:
            for index, decoder, picture, time in pictures:
                pixels = decoder.pixels(picture, self._coded_size)
                _ = pixels.thumbnail  # made here, so that the tracking thread finds it ready
                self.problem = self.problem or decoder.other_size
                yield Frame(index, numeral(index), pixels, time)

    def pictures(self, first: int, last: int) -> Pictures:
        with closing(read_ahead(self._span(first, last))) as pictures:
            yield from ((picture, time) for _, _, picture, time in pictures)

    def frames(self, first: int = 0, last: int | None = None) -> Frames:
        return read_ahead(self._frames(first, last))

    def _reversed(self, first: int, last: int) -> Frames:
        """The frames from `last` down to `first`. They decode forward, and wait in a file."""
        with SpooledTemporaryFile(_HELD_BYTES, dir=str(cache_folder("scratch"))) as spool:
            held = []
            for frame in self._frames(first, last):
                pixels, planes = frame.pixels, frame.pixels.planes
                encoding = pixels.encoding if isinstance(pixels, Yuv) else None
                held.append((frame.time, spool.tell(), [x.shape for x in planes], encoding))
                spool.writelines(np.ascontiguousarray(x[:, :]).data for x in planes)
            while held:
                time, place, shapes, encoding = held.pop()
                spool.seek(place)
                arrays = [np.empty(shape, np.uint8) for shape in shapes]
                for plane in arrays:
                    spool.readinto(plane.data)
                pixels = Yuv(arrays[0], arrays[1], encoding) if encoding else Rgb(*arrays)
                yield Frame(first + len(held), numeral(first + len(held)), pixels, time)

    def _backward(self, first: int, last: int) -> Frames:
        if last >= len(self._checksums):
            list(self._frames(last, last))
        last = min(last, len(self._checksums) - 1)
        free = shutil.disk_usage(cache_folder("scratch")).free
        most = max(1, int(max(_HELD_BYTES, free * _DISK_SHARE)) // (3 * int(np.prod(self.size))))
        while last >= first:
            keyframe = self._keyframe_before(last)
            start = max(first, keyframe.index if keyframe else 0, last + 1 - most)
            yield from self._reversed(start, last)
            last = start - 1

    def backward(self, first: int, last: int) -> Frames:
        return read_ahead(self._backward(first, last))

    def seeker(self) -> Seeker:
        return Seeker(self._timetable, self._coded_size)

    def should_seek(self, index: int) -> bool:
        """Whether timestamps are the quickest way to a frame, and may be trusted."""
        is_far = index > len(self._checksums) + _NEAR
        return (is_far or self._timetable.is_listed) and self._can_seek and not self._is_damaged

    def frame_at(self, index: int) -> Frame:
        """One frame, by seeking. Beyond damage that no read has met yet, it may be a neighbour."""
        if index >= len(self._checksums) and self.should_seek(index):
            with closing(self.seeker()) as seeker:
                if found := seeker.frame(index):
                    return found
        return self.counted_frame(index)

    def keyframe_before(self, index: int) -> int:
        return self._timetable.keyframe_before(index) if self._can_seek else index

    def count_to(self, last: int | None) -> Generator[int, None, None]:
        with closing(self._span(len(self._checksums), last)) as pictures:
            yield from (index for index, *_ in pictures)

    def index_at(self, seconds: Fraction) -> int:
        self._timetable.list_pts()
        if not (pts_list := self._timetable.pts_list):
            return super().index_at(seconds)
        pts = pts_list[0] + seconds / self._time_base
        beyond = max(0, int((pts - pts_list[-1]) * self._time_base * self.rate))
        return bisect_right(pts_list, pts) - 1 + beyond

    def likely_count(self) -> int:
        return self.count or max(1, round(self._seconds * self.rate))

    def listed_count(self) -> int | None:
        self._timetable.list_pts()
        return len(self._checksums) if self._is_counted else len(self._timetable.pts_list) or None

    @functools.cached_property
    def fingerprint(self) -> str:
        return sampled_sha256(Path(self._name))
