"""Reads a clip's frames by position, and keeps decoding on while they come in order."""

from trt_vos.errors import InputError
from trt_vos.runtime.media.sources.contract import Frame, Frames, Source
from trt_vos.runtime.propagation.plan import FORWARD, NO_END


class PastTheEnd(InputError):
    def __init__(self, index: int) -> None:
        super().__init__(f"the video ends before frame {index}")


class FrameReader:
    def __init__(self, source: Source) -> None:
        self._source = source
        self.length: int | None = None  # of the clip, once its end has been met
        self._frames: Frames | None = None
        self._next: tuple[int, int, range] | None = None  # the read that `_frames` would serve
        self._latest: Frame | None = None

    def close(self) -> None:
        frames, self._frames, self._next, self._latest = self._frames, None, None, None
        if frames:
            frames.close()

    def get(self, index: int, direction: int, within: range) -> Frame:
        """The frame at a position. A live source that has dropped it gives a later one."""
        if self._latest and self._latest.index == index:
            return self._latest
        source = self._source
        if self._frames is None or self._next != (index, direction, within):
            self.close()
            last = None if within.stop == NO_END else within.stop - 1
            is_forward = direction == FORWARD
            self._frames = (
                source.frames(index, last) if is_forward else source.backward(within.start, index)
            )
        self._next = None
        frame = next(self._frames, None)
        source.check_unchanged(index)
        if frame is None or frame.index < index:
            self.length = frame.index + 1 if frame else index
            raise PastTheEnd(index)
        self._next, self._latest = (frame.index + direction, direction, within), frame
        return frame

    def take(self, index: int, direction: int, within: range) -> Frame:
        """Like `get`, for a caller that may draw on the picture."""
        frame, self._latest = self.get(index, direction, within), None
        return frame
