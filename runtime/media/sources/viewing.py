"""Reads a clip for a person, who jumps about in it and plays on from any frame."""

from trt_vos.errors import InputError
from trt_vos.runtime.media.sources.contract import Frame, Frames, Source
from trt_vos.runtime.media.sources.video import Video


class Viewer:
    """Reads single frames quickly, for one thread at a time. Several may share a source."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self._seeker = source.seeker() if isinstance(source, Video) else None
        self._playing: Frames | None = None  # of a video in which it cannot seek
        self._next = 0

    def frame(self, index: int) -> Frame:
        source = self._source
        if not isinstance(source, Video):
            return source.frame_at(index)
        if self._seeker and source.should_seek(index) and (found := self._seeker.frame(index)):
            self._stop_playing()
            return found
        if self._playing is None or index != self._next:
            self._stop_playing()
            self._playing = source.frames(index)
        self._next = index + 1
        for frame in self._playing:
            return frame
        raise InputError(f"the video ends before frame {index}")

    def _stop_playing(self) -> None:
        if self._playing:
            self._playing.close()
        self._playing = None

    def close(self) -> None:
        self._stop_playing()
        if self._seeker:
            self._seeker.close()
