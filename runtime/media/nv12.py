"""Between FFmpeg's pictures and NV12, in which most video's frames reach the stages."""

import threading

import av
import numpy as np
from av.video.reformatter import ColorRange, Interpolation, VideoReformatter

from trt_vos.runtime.backends.planes import DevicePlane, Plane, wait_for
from trt_vos.runtime.inference.pixels import LUMA_SHARES, Encoding, Yuv
from trt_vos.runtime.media.turning import is_upright, upright

# Without these flags, FFmpeg's colours are off by up to three levels.
EXACT = Interpolation.BILINEAR | Interpolation.ACCURATE_RND | Interpolation.FULL_CHR_H_INT
THREADS = 4  # on one, converting 1080p with those flags takes 16 ms


class _Converters(threading.local):
    """A converter keeps its tables from frame to frame, and serves one thread."""

    def __init__(self) -> None:
        self.own = VideoReformatter()


_converters = _Converters()


def _lines(picture: av.VideoFrame, number: int, *shape: int, gpu: int | None = None) -> Plane:
    plane = picture.planes[number]
    if gpu is not None:
        return DevicePlane(picture, gpu, plane.buffer_ptr, plane.line_size, shape)
    lines = np.frombuffer(memoryview(plane), np.uint8).reshape(-1, plane.line_size)
    return lines[: shape[0], : int(np.prod(shape[1:]))].reshape(shape)


def nv12_planes(picture: av.VideoFrame, gpu: int | None = None) -> tuple[Plane, Plane]:
    """Views of an NV12 picture's luma and chroma, which are on the `gpu` if one is named."""
    height, width = picture.height, picture.width
    chroma = _lines(picture, 1, height // 2, width // 2, 2, gpu=gpu)
    return _lines(picture, 0, height, width, gpu=gpu), chroma


def yuv_of(picture: av.VideoFrame, matrix: int, gpu: int | None) -> Yuv | None:
    """A picture, upright, if it is 4:2:0 in 8 bits with even sides. A `gpu` may have decoded it."""
    form, height, width = (picture.sw_format or picture.format).name, picture.height, picture.width
    is_plain = form in ("yuv420p", "yuvj420p", "nv12") and picture.planes[0].line_size > 0
    if not is_plain or height % 2 or width % 2 or matrix not in LUMA_SHARES:
        return None
    encoding = Encoding(matrix, form == "yuvj420p" or picture.color_range == ColorRange.JPEG)
    if picture.sw_format:
        assert gpu is not None
        wait_for(gpu)  # FFmpeg fills the frame on the default stream
        pixels = Yuv(*nv12_planes(picture, gpu), encoding)
    elif form == "nv12":
        pixels = Yuv(*nv12_planes(picture), encoding)
    else:
        u, v = (_lines(picture, n, height // 2, width // 2) for n in (1, 2))
        pairs = np.left_shift(np.asarray(v), 8, dtype="<u2")
        pairs |= np.asarray(u)
        pixels = Yuv(_lines(picture, 0, height, width), pairs[..., None].view(np.uint8), encoding)
    if is_upright(picture):
        return pixels
    luma, chroma = (upright(x[:, :], picture) for x in pixels.planes)
    return Yuv(luma, chroma, encoding)


def picture_of(pixels: Yuv) -> av.VideoFrame:
    """A new picture in NV12."""
    picture = av.VideoFrame(pixels.size[1], pixels.size[0], "nv12")
    for target, plane in zip(nv12_planes(picture), pixels.planes, strict=True):
        np.copyto(target[:, :], plane[:, :])
    picture.colorspace = pixels.encoding.matrix
    picture.color_range = ColorRange.JPEG if pixels.encoding.is_full_range else ColorRange.MPEG
    return picture


def rgb_of(pixels: Yuv) -> np.ndarray:
    converted = _converters.own.reformat(
        picture_of(pixels), format="rgb24", interpolation=EXACT, threads=THREADS
    )
    return np.ascontiguousarray(converted.to_ndarray())
