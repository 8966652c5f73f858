"""A frame's pixels as they were decoded. Only the part that something reads is converted."""

import functools
import zlib
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Self

import numpy as np

from trt_vos.runtime.backends.planes import DEFAULT_STREAM, DevicePlane, Plane, wait_for
from trt_vos.runtime.inference.grid import Rect
from trt_vos.runtime.inference.shots import sampling_step, shrunk, thumbnail
from trt_vos.runtime.masks.labels import Picture, as_frame, check_size

BT709, BT601 = 1, 6  # FFmpeg's numbers
# The shares of red and blue in the luma, for each of FFmpeg's matrices. 2 is untagged.
LUMA_SHARES = {BT709: (0.2126, 0.0722), 4: (0.3, 0.11), 7: (0.212, 0.087), 9: (0.2627, 0.0593)}
LUMA_SHARES |= dict.fromkeys((2, 5, BT601), (0.299, 0.114))
_ALL = slice(None), slice(None)


@dataclass(frozen=True)
class Encoding:
    """What the numbers of a YUV frame mean."""

    matrix: int = BT709
    is_full_range: bool = False

    @functools.cached_property
    def to_rgb(self) -> np.ndarray:
        """[4, 3]: the RGB of one level of Y, of U and of V, and an offset."""
        red, blue = LUMA_SHARES[self.matrix]
        weights = np.array([red, 1 - red - blue, blue])
        differences = (np.eye(3)[[2, 0]] - weights) / [[2 - 2 * blue], [2 - 2 * red]]
        black, scales = (0, [255] * 3) if self.is_full_range else (16, [219, 224, 224])
        rows = np.linalg.inv(np.vstack([weights, differences]).T * scales / 255)
        return np.vstack([rows, -np.array([black, 128, 128]) @ rows]).astype(np.float32)


class Pixels(ABC):
    """A picture that does not change. It may be on a GPU."""

    def __init__(self, *planes: Plane) -> None:
        self.planes = planes
        self.size = planes[0].shape[0], planes[0].shape[1]
        self.name = object()  # no other picture has the same

    @abstractmethod
    def samples(self, rect: Rect, step: int = 1) -> np.ndarray:
        """Every so many pixels in a rectangle, in the picture's own channels, uint8 [3, h, w]."""

    @abstractmethod
    def converted(self, samples: np.ndarray) -> np.ndarray:
        """The RGB of any samples, uint8 [3, ...]."""

    @abstractmethod
    def on_host(self) -> Self:
        """The same picture, whose `rgb` is the caller's to draw on."""

    @functools.cached_property
    def rgb(self) -> np.ndarray:
        """uint8 [H, W, 3]."""
        return self.planes[0][_ALL]

    @functools.cached_property
    def thumbnail(self) -> str | None:
        step = sampling_step(self.size)
        small = shrunk(self.samples(Rect(step // 2, step // 2, *self.size), step))
        return thumbnail(self.converted(small))

    @functools.cached_property
    def checksum(self) -> int:
        """Tells a frame from the neighbour that a seek may give in its place."""
        return zlib.crc32(self.planes[0][::2, :].tobytes())


class Rgb(Pixels):
    def samples(self, rect: Rect, step: int = 1) -> np.ndarray:
        top, left, bottom, right = rect
        return self.planes[0][top:bottom:step, left:right:step].transpose(2, 0, 1)

    def converted(self, samples: np.ndarray) -> np.ndarray:
        return samples

    def on_host(self) -> Self:
        return type(self)(self.rgb.copy())


class Yuv(Pixels):
    """NV12: luma [H, W], and chroma [H/2, W/2, 2]."""

    def __init__(self, luma: Plane, chroma: Plane, encoding: Encoding) -> None:
        super().__init__(luma, chroma)
        self.encoding = encoding

    @classmethod
    def of(cls, rgb: np.ndarray) -> Self:
        """A drawn picture as video would hold it. An odd side loses a line."""
        rows, columns = (side // 2 for side in rgb.shape[:2])
        matrix = Encoding().to_rgb
        yuv = (rgb[: 2 * rows, : 2 * columns] - matrix[3]) @ np.linalg.inv(matrix[:3])
        chroma = yuv[..., 1:].reshape(rows, 2, columns, 2, 2).mean((1, 3))
        return cls(yuv[..., 0].round().astype("u1"), chroma.round().astype("u1"), Encoding())

    def samples(self, rect: Rect, step: int = 1) -> np.ndarray:
        (top, left, bottom, right), half = rect, 1 if step % 2 else step // 2
        luma = self.planes[0][top:bottom:step, left:right:step]
        chroma = self.planes[1][
            top // 2 : -(-bottom // 2) : half, left // 2 : -(-right // 2) : half
        ]
        for axis in (0, 1) if step % 2 else ():
            lines = np.arange(rect[axis], rect[axis + 2], step) // 2
            chroma = chroma.take(lines - lines[0], axis)
        return np.array([luma, *chroma[: len(luma), : luma.shape[1]].transpose(2, 0, 1)])

    def converted(self, samples: np.ndarray) -> np.ndarray:
        matrix, yuv = self.encoding.to_rgb, samples.reshape(3, -1).astype(np.float32)
        rgb = np.einsum("kc,kn->cn", matrix[:3], yuv) + matrix[3:].T  # `@` wakes BLAS's threads
        return rgb.round().clip(0, 255).astype(np.uint8).reshape(samples.shape)

    def on_host(self) -> Self:
        return type(self)(self.planes[0][_ALL], self.planes[1][_ALL], self.encoding)

    @functools.cached_property
    def rgb(self) -> np.ndarray:
        from trt_vos.runtime.media.nv12 import rgb_of  # `make gpu-check` has no FFmpeg

        return rgb_of(self)


def as_pixels(picture: Picture, gpu: int | None = None) -> Pixels:
    """A caller's frame. An array on the engine's `gpu` stays there, if its pixels have no gaps."""
    if isinstance(picture, Pixels):
        return picture
    layout = getattr(picture, "__cuda_array_interface__", None)
    if gpu is None or not layout or (layout["typestr"], *layout["shape"][2:]) != ("|u1", 3):
        return Rgb(as_frame(picture))
    height, width, _ = layout["shape"]
    pitch, *inner = layout.get("strides") or (3 * width, 3, 1)
    has_dlpack = hasattr(picture, "__dlpack__")
    if (
        inner != [3, 1]
        or pitch < 3 * width
        or (has_dlpack and picture.__dlpack_device__()[1] != gpu)
    ):
        return Rgb(as_frame(picture))
    check_size(height, width, "the frame")
    if has_dlpack:  # its library makes the default stream wait for the one that is writing it
        picture.__dlpack__(stream=DEFAULT_STREAM)
    wait_for(gpu, DEFAULT_STREAM if has_dlpack else layout.get("stream") or DEFAULT_STREAM)
    return Rgb(DevicePlane(picture, gpu, layout["data"][0], pitch, (height, width, 3)))
