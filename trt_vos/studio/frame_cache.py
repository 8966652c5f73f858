"""The clip's frames for the page: pictures, thumbnails, and how many there are."""

import threading
import time
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import dataclass

import numpy as np
from cachetools import LRUCache
from PIL import Image

from trt_vos.errors import ClipClosed, InputError
from trt_vos.runtime.media.sources.contract import Frame, Source
from trt_vos.runtime.media.sources.viewing import Viewer
from trt_vos.runtime.media.writers.samples import as_jpeg

_KEPT_BYTES, _KEPT_FRAMES = 256 << 20, 4
_THUMBNAIL = (192, 96)
JPEG_QUALITY = 92
_REST_SECONDS = 1.0


@dataclass(frozen=True)
class Picture:
    jpeg: bytes
    time: float


def thumbnail_of(frame: Frame, box: tuple[int, int] = _THUMBNAIL) -> bytes:
    image = Image.fromarray(frame.rgb)
    image.thumbnail(box)
    return as_jpeg(np.asarray(image), JPEG_QUALITY)


class FrameCache:
    """The clip's decoded frames, for any thread. `on_counted` is called once `count` is exact."""

    def __init__(self, source: Source, on_counted: Callable[[], None]) -> None:
        self._source, self._on_counted, self.count = source, on_counted, source.likely_count()
        self._viewer, self._viewing = Viewer(source), threading.Lock()
        # Thumbnails have their own decoder, so that they keep no seek waiting.
        self._browser, self._browsing = Viewer(source), threading.Lock()
        self._frames: LRUCache[int, Frame] = LRUCache(_KEPT_FRAMES)
        self._pictures: LRUCache[int, Picture] = LRUCache(_KEPT_BYTES, lambda x: len(x.jpeg))
        self._keeping = threading.Lock()
        self.latest, self._asked = 0, time.monotonic()  # the last frame asked for, and when
        self._is_closed = False
        threading.Thread(target=self._survey, name="trt-vos-survey", daemon=True).start()

    def _survey(self) -> None:
        """What needs the whole file is done while the person looks at the first frame."""
        with suppress(InputError, OSError):  # the read of a frame will tell
            if (count := self._source.listed_count()) is None:
                with closing(self._source.count_to(None)) as passed:
                    for _ in passed:
                        if self._is_closed:
                            return
                count = self._source.listed_count()
            self.count = count or self.count
            self._on_counted()
            _ = self._source.fingerprint  # the first edit needs it

    def recount(self) -> None:
        """Take the count of the frames that decode, once damage has been met."""
        count = self._source.problem and self._source.listed_count()
        if count and count != self.count:
            with self._viewing, self._keeping:  # they were found by timestamps, which mislead now
                self.count = count
                self._frames.clear()
                self._pictures.clear()

    def _check_open(self) -> None:
        if self._is_closed:
            raise ClipClosed

    def frame(self, index: int) -> Frame:
        with self._viewing:
            self._check_open()
            if index not in self._frames:
                self._frames[index] = self._viewer.frame(index)
            return self._frames[index]

    def has(self, index: int) -> bool:
        return index in self._pictures

    def keep(self, frame: Frame) -> Picture:
        picture = Picture(as_jpeg(frame.rgb, JPEG_QUALITY), float(frame.time))
        with self._keeping:
            self._pictures[frame.index] = picture
        return picture

    def picture(self, index: int) -> Picture:
        self.latest, self._asked = index, time.monotonic()
        with self._keeping:
            picture = self._pictures.get(index)
        return picture or self.keep(self.frame(index))

    @property
    def is_busy(self) -> bool:
        is_moving = time.monotonic() - self._asked < _REST_SECONDS
        return is_moving or self._viewing.locked() or self._browsing.locked()

    def thumbnail(self, index: int, slack: int) -> bytes:
        """A small JPEG of a frame, or of one up to `slack` earlier if that is quicker."""
        keyframe = self._source.keyframe_before(index)
        with self._browsing:
            self._check_open()
            return thumbnail_of(
                self._browser.frame(keyframe if index - keyframe <= slack else index)
            )

    def close(self) -> None:
        self._is_closed = True
        with self._viewing, self._browsing:
            self._viewer.close()
            self._browser.close()
