"""A camera, a stream or an iterator as a clip that is read once."""

import logging
import threading
from collections import deque
from collections.abc import Callable, Container, Iterator
from itertools import chain

from av.container import InputContainer

from trt_vos.errors import InputError
from trt_vos.runtime.media.sources.colours import grey_levels
from trt_vos.runtime.media.sources.contract import Frame, Frames, Source, numeral
from trt_vos.runtime.media.sources.decoding import open_decoder, timed
from trt_vos.runtime.media.sources.reading import Reading

_log = logging.getLogger(__name__)
_DEPTH = 4
_POLL_SECONDS = 0.1
_STREAM_TIMEOUT = 30.0
# Protocols, and FFmpeg's names for formats.
_BROADCASTS = {"rtsp", "rtp", "rtmp", "rtmps", "srt", "udp", "mpjpeg"}


class _Feed:
    """Pulls frames on a thread, so that the reader can give up on a source that has stalled."""

    def __init__(self, frames: Iterator[Frame], is_stopped: Callable[[], bool]) -> None:
        self._kept: Container[int] | None = None  # where set, any other frame may be dropped
        self._ready: deque[Frame | Exception | None] = deque()
        self._changed, self._is_stopped, self._is_closed = threading.Condition(), is_stopped, False
        # A daemon, because a stalled camera must not keep the process alive.
        threading.Thread(target=self._pull, args=[frames], name="trt-vos-live", daemon=True).start()

    def keep_only(self, kept: Container[int]) -> None:
        with self._changed:
            self._kept = kept
            self._changed.notify_all()

    def _is_droppable(self, item: object) -> bool:
        return self._kept is not None and isinstance(item, Frame) and item.index not in self._kept

    def _put(self, item: Frame | Exception | None) -> None:
        def has_room() -> bool:
            if isinstance(item, Frame):
                self._ready = deque(x for x in self._ready if not self._is_droppable(x))
            return self._is_closed or len(self._ready) < _DEPTH

        with self._changed:
            self._changed.wait_for(has_room)
            self._ready.append(item)
            self._changed.notify_all()

    def _pull(self, frames: Iterator[Frame]) -> None:
        try:
            for frame in frames:
                self._put(frame)
                if self._is_closed:
                    return
            self._put(None)
        except Exception as error:
            self._put(error)

    def __iter__(self) -> Iterator[Frame]:
        while not self._is_stopped():
            with self._changed:
                if not self._changed.wait_for(lambda: self._ready, _POLL_SECONDS):
                    continue
                item = self._ready.popleft()
                self._changed.notify_all()
            if isinstance(item, Exception):
                raise item
            if item is None:
                return
            yield item

    def close(self) -> None:
        with self._changed:
            self._is_closed = True
            self._changed.notify_all()


class Live(Source):
    """A clip that is read once.

    Once `stop` is set, the clip ends, even if its source has stalled.
    """

    is_live = True

    def __init__(self, name: str, frames: Iterator[Frame], *, on_thread: bool) -> None:
        self.stop = threading.Event()
        self._name, self._frames = name, frames
        self._feed: _Feed | None = None
        if on_thread:
            self._start_feed()
        try:
            self._first = first = next(self._frames, None)
        except BaseException:
            self.close()
            raise
        if first is None:
            raise InputError(f"{name} holds no frame that can be decoded; is it truncated?")
        self.size = first.pixels.size

    def _start_feed(self) -> _Feed:
        if self._feed is None:
            self._feed = _Feed(self._frames, lambda: self.stop.is_set())
            self._frames = iter(self._feed)
        return self._feed

    def drop_late_frames(self, kept: Container[int]) -> None:
        """From now on, a frame that is not read before the next arrives is lost, unless `kept`."""
        self._start_feed().keep_only(kept)

    def frames(self, first: int = 0, last: int | None = None) -> Frames:
        """The frames from `first` to `last` that have not been read yet."""
        waiting, self._first = [self._first] if self._first else [], None
        for frame in chain(waiting, self._frames):
            if first <= frame.index and (last is None or frame.index <= last):
                yield frame
            if last is not None and frame.index >= last:
                return

    def counted_frame(self, index: int) -> Frame:
        """Earlier frames are lost, and `frames` gives this one again."""
        self._first = super().counted_frame(index)
        return self._first

    def backward(self, first: int, last: int) -> Frames:
        raise InputError(f"{self._name} is read only once, so it cannot be tracked backward")

    def close(self) -> None:
        if self._feed:
            self._feed.close()


def _is_endless(url: str, container: InputContainer) -> bool:
    """Whether a stream is a broadcast. FFmpeg reports the loss of one as an orderly end."""
    names = {url.partition("://")[0].lower(), container.format.name}
    return not container.duration and not names.isdisjoint(_BROADCASTS)


class LiveVideo(Live):
    """What FFmpeg reads from a device, a pipe or a URL."""

    def __init__(self, name: str, url: str, driver: str | None = None) -> None:
        self._warnings: list[str] = []
        super().__init__(name, self._decoded(name, url, driver), on_thread=True)
        for warning in self._warnings:
            _log.warning("%s", warning)

    def _decoded(self, name: str, url: str, driver: str | None) -> Iterator[Frame]:
        decoder = open_decoder(name, url, driver, _STREAM_TIMEOUT)
        coded_size, count = None, 0
        with decoder.container:
            for picture, time in timed(decoder, decoder.pictures()):
                coded_size = coded_size or (picture.height, picture.width)
                if count == 0:
                    self._warnings += decoder.warnings(picture)
                    self.reading = decoder.reading = Reading(levels=grey_levels(picture, (), name))
                pixels = decoder.pixels(picture, coded_size)
                self.problem = decoder.other_size
                if count == 0:
                    self.rate = decoder.rate
                    self.pixel_aspect = decoder.pixel_aspect(pixels.size != coded_size)
                yield Frame(count, numeral(count), pixels, time)
                count += 1
            if decoder.bad_packets or decoder.is_cut_short():
                self.problem = f"{name} is damaged or truncated; {count} frames were decoded"
            elif _is_endless(url, decoder.container):
                self.problem = f"{name} broke off after {count} frames"
