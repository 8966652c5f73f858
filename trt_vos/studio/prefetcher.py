"""Decodes the frames round the person's, where keyframes are so far apart that seeking is slow."""

import threading
from collections.abc import Callable
from contextlib import closing, suppress

from trt_vos.errors import InputError
from trt_vos.runtime.media.sources.contract import Source
from trt_vos.runtime.media.sources.viewing import Viewer
from trt_vos.studio.frame_cache import FrameCache

_QUICK_PIXELS = 50_000_000  # two cores decode about so many in a tenth of a second
_REACH_PIXELS = 400_000_000  # to each side, which `FrameCache` has room for
_POLL_SECONDS = 0.05


class Prefetcher:
    """Decodes frames ahead, on a thread of its own.

    It works only while `is_idle`, so that it takes no time from a click or a seek.
    """

    def __init__(self, source: Source, pictures: FrameCache, is_idle: Callable[[], bool]) -> None:
        self._source, self._pictures, self._is_idle = source, pictures, is_idle
        self._pixels = source.size[0] * source.size[1]
        self._closed, self._done = threading.Event(), -1  # the frame round which all is decoded
        self._thread = threading.Thread(target=self._run, name="trt-vos-lookaround", daemon=True)
        if source.file:
            self._thread.start()

    @property
    def is_busy(self) -> bool:
        return self._thread.is_alive() and self._done != self._pictures.latest

    def close(self) -> None:
        self._closed.set()
        if self._thread.is_alive():
            self._thread.join()

    def _slow_frames(self, centre: int) -> list[int]:
        """The nearby frames that are slow to seek to, in the order in which they decode fastest."""
        keyframe_before, reach = (
            self._source.keyframe_before,
            min(_REACH_PIXELS // self._pixels, 500),
        )
        near = range(max(0, centre - reach), min(self._pictures.count, centre + reach))
        slow = [x for x in near if (x - keyframe_before(x)) * self._pixels > _QUICK_PIXELS]
        return sorted(slow, key=lambda x: x < keyframe_before(centre))

    def _run(self) -> None:
        pictures = self._pictures
        # If a frame cannot be read, the person hears of it on coming to it.
        with closing(Viewer(self._source)) as viewer, suppress(InputError, OSError):
            while not self._closed.wait(_POLL_SECONDS):
                if (centre := pictures.latest) == self._done or not self._is_idle():
                    continue
                for index in self._slow_frames(centre):
                    if self._closed.is_set() or not self._is_idle():
                        break
                    if not pictures.has(index):
                        pictures.keep(viewer.frame(index))
                else:
                    self._done = centre
