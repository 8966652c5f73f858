"""Decodes a container's video to upright RGB, and notices where it is cut short or damaged."""

from collections.abc import Iterator
from fractions import Fraction
from typing import Any

import av
import numpy as np
from av.container import InputContainer
from av.video.reformatter import Interpolation, VideoReformatter

from trt_vos.errors import InputError
from trt_vos.runtime.labels import check_size

# Without these flags, FFmpeg's colours are off by up to three levels.
_EXACT = Interpolation.BILINEAR | Interpolation.ACCURATE_RND | Interpolation.FULL_CHR_H_INT


def _upright(rgb: np.ndarray, frame: av.VideoFrame) -> np.ndarray:
    """Apply the display matrix, which maps (x, y) to (ax + cy, bx + dy)."""
    matrix = frame.side_data.get("DISPLAYMATRIX")
    if matrix is not None:
        a, b, _, c, d = np.frombuffer(bytes(matrix), np.int32)[:5]
        if abs(b) > abs(a):
            rgb, a, d = rgb.transpose(1, 0, 2), c, b
        rgb = rgb[:: -1 if d < 0 else 1, :: -1 if a < 0 else 1]
    return np.ascontiguousarray(rgb)


class Decoder:
    def __init__(self, container: InputContainer, name: str) -> None:
        cover = av.stream.Disposition.attached_pic
        streams = [x for x in container.streams.video if not x.disposition & cover]
        if not streams or container.format.name == "tty":  # FFmpeg would play a text file
            raise InputError(f"{name} holds no video; check --video")
        if streams[0].codec_context is None:
            raise InputError(f"{name} is in a codec that FFmpeg cannot decode; convert it to H.264")
        self.container, self.stream = container, streams[0]
        check_size(self.stream.height or 1, self.stream.width or 1, name)
        self.rate = Fraction(self.stream.guessed_rate or self.stream.average_rate or 24)
        self.stream.thread_type = "AUTO"
        self.bad_packets = 0
        self._reached = 0.0
        self._converter = VideoReformatter()

    def pictures(self) -> Iterator[av.VideoFrame]:
        try:
            for packet in self.container.demux():
                if packet.pts is not None and packet.time_base:
                    end = float((packet.pts + (packet.duration or 0)) * packet.time_base)
                    self._reached = max(self._reached, end)
                if packet.size and packet.stream.index == self.stream.index:
                    yield from self._decode(packet)
        except av.FFmpegError:
            self.bad_packets += 1
        yield from self._decode(None)

    def _decode(self, packet: Any) -> list[av.VideoFrame]:
        try:
            if packet is None or not packet.is_corrupt:
                return self.stream.codec_context.decode(packet)
        except av.FFmpegError:
            pass
        self.bad_packets += 1
        return []

    def is_cut_short(self) -> bool:
        """Whether the container promised more than it gave, once all of it has been read."""
        entries = self.stream.index_entries
        if len(entries) and 0 < (self.container.size or 0) < entries[-1].pos + entries[-1].size:
            return True
        promised = (self.container.duration or 0) / av.time_base
        return self._reached > 0 and promised - self._reached > max(0.1, 2 / float(self.rate))

    def rgb(self, frame: av.VideoFrame, coded_size: tuple[int, int]) -> np.ndarray:
        """A frame of another size, as streams can send, is scaled to `coded_size`."""
        height, width = coded_size
        converted = self._converter.reformat(
            frame, width, height, "rgb24", interpolation=_EXACT, threads=1
        )
        return _upright(converted.to_ndarray(), frame)
