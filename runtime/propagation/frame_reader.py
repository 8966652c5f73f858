"""Reads a clip's frames by position, and keeps decoding on while they come in order."""

from collections import deque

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
        self._peeked: list[Frame | InputError | None] = []  # what that read has given
        self._latest: deque[Frame] = deque(maxlen=2)  # a search looks one frame ahead

    def close(self) -> None:
        frames, self._frames, self._next = self._frames, None, None
        self._latest.clear()
        self._peeked = []
        if frames:
            frames.close()

    def has(self, index: int) -> bool:
        """Whether a frame is at hand, so that `get` decodes nothing."""
        return any(x.index == index for x in self._latest)

    def get(self, index: int, direction: int, within: range) -> Frame:
        """The frame at a position. A live source that has dropped it gives a later one."""
        if self.has(index):
            return next(x for x in self._latest if x.index == index)
        source = self._source
        if self._frames is None or self._next != (index, direction, within):
            self.close()
            last = None if within.stop == NO_END else within.stop - 1
            is_forward = direction == FORWARD
            self._frames = (
                source.frames(index, last) if is_forward else source.backward(within.start, index)
            )
        self._next = None
        frame = self._peeked.pop() if self._peeked else next(self._frames, None)
        if isinstance(frame, InputError):
            raise frame
        source.check_unchanged(index)
        if frame is None or frame.index < index:
            self.length = frame.index + 1 if frame else index
            raise PastTheEnd(index)
        self._next = frame.index + direction, direction, within
        self._latest.append(frame)
        return frame

    def peek(self, index: int, direction: int, within: range) -> Frame | None:
        """The frame that `get` would give next, if there is one. Any fault is left for `get`."""
        if self.has(index):
            return self.get(index, direction, within)
        if self._frames is None or self._next != (index, direction, within):
            return None
        if not self._peeked:
            try:
                self._peeked.append(next(self._frames, None))
            except InputError as error:
                self._peeked.append(error)
        found = self._peeked[0]
        return found if isinstance(found, Frame) and found.index == index else None
