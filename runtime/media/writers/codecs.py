"""The kinds of video, each of which makes packets from a picture and its objects."""

import logging
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any, Generic, NamedTuple, TypeVar, cast

import av
import numpy as np
from av.container import OutputContainer
from av.packet import PacketSideData, packet_sidedata_type_from_literal
from av.video.frame import PictureType
from PIL import Image

from trt_vos.runtime.media.nv12 import EXACT
from trt_vos.runtime.media.planes import (
    FULL_RANGE,
    LIMITED_RANGE,
    Colours,
    Converter,
    bits_of,
    padded,
    picture_of,
    planes_of,
)
from trt_vos.runtime.media.sources.contract import Source
from trt_vos.runtime.media.tone_mapping import is_hdr
from trt_vos.runtime.media.writers import tags
from trt_vos.runtime.media.writers.concealing import Concealer, Region
from trt_vos.runtime.media.writers.matting import remove_spill

_log = logging.getLogger(__name__)
_KEYFRAME_GAP = 60
_WITH_FIELDS = ("prores_ks", "libx264", "qtrle")  # the encoders whose video can be interlaced
Objects = TypeVar("Objects")  # the form in which a kind of video takes a frame's objects


@dataclass(frozen=True)
class Setting:
    """What a kind of video is told as its file is opened."""

    output: OutputContainer
    source: Source
    first: av.VideoFrame
    frames: int
    rate: Fraction
    time_base: Fraction


class Cutout(NamedTuple):
    """The objects of one frame, to be cut out of it."""

    matte: np.ndarray  # uint8 [H, W]
    rgb: np.ndarray  # the frame as the model saw it
    removes_spill: bool


class Codec(Generic[Objects]):
    def __init__(
        self, setting: Setting, codec: str, pixels: str, colours: Colours, **options: str
    ) -> None:
        self._setting, self._pixels, self._colours = setting, pixels, colours
        self._fields = tags.field_order(setting.first) if codec in _WITH_FIELDS else None
        if setting.first.interlaced_frame and not self._fields:
            _log.warning("the source is interlaced, and this export cannot say so; deinterlace it")
        if self._fields:
            options["flags"] = "+ildct+ilme"
        self._size = setting.source.size
        if codec in ("libx264", "libx265"):
            # Players take these only in 4:2:0, where each side of a frame or a field is even.
            height, width = self._size
            self._size = height + -height % (4 if self._fields else 2), width + width % 2
        if self._size != setting.source.size:
            message = "this format needs even sides, so the picture is padded to %dx%d"
            _log.warning(message, *self._size[::-1])
        stream = setting.output.add_stream(codec, setting.rate, options)
        self.stream = cast(av.VideoStream, stream)
        self._configure(self.stream.codec_context)
        self.stream.time_base = setting.time_base

    def _configure(self, encoder: av.VideoCodecContext) -> None:
        encoder.height, encoder.width = self._size
        encoder.pix_fmt, encoder.time_base = self._pixels, self._setting.time_base
        encoder.sample_aspect_ratio, encoder.thread_type = self._setting.source.pixel_aspect, "AUTO"
        if self._fields:
            encoder.field_order = tags.FIELD_ORDERS[self._fields]
        self._colours.tag(encoder)

    def _stamped(self, picture: av.VideoFrame, pts: int) -> av.VideoFrame:
        self._colours.tag(picture)
        picture = tags.with_fields(picture, self._fields)
        picture.pts, picture.time_base = pts, self._setting.time_base
        return picture

    def _from_rgb(self, rgb: np.ndarray) -> av.VideoFrame:
        rgb = padded(rgb, self._size)
        return av.VideoFrame.from_ndarray(rgb, "rgb24").reformat(
            format=self._pixels,
            dst_colorspace=None if self._pixels == "rgb24" else self._colours.matrix,
            dst_color_range=self._colours.range,
            interpolation=EXACT,
        )

    def _composed(self, picture: av.VideoFrame, objects: Objects, /) -> av.VideoFrame:
        raise NotImplementedError

    def encode(self, picture: av.VideoFrame, objects: Objects, pts: int, /) -> list[Any]:
        return self.stream.encode(self._stamped(self._composed(picture, objects), pts))


def _warn_of_losses(picture: av.VideoFrame, bits: int, *, keeps_hdr10: bool = False) -> None:
    if is_hdr(picture) and bits == 8:
        _log.warning("the source is HDR, and this format keeps 8 bits, so it is tone-mapped")
        return
    if bits_of(picture) > bits:
        _log.warning("the source has %d bits, and this format keeps %d", bits_of(picture), bits)
    if tags.has_dynamic_hdr(picture):
        _log.warning("the export is HDR, but lacks the source's Dolby Vision or HDR10+ metadata")
    if tags.hdr10_parameters(picture) and not keeps_hdr10:
        _log.warning("the export is HDR, but lacks the source's HDR10 mastering display tags")


def _colours_of_rgb(picture: av.VideoFrame) -> Colours:
    """The tags of a video that is made from a source's frames as the model sees them."""
    own = Colours.of(picture)
    return Colours() if is_hdr(picture) else Colours(primaries=own.primaries, transfer=own.transfer)


def _without_spill(cutout: Cutout, bleed: int = 0) -> np.ndarray:
    rgb = cutout.rgb.copy()
    if cutout.removes_spill:
        remove_spill([*np.moveaxis(rgb, 2, 0)], cutout.matte, bleed=bleed)
    return rgb


class ProRes(Codec[Cutout]):
    """Straight alpha. The colours outside it stay, so that an editor can still move the edge."""

    def __init__(self, setting: Setting) -> None:
        colours = replace(Colours.of(setting.first), range=LIMITED_RANGE)  # it has no other
        super().__init__(
            setting, "prores_ks", "yuva444p10le", colours, profile="4444", vendor="apl0"
        )
        self._converter = Converter(setting.source.size, "yuv444p10le", colours)
        _warn_of_losses(setting.first, 10)

    def _composed(self, picture: av.VideoFrame, cutout: Cutout) -> av.VideoFrame:
        alpha = cutout.matte.astype(np.uint16) << 2 | cutout.matte >> 6
        composed = picture_of([*self._converter.planes(picture), alpha], self._pixels)
        if cutout.removes_spill:
            remove_spill(planes_of(composed)[:3], cutout.matte)
        return composed


class WebM(Codec[Cutout]):
    """VP9 has alpha as a second stream. FFmpeg would give both one quality, so we encode it
    ourselves, without loss.
    """

    def __init__(self, setting: Setting) -> None:
        # No frame may wait, and keyframes must be the same in both streams.
        common = {"lag-in-frames": "0", "auto-alt-ref": "0", "cpu-used": "5", "row-mt": "1"}
        common |= {"g": str(_KEYFRAME_GAP), "keyint_min": str(_KEYFRAME_GAP)}
        colours = _colours_of_rgb(setting.first)
        super().__init__(setting, "libvpx-vp9", "yuv420p", colours, crf="20", b="0", **common)
        self.stream.metadata["alpha_mode"] = "1"
        self._alpha = av.VideoCodecContext.create("libvpx-vp9", "w")
        self._configure(self._alpha)
        self._alpha.options = {"lossless": "1", **common}
        _warn_of_losses(setting.first, 8)
        if setting.source.pixel_aspect != 1:  # PyAV cannot set it on the stream, where WebM has it
            _log.warning("the source is anamorphic, and the WebM will show with square pixels")

    def encode(self, picture: av.VideoFrame, cutout: Cutout, pts: int) -> list[Any]:
        colours = self._from_rgb(_without_spill(cutout, bleed=2))
        alpha = [cutout.matte, *(np.full_like(x, 128) for x in planes_of(colours)[1:])]
        [packet] = self.stream.encode(self._stamped(colours, pts))
        grey = self._stamped(picture_of(alpha, self._pixels), pts)
        grey.pict_type = PictureType.I if packet.is_keyframe else PictureType.NONE
        [alpha_packet] = self._alpha.encode(grey)
        content = (1).to_bytes(8, "big") + bytes(alpha_packet)  # Matroska's number for alpha
        kind = packet_sidedata_type_from_literal("matroska_block_additional")
        addition: Any = PacketSideData(kind, len(content))  # type: ignore[call-arg]
        addition.update(content)
        packet.set_sidedata(addition)
        return [packet]


class Matte(Codec[Cutout]):
    """White on black: without loss in MOV, and as H.264 in MP4."""

    def __init__(self, setting: Setting) -> None:
        if setting.output.format.name == "mov":
            super().__init__(setting, "qtrle", "rgb24", Colours(matrix=0, range=FULL_RANGE))
        else:
            super().__init__(setting, "libx264", "yuv420p", Colours(), crf="4")

    def _composed(self, picture: av.VideoFrame, cutout: Cutout) -> av.VideoFrame:
        return self._from_rgb(np.dstack([cutout.matte] * 3))


class Composite(Codec[Cutout]):
    """The objects over a new background, uint8 [H, W, 3], as H.264."""

    def __init__(self, background: np.ndarray, setting: Setting) -> None:
        colours = _colours_of_rgb(setting.first)
        super().__init__(setting, "libx264", "yuv420p", colours, crf="16", preset="fast")
        self._background = Image.fromarray(background)
        _warn_of_losses(setting.first, 8)

    def _composed(self, picture: av.VideoFrame, cutout: Cutout) -> av.VideoFrame:
        front, matte = Image.fromarray(_without_spill(cutout)), Image.fromarray(cutout.matte)
        return self._from_rgb(np.asarray(Image.composite(front, self._background, matte)))


class Blur(Codec[list[Region]]):
    """H.264, or HEVC for HDR and for more than 8 bits, since few players take such H.264."""

    def __init__(self, concealer: Concealer, setting: Setting) -> None:
        first, colours = setting.first, Colours.of(setting.first)
        is_deep = bits_of(first) > 8 or is_hdr(first)
        if is_deep:
            # With B-frames, x265 gives a shorter video no valid decoding times.
            parameters = ["log-level=none", *["bframes=0"] * (setting.frames < 3)]
            options = {"x265-params": ":".join([*parameters, *tags.hdr10_parameters(first)])}
            super().__init__(
                setting, "libx265", "yuv420p10le", colours, crf="16", preset="fast", **options
            )
            self.stream.codec_context.codec_tag = "hvc1"  # Apple's players take no other
        else:
            super().__init__(setting, "libx264", "yuv420p", colours, crf="16", preset="fast")
        self._converter = Converter(setting.source.size, self._pixels, colours)
        _warn_of_losses(first, 10, keeps_hdr10=is_deep)
        black = 0 if colours.range == FULL_RANGE else 16
        self._concealer = concealer
        self._black = [x * (4 if is_deep else 1) for x in (black, 128, 128)]

    def _composed(self, picture: av.VideoFrame, regions: list[Region]) -> av.VideoFrame:
        planes = [x.copy() for x in self._converter.planes(picture)]
        self._concealer.conceal(planes, regions, self._black)
        height, width = self._size
        chroma = (padded(x, (height // 2, width // 2)) for x in planes[1:])
        return picture_of([padded(planes[0], self._size), *chroma], self._pixels)
