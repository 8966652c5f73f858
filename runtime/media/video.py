"""A video file, a camera or a network stream as a clip."""

import hashlib
import re
import sys
import zlib
from array import array
from collections.abc import Iterator
from fractions import Fraction
from itertools import chain, islice
from pathlib import Path

import av
import numpy as np

from trt_vos.errors import InputError
from trt_vos.runtime.media.decoding import Decoder
from trt_vos.runtime.media.frame_folder import FrameFolder
from trt_vos.runtime.media.images import SUFFIXES
from trt_vos.runtime.media.source import Frame, Source

_CHUNK_BYTES = 256 << 20  # of frames that are held at once while going backward
_HASHED_BLOCKS, _BLOCK_BYTES = 1024, 1 << 20
_STREAM_TIMEOUT = 30.0


def _check_value(rgb: np.ndarray) -> int:
    return zlib.crc32(rgb[::4, ::4].tobytes())


class Video:
    def __init__(self, name: str, url: str, *, is_live: bool, driver: str | None = None) -> None:
        self._name, self._url, self._driver, self.is_live = name, url, driver, is_live
        self.problem: str | None = None
        decoder = self._open()
        pictures = decoder.pictures()
        first = next(pictures, None)
        if first is None:
            decoder.container.close()
            raise InputError(f"{name} holds no frame that can be decoded; is it truncated?")
        self._coded_size = first.height, first.width
        self.size: tuple[int, int] = decoder.rgb(first, self._coded_size).shape[:2]
        self.rate = decoder.rate
        aspect = Fraction(decoder.stream.sample_aspect_ratio or 1)
        self.pixel_aspect = aspect if self.size == self._coded_size else 1 / aspect
        # Other containers give no count, or one that can be too low.
        is_counted = decoder.container.format.name.startswith("mov") and not is_live
        indexed = len(decoder.stream.index_entries)
        self.count = (
            max(decoder.stream.frames, indexed) if is_counted and decoder.stream.frames else None
        )
        self._opened = (decoder, chain([first], pictures)) if is_live else None
        if not is_live:
            decoder.container.close()

    def _open(self) -> Decoder:
        timeout = _STREAM_TIMEOUT if self.is_live else None
        try:
            container = av.open(self._url, "r", self._driver, timeout=timeout)
        except (av.FFmpegError, ValueError) as error:
            cause = getattr(error, "strerror", error)
            if isinstance(error, av.InvalidDataError | EOFError):
                cause = "it is not a video, or was cut off before its index was written"
            raise InputError(f"cannot read {self._name}: {cause}") from error
        try:
            return Decoder(container, self._name)
        except InputError:
            container.close()
            raise

    def _pictures(self) -> Iterator[tuple[Decoder, av.VideoFrame, Fraction]]:
        decoder, pictures = self._opened or (self._open(), None)
        time, count = None, 0
        with decoder.container:
            for picture in pictures or decoder.pictures():
                base = decoder.stream.time_base
                stamp = picture.pts * base if picture.pts is not None and base else None
                if time is None:
                    time = stamp or Fraction(0)
                else:
                    time = stamp if stamp is not None and stamp > time else time + 1 / self.rate
                count += 1
                yield decoder, picture, time
            if not self.is_live and decoder.is_cut_short():
                self.problem = f"{self._name} is truncated; its first {count} frames were kept"
            elif decoder.bad_packets:
                self.problem = f"{self._name} is damaged or truncated; {count} frames were decoded"

    def frames(self, start: int = 0) -> Iterator[Frame]:
        for index, (decoder, picture, time) in islice(enumerate(self._pictures()), start, None):
            yield Frame(index, self.name_of(index), decoder.rgb(picture, self._coded_size), time)

    def _by_seeking(self, stamp: int, count: int) -> list[np.ndarray]:
        decoder = self._open()
        with decoder.container:
            try:
                decoder.container.seek(stamp, stream=decoder.stream)
            except av.FFmpegError:
                return []
            wanted = (x for x in decoder.pictures() if x.pts is None or x.pts >= stamp)
            return [decoder.rgb(x, self._coded_size) for x in islice(wanted, count)]

    def backward(self, first: int, last: int) -> Iterator[Frame]:
        stamps, checks = array("q"), array("L")
        for decoder, picture, _ in islice(self._pictures(), first, last + 1):
            stamps.append(picture.pts or 0)
            checks.append(_check_value(decoder.rgb(picture, self._coded_size)))
        step = max(1, _CHUNK_BYTES // (3 * self.size[0] * self.size[1]))
        for stop in range(len(stamps), 0, -step):
            start = max(0, stop - step)
            chunk = self._by_seeking(stamps[start], stop - start)
            # Seeking is inexact in some containers; decoding from the start always agrees.
            if list(map(_check_value, chunk)) != list(checks[start:stop]):
                chunk.clear()
                chunk += (x.rgb for x in islice(self.frames(first + start), stop - start))
            for index in range(first + stop - 1, first + start - 1, -1):
                yield Frame(index, self.name_of(index), chunk.pop(), index / self.rate)

    def name_of(self, index: int) -> str:
        return f"{index:05d}"

    def index_of(self, name: str) -> int | None:
        return int(name) if name.isdecimal() and self.name_of(int(name)) == name else None

    def numbered(self, number: int) -> int | None:
        return number

    def fingerprint(self) -> str:
        """Of the whole file up to 1 GB, and of its length and evenly spaced blocks beyond that."""
        if self.is_live:
            return "live"
        path = Path(self._name)
        size = path.stat().st_size
        total = hashlib.sha256(str(size).encode())
        with path.open("rb") as file:
            for offset in range(0, size, max(_BLOCK_BYTES, size // _HASHED_BLOCKS)):
                file.seek(offset)
                total.update(file.read(_BLOCK_BYTES))
        return total.hexdigest()


def _camera(name: str) -> Video:
    device = name.removeprefix("camera:")
    driver, url = {
        "darwin": ("avfoundation", f"{device}:none"),
        "win32": ("dshow", f"video={device}"),
    }.get(sys.platform, ("v4l2", f"/dev/video{device}"))
    return Video(name, url, is_live=True, driver=driver)


def without_password(name: str) -> str:
    return re.sub(r"://[^/]*@", "://", name)


def open_source(name: str) -> Source:
    """A file, a folder of frames, a pipe or device, `-` for stdin, `camera:N`, or a URL."""
    path = Path(name)
    if path.is_dir() or (path.is_file() and path.suffix.lower() in SUFFIXES - {".gif"}):
        return FrameFolder(path)
    if path.exists():
        driver = "v4l2" if name.startswith("/dev/video") else None
        # The prefix keeps FFmpeg from taking the start of a name such as 12:30.mp4 for a protocol.
        url = name if driver else f"file:{name}"
        return Video(name, url, is_live=not path.is_file(), driver=driver)
    if name.startswith("camera:"):
        return _camera(name)
    if name == "-" or "://" in name:
        return Video(without_password(name), "pipe:0" if name == "-" else name, is_live=True)
    raise InputError(f"the video {name} does not exist; check --video")
