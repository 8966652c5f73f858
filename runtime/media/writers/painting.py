"""Paints labels on a frame: a tint, an outline, each object's id and class, and the frame's name.

It works on YUV 4:2:0, which the encoder wants anyway, and where a tint touches a quarter of the
pixels.
"""

import colorsys
import functools
import math
from collections.abc import Callable

import av
import numpy as np
from av.video.reformatter import ColorRange, Colorspace, VideoReformatter
from PIL import Image, ImageDraw, ImageFont

from trt_vos.runtime.media.planes import planes_of

ClassOf = Callable[[int], str | None]  # gives an object's class, if it has one
_BLACK, _WHITE, _NEUTRAL = 16, 235, 128
_THREADS = 4  # for the conversion to YUV, which is half of the painting


def _half_chroma() -> list[bytes]:
    """Half of each id's U and V. The hues are far apart, unlike those of DAVIS's palette."""
    red, green, blue = np.array(
        [colorsys.hsv_to_rgb((n - 1) * 0.382 % 1, 1, 1) for n in range(256)]
    ).T
    luma = 0.2126 * red + 0.7152 * green + 0.0722 * blue
    chroma = ((blue - luma) / 1.8556, (red - luma) / 1.5748)
    return [((_NEUTRAL + 224 * x) / 2).astype(np.uint8).tobytes() for x in chroma]


_HALF_CHROMA = _half_chroma()


@functools.lru_cache(1024)
def _glyph(character: str, height: int) -> np.ndarray:
    font = ImageFont.load_default(height * 0.8)
    image = Image.new("L", (math.ceil(font.getlength(character)), height), _BLACK)
    ImageDraw.Draw(image).text((0, height * 0.8), character, _WHITE, font, "ls")
    return np.asarray(image)


def _badge(text: str, height: int) -> np.ndarray:
    """White on black, with even sides."""
    line = np.hstack([_glyph(character, height) for character in text])
    margins = height // 4, height // 4 + line.shape[1] % 2
    return np.pad(line, ((0, 0), margins), constant_values=_BLACK)


def _stamp(planes: list[np.ndarray], badge: np.ndarray, y: int, x: int) -> None:
    """Centre a badge on a place in the chroma planes, as nearly as the frame allows."""
    luma, *chroma = planes
    tall, wide = (side // 2 for side in badge.shape)
    top = max(0, min(y - tall // 2, chroma[0].shape[0] - tall))
    left = max(0, min(x - wide // 2, chroma[0].shape[1] - wide))
    place = luma[2 * top : 2 * (top + tall), 2 * left : 2 * (left + wide)]
    place[...] = badge[: place.shape[0], : place.shape[1]]
    for plane in chroma:
        plane[top : top + tall, left : left + wide] = _NEUTRAL


def _centres(labels: np.ndarray) -> dict[int, tuple[int, int]]:
    """A pixel inside each object: the middle of the run that halves its area."""
    width = labels.shape[1]
    is_start = np.ones(labels.shape, bool)
    np.not_equal(labels[:, 1:], labels[:, :-1], out=is_start[:, 1:])
    starts = np.flatnonzero(is_start)
    lengths, owners = np.diff(starts, append=labels.size), labels.ravel()[starts]
    centres = {}
    for object_id in np.unique(owners[owners > 0]).tolist():
        runs = np.flatnonzero(owners == object_id)
        covered = lengths[runs].cumsum()
        run = runs[covered.searchsorted(covered[-1] / 2)]
        centres[object_id] = divmod(int(starts[run] + lengths[run] // 2), width)
    return centres


class Painter:
    def __init__(self, class_of: ClassOf = lambda _: None) -> None:
        self._class_of, self._converter = class_of, VideoReformatter()

    def paint(self, rgb: np.ndarray, labels: np.ndarray, name: str = "") -> av.VideoFrame:
        """A BT.709 frame with `name` in its corner. An odd side gains a line, as 4:2:0 needs."""
        if any(side % 2 for side in labels.shape):
            padding = [(0, side % 2) for side in labels.shape]
            rgb, labels = np.pad(rgb, [*padding, (0, 0)], "edge"), np.pad(labels, padding, "edge")
        frame = self._converter.reformat(
            av.VideoFrame.from_numpy_buffer(rgb, "rgb24"),
            format="yuv420p",
            dst_colorspace=Colorspace.ITU709,
            dst_color_range=ColorRange.MPEG,
            threads=_THREADS,
        )
        luma, *chroma = planes = planes_of(frame)
        small = np.ascontiguousarray(labels[::2, ::2])
        inside = small > 0
        hues = small.astype(np.uint8, copy=False)  # they repeat after 256 ids
        for plane, table in zip(chroma, _HALF_CHROMA, strict=True):
            tint = np.frombuffer(hues.tobytes().translate(table), np.uint8).reshape(small.shape)
            np.copyto(plane, (plane >> 1) + tint, where=inside)
        np.copyto(luma[1:], _WHITE, where=labels[1:] != labels[:-1])
        np.copyto(luma[:, 1:], _WHITE, where=labels[:, 1:] != labels[:, :-1])
        height = max(12, min(labels.shape) // 48 * 2)
        for object_id, centre in _centres(small).items():
            text = f"{object_id} {self._class_of(object_id) or ''}".strip()
            _stamp(planes, _badge(text, height), *centre)
        if name:
            _stamp(planes, _badge(name, height), *small.shape)
        return frame

    def picture(self, rgb: np.ndarray, labels: np.ndarray, name: str = "") -> Image.Image:
        return Image.fromarray(self.paint(rgb, labels, name).to_ndarray(format="rgb24"))
