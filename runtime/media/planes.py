"""A source's pictures as upright YUV planes, with their own colours and depth."""

from dataclasses import dataclass
from typing import Self

import av
import numpy as np
from av.video.reformatter import VideoReformatter

from trt_vos.runtime.media.nv12 import EXACT
from trt_vos.runtime.media.sources.colours import matrix_of
from trt_vos.runtime.media.turning import is_turned, upright

_BT709 = 1
LIMITED_RANGE, FULL_RANGE = 1, 2


@dataclass(frozen=True)
class Colours:
    """FFmpeg's numbers for a video's colour tags."""

    matrix: int = _BT709
    primaries: int = _BT709
    transfer: int = _BT709
    range: int = LIMITED_RANGE

    @classmethod
    def of(cls, picture: av.VideoFrame) -> Self:
        """An RGB picture has no matrix, so it becomes BT.709, with any curve that it names."""
        primaries, transfer = picture.color_primaries, picture.color_trc
        if picture.format.is_rgb or picture.format.has_palette:
            return cls(_BT709, *(_BT709 if x == 2 else x for x in (primaries, transfer)))
        return cls(picture.colorspace, primaries, transfer, picture.color_range)

    def tag(self, target: av.VideoFrame | av.VideoCodecContext) -> None:
        target.colorspace, target.color_range = self.matrix, self.range
        target.color_primaries, target.color_trc = self.primaries, self.transfer


def bits_of(picture: av.VideoFrame) -> int:
    return max(component.bits for component in picture.format.components)


def planes_of(picture: av.VideoFrame) -> list[np.ndarray]:
    """Views of a planar picture's memory."""
    dtype = np.uint16 if bits_of(picture) > 8 else np.uint8
    rows = (np.frombuffer(memoryview(x), np.uint8).reshape(-1, x.line_size) for x in picture.planes)
    return [
        lines.view(dtype)[: plane.height, : plane.width]
        for lines, plane in zip(rows, picture.planes, strict=True)
    ]


def picture_of(planes: list[np.ndarray], pixels: str) -> av.VideoFrame:
    picture = av.VideoFrame(planes[0].shape[1], planes[0].shape[0], pixels)
    for target, plane in zip(planes_of(picture), planes, strict=True):
        target[...] = plane
    return picture


def padded(pixels: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """A plane or a picture, with its last row and column repeated up to a height and width."""
    more = [(0, wanted - own) for wanted, own in zip(size, pixels.shape, strict=False)]
    return np.pad(pixels, more + [(0, 0)] * (pixels.ndim - 2), "edge")


class Converter:
    """Converts pictures to a video's pixel format.

    `pixels` must be 4:4:4 or 4:2:0, whose planes can be turned.
    """

    def __init__(self, size: tuple[int, int], pixels: str, colours: Colours) -> None:
        self._size, self._pixels, self._colours = size, pixels, colours
        self._reformatter = VideoReformatter()

    def planes(self, picture: av.VideoFrame) -> list[np.ndarray]:
        height, width = self._size[:: -1 if is_turned(picture) else 1]
        is_rgb = picture.format.is_rgb or picture.format.has_palette
        picture.colorspace = matrix_of(picture, guesses_hd=False)
        converted = self._reformatter.reformat(
            picture,
            width,
            height,
            self._pixels,
            dst_colorspace=_BT709 if is_rgb else None,
            dst_color_range=self._colours.range or LIMITED_RANGE,
            interpolation=EXACT,
        )
        return [upright(plane, picture) for plane in planes_of(converted)]
