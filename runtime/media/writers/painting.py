"""Paints labels on a frame: a tint, an outline, each object's id and class, and the frame's name.

It works on NV12, in which frames come and the encoder takes them, and only within objects' boxes.
"""

import colorsys
import functools
import math
from collections.abc import Callable, Iterator

import av
import numpy as np
from av.video.reformatter import ColorRange, Colorspace, VideoReformatter
from PIL import Image, ImageDraw, ImageFont

from trt_vos.runtime.inference.grid import Rect
from trt_vos.runtime.inference.pixels import Encoding, Pixels, Rgb, Yuv
from trt_vos.runtime.media.nv12 import THREADS, nv12_planes, picture_of

ClassOf = Callable[[int], str | None]  # gives an object's class, if it has one
_BLACK, _WHITE, _NEUTRAL = 16, 235, 128


def _half_chroma() -> np.ndarray:
    """Half of each id's U and V, as a pair of bytes. The hues are further apart than DAVIS's."""
    red, green, blue = np.array(
        [colorsys.hsv_to_rgb((n - 1) * 0.382 % 1, 1, 1) for n in range(256)]
    ).T
    luma = 0.2126 * red + 0.7152 * green + 0.0722 * blue
    chroma = ((blue - luma) / 1.8556, (red - luma) / 1.5748)
    return ((_NEUTRAL + 224 * np.stack(chroma, 1)) / 2).astype(np.uint8).view(np.uint16).ravel()


_HALF_CHROMA = _half_chroma()


@functools.lru_cache(1024)
def _glyph(character: str, height: int) -> np.ndarray:
    font = ImageFont.load_default(height * 0.8)
    image = Image.new("L", (math.ceil(font.getlength(character)), height), _BLACK)
    ImageDraw.Draw(image).text((0, height * 0.8), character, _WHITE, font, "ls")
    return np.asarray(image)


@functools.lru_cache(256)
def _badge(text: str, height: int) -> np.ndarray:
    """White on black, with even sides."""
    line = np.hstack([_glyph(character, height) for character in text])
    margins = height // 4, height // 4 + line.shape[1] % 2
    return np.pad(line, ((0, 0), margins), constant_values=_BLACK)


def _stamp(luma: np.ndarray, chroma: np.ndarray, badge: np.ndarray, y: int, x: int) -> None:
    """Centre a badge on a place in the chroma plane, as nearly as the frame allows."""
    tall, wide = (side // 2 for side in badge.shape)
    top = max(0, min(y - tall // 2, chroma.shape[0] - tall))
    left = max(0, min(x - wide // 2, chroma.shape[1] - wide))
    place = luma[2 * top : 2 * (top + tall), 2 * left : 2 * (left + wide)]
    place[...] = badge[: place.shape[0], : place.shape[1]]
    chroma[top : top + tall, left : left + wide] = _NEUTRAL


def _spans(is_used: np.ndarray) -> list[list[int]]:
    """The start and end of each run of pairs of lines that are used, or lie next to one."""
    pairs = is_used[::2] | is_used[1::2]
    edges = np.zeros(len(pairs) + 2, bool)
    edges[1:-1] = pairs
    edges[2:-1] |= pairs[:-1]
    edges[1:-2] |= pairs[1:]
    return (2 * np.flatnonzero(edges[1:] != edges[:-1]).reshape(-1, 2)).tolist()


def _boxes(labels: np.ndarray) -> Iterator[Rect]:
    """Rectangles with even corners that hold all objects, with a margin of background."""
    for top, bottom in _spans(labels.max(1) > 0):
        for left, right in _spans(labels[top:bottom].max(0) > 0):
            yield Rect(top, left, bottom, right)


def _centres(labels: np.ndarray) -> Iterator[tuple[int, int, int, int]]:
    """Each object's area, its id, and the middle of the run that halves its area."""
    width = labels.shape[1]
    is_start = np.ones(labels.shape, bool)
    np.not_equal(labels[:, 1:], labels[:, :-1], out=is_start[:, 1:])
    starts = np.flatnonzero(is_start)
    lengths, owners = np.diff(starts, append=labels.size), labels.ravel()[starts]
    for object_id in {*owners.tolist()} - {0}:
        runs = np.flatnonzero(owners == object_id)
        covered = lengths[runs].cumsum()
        run = runs[covered.searchsorted(covered[-1] / 2)]
        y, x = divmod(int(starts[run] + lengths[run] // 2), width)
        yield int(covered[-1]), object_id, y, x


def _tint(chroma: np.ndarray, small: np.ndarray) -> None:
    pairs = chroma.view(np.uint16)[..., 0]
    tint = _HALF_CHROMA.take(small.astype(np.uint8, copy=False))  # hues repeat after 256 ids
    # Arithmetic on all pixels is several times faster than choosing some.
    pairs += ((pairs >> 1 & 0x7F7F) + tint - pairs) * (small > 0)


def _outline(luma: np.ndarray, labels: np.ndarray) -> None:
    is_edge = np.zeros(labels.shape, bool)
    np.not_equal(labels[1:], labels[:-1], out=is_edge[1:])
    is_edge[:, 1:] |= labels[:, 1:] != labels[:, :-1]
    np.maximum(luma, is_edge.view(np.uint8) * np.uint8(_WHITE), out=luma)


class Painter:
    def __init__(self, class_of: ClassOf = lambda _: None) -> None:
        self._class_of, self._converter = class_of, VideoReformatter()

    def _canvas(self, pixels: Pixels) -> av.VideoFrame:
        if isinstance(pixels, Yuv) and pixels.encoding == Encoding():
            return picture_of(pixels)
        rgb = pixels.rgb
        if any(side % 2 for side in pixels.size):
            rgb = np.pad(rgb, [*((0, side % 2) for side in pixels.size), (0, 0)], "edge")
        return self._converter.reformat(
            av.VideoFrame.from_numpy_buffer(rgb, "rgb24"),
            format="nv12",
            dst_colorspace=Colorspace.ITU709,
            dst_color_range=ColorRange.MPEG,
            threads=THREADS,
        )

    def paint(self, pixels: Pixels, labels: np.ndarray, name: str = "") -> av.VideoFrame:
        """A BT.709 frame with `name` in its corner. An odd side gains a line, as 4:2:0 needs."""
        if any(side % 2 for side in labels.shape):
            labels = np.pad(labels, [(0, side % 2) for side in labels.shape], "edge")
        frame, places = self._canvas(pixels), []
        luma, chroma = (x[:, :] for x in nv12_planes(frame))
        for box in _boxes(labels):
            own, half = labels[box.slices], Rect(*(x // 2 for x in box))
            small = np.ascontiguousarray(own[::2, ::2])
            _tint(chroma[half.slices], small)
            _outline(luma[box.slices], own)
            places += [(area, n, y + half.top, x + half.left) for area, n, y, x in _centres(small)]
        height = max(12, min(labels.shape) // 48 * 2)
        on_largest_parts = {n: (y, x) for _, n, y, x in sorted(places)}
        for object_id, centre in sorted(on_largest_parts.items()):
            text = f"{object_id} {self._class_of(object_id) or ''}".strip()
            _stamp(luma, chroma, _badge(text, height), *centre)
        if name:
            _stamp(luma, chroma, _badge(name, height), *chroma.shape[:2])
        return frame

    def picture(self, rgb: np.ndarray, labels: np.ndarray, name: str = "") -> Image.Image:
        return Image.fromarray(self.paint(Rgb(rgb), labels, name).to_ndarray(format="rgb24"))
