"""The four kinds of video, each of which makes packets from a picture and its objects."""

import logging
from dataclasses import dataclass, replace
from typing import Any, Generic, TypeVar, cast

import av
import numpy as np
from av.container import OutputContainer
from av.packet import PacketSideData, packet_sidedata_type_from_literal
from av.video.frame import PictureType

from trt_vos.runtime.media.planes import (
    FULL_RANGE,
    LIMITED_RANGE,
    Colours,
    Converter,
    bits_of,
    picture_of,
    planes_of,
)
from trt_vos.runtime.media.sources.contract import Source
from trt_vos.runtime.media.writers.concealing import Concealer, Region

_log = logging.getLogger(__name__)
_KEYFRAME_GAP = 60
Objects = TypeVar("Objects")  # the form in which a kind of video takes a frame's objects


@dataclass(frozen=True)
class Setting:
    """What a kind of video is told as its file is opened."""

    output: OutputContainer
    source: Source
    first: av.VideoFrame


class Codec(Generic[Objects]):
    def __init__(
        self, setting: Setting, codec: str, pixels: str, colours: Colours, **options: str
    ) -> None:
        source = setting.source
        self.stream = cast(av.VideoStream, setting.output.add_stream(codec, source.rate, options))
        self._pixels, self._colours, self._time_base = pixels, colours, source.time_base
        self._configure(self.stream.codec_context, source)
        self.stream.time_base = source.time_base

    def _configure(self, encoder: av.VideoCodecContext, source: Source) -> None:
        encoder.height, encoder.width = source.size
        encoder.pix_fmt, encoder.time_base = self._pixels, source.time_base
        encoder.sample_aspect_ratio, encoder.thread_type = source.pixel_aspect, "AUTO"
        self._colours.tag(encoder)

    def _stamped(self, picture: av.VideoFrame, pts: int) -> av.VideoFrame:
        picture.pts, picture.time_base = pts, self._time_base
        self._colours.tag(picture)
        return picture

    def _composed(self, picture: av.VideoFrame, objects: Objects, /) -> av.VideoFrame:
        raise NotImplementedError

    def encode(self, picture: av.VideoFrame, objects: Objects, pts: int, /) -> list[Any]:
        return self.stream.encode(self._stamped(self._composed(picture, objects), pts))


def _warn_of_depth(picture: av.VideoFrame, bits: int) -> None:
    if bits_of(picture) > bits:
        _log.warning("the source has %d bits, and this format keeps %d", bits_of(picture), bits)


def _subsampling(source: Source) -> str:
    """H.264 and HEVC cannot halve an odd side."""
    return "yuv444p" if any(side % 2 for side in source.size) else "yuv420p"


class ProRes(Codec[np.ndarray]):
    """Straight alpha. The colours outside it stay, so that an editor can still move the edge."""

    def __init__(self, setting: Setting) -> None:
        colours = replace(Colours.of(setting.first), range=LIMITED_RANGE)  # it has no other
        super().__init__(
            setting, "prores_ks", "yuva444p10le", colours, profile="4444", vendor="apl0"
        )
        self._converter = Converter(setting.source.size, "yuv444p10le", colours)
        _warn_of_depth(setting.first, 10)

    def _composed(self, picture: av.VideoFrame, matte: np.ndarray) -> av.VideoFrame:
        alpha = matte.astype(np.uint16) << 2 | matte >> 6
        return picture_of([*self._converter.planes(picture), alpha], self._pixels)


class WebM(Codec[np.ndarray]):
    """VP9 has alpha as a second stream. FFmpeg would give both one quality, so we encode it
    ourselves, without loss.
    """

    def __init__(self, setting: Setting) -> None:
        # No frame may wait, and keyframes must be the same in both streams.
        common = {"lag-in-frames": "0", "auto-alt-ref": "0", "cpu-used": "5", "row-mt": "1"}
        common |= {"g": str(_KEYFRAME_GAP), "keyint_min": str(_KEYFRAME_GAP)}
        colours = Colours.of(setting.first)
        super().__init__(setting, "libvpx-vp9", "yuv420p", colours, crf="20", b="0", **common)
        self.stream.metadata["alpha_mode"] = "1"
        self._alpha = av.VideoCodecContext.create("libvpx-vp9", "w")
        self._configure(self._alpha, setting.source)
        self._alpha.options = {"lossless": "1", **common}
        self._converter = Converter(setting.source.size, "yuv420p", colours)
        _warn_of_depth(setting.first, 8)
        if setting.source.pixel_aspect != 1:  # PyAV cannot set it on the stream, where WebM has it
            _log.warning("the source is anamorphic, and the WebM will show with square pixels")

    def encode(self, picture: av.VideoFrame, matte: np.ndarray, pts: int) -> list[Any]:
        planes = self._converter.planes(picture)
        alpha = [matte, *(np.full_like(x, 128) for x in planes[1:])]
        [packet] = self.stream.encode(self._stamped(picture_of(planes, self._pixels), pts))
        grey = self._stamped(picture_of(alpha, self._pixels), pts)
        grey.pict_type = PictureType.I if packet.is_keyframe else PictureType.NONE
        [alpha_packet] = self._alpha.encode(grey)
        content = (1).to_bytes(8, "big") + bytes(alpha_packet)  # Matroska's number for alpha
        kind = packet_sidedata_type_from_literal("matroska_block_additional")
        addition: Any = PacketSideData(kind, len(content))  # type: ignore[call-arg]
        addition.update(content)
        packet.set_sidedata(addition)
        return [packet]


class Matte(Codec[np.ndarray]):
    """White on black: without loss in MOV, and as H.264 in MP4."""

    def __init__(self, setting: Setting) -> None:
        if setting.output.format.name == "mov":
            super().__init__(setting, "qtrle", "rgb24", Colours(matrix=0, range=2))
        else:
            super().__init__(setting, "libx264", _subsampling(setting.source), Colours(), crf="4")

    def _composed(self, picture: av.VideoFrame, matte: np.ndarray) -> av.VideoFrame:
        grey = av.VideoFrame.from_ndarray(np.dstack([matte] * 3), "rgb24")
        return grey.reformat(format=self._pixels, dst_color_range=self._colours.range)


class Blur(Codec[list[Region]]):
    """H.264, or HEVC for more than 8 bits, since few players take such H.264."""

    def __init__(self, concealer: Concealer, setting: Setting) -> None:
        size, colours = setting.source.size, Colours.of(setting.first)
        pixels = _subsampling(setting.source)
        if bits_of(setting.first) > 8:
            options = {"crf": "16", "preset": "fast", "x265-params": "log-level=none"}
            super().__init__(setting, "libx265", f"{pixels}10le", colours, **options)
            self.stream.codec_context.codec_tag = "hvc1"  # Apple's players take no other
        else:
            super().__init__(setting, "libx264", pixels, colours, crf="16", preset="fast")
        self._converter = Converter(size, self._pixels, colours)
        _warn_of_depth(setting.first, 10)
        scale = 4 if bits_of(setting.first) > 8 else 1
        black = 0 if colours.range == FULL_RANGE else 16
        self._concealer, self._black = concealer, [x * scale for x in (black, 128, 128)]

    def _composed(self, picture: av.VideoFrame, regions: list[Region]) -> av.VideoFrame:
        composed = picture_of(self._converter.planes(picture), self._pixels)
        self._concealer.conceal(planes_of(composed), regions, self._black)
        return composed
