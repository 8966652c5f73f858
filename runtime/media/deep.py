"""Pixels of more than 8 bits, and floats, which Pillow would cut down or refuse."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import av
import numpy as np

from trt_vos.runtime.masks.labels import check_size
from trt_vos.runtime.media.images import FFMPEG_SUFFIXES, naming_faults
from trt_vos.runtime.media.turning import upright

_TIFF_STARTS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_LINEAR = 8  # FFmpeg's number for that transfer curve


class Deep(NamedTuple):
    values: np.ndarray  # [H, W, channels]: grey or RGB, and any alpha
    is_linear: bool = False

    @property
    def is_float(self) -> bool:
        return self.values.dtype.kind == "f"

    @property
    def matte(self) -> np.ndarray:
        """[H, W]: its alpha where that varies, and else its brightest channel."""
        has_alpha = self.values.shape[2] in (2, 4) and np.ptp(self.values[..., -1])
        return self.values[..., -1] if has_alpha else self.colours.max(2)

    @property
    def colours(self) -> np.ndarray:
        return self.values[..., : 3 if self.values.shape[2] > 2 else 1]


def _header(path: Path) -> bytes:
    with naming_faults(path), path.open("rb") as file:
        return file.read(32)


def is_tiff(path: Path) -> bool:
    return _header(path).startswith(_TIFF_STARTS)


@contextmanager
def open_tiff(path: Path) -> Iterator[Any]:
    import tifffile  # it takes a while to import

    with naming_faults(path), tifffile.TiffFile(path) as tiff:
        yield tiff


def of_page(page: Any, path: Path) -> Deep | None:
    """A TIFF page's pixels, or None if they have at most 8 bits."""
    if np.max(page.bitspersample) <= 8:
        return None
    check_size(page.imagelength, page.imagewidth, str(path))
    values = np.moveaxis(page.asarray(), 0, -1) if page.axes == "SYX" else page.asarray()
    turn = page.tags.valueof("Orientation", 1) - 1
    values = np.atleast_3d(values.swapaxes(0, 1) if turn > 3 else values)
    return Deep(values[:: -1 if turn % 4 > 1 else 1, :: -1 if turn % 4 in (1, 2) else 1])


def of_picture(picture: av.VideoFrame) -> Deep:
    """Grey and float values stay as they are, and other colours get 8 or 16 bits."""
    form, bits = picture.format, picture.format.components[0].bits
    is_float = f"f{bits}" in form.name
    if not (is_float or (form.name.startswith("gray") and bits > 8)):
        return Deep(picture.to_ndarray(format="rgb48le" if bits > 8 else "rgb24"))
    kind = np.dtype(f"{'>' if form.is_big_endian else '<'}{f'f{bits // 8}' if is_float else 'u2'}")
    each = len(form.components) // len(picture.planes)
    planes = []
    for plane in picture.planes:
        rows = np.frombuffer(memoryview(plane), kind).reshape(plane.height, -1)
        rows = rows[:: -1 if plane.line_size < 0 else 1]  # it is stored from the bottom up
        planes.append(rows[:, : plane.width * each].reshape(plane.height, -1, each))
    values = np.dstack([planes[x.plane] for x in form.components] if each == 1 else planes)
    return Deep(values, is_float and picture.color_trc == _LINEAR)


def read_deep(path: Path) -> Deep | None:
    """A file's first picture, or None if it is for Pillow to read."""
    header = _header(path)
    if header.startswith(_TIFF_STARTS):
        with open_tiff(path) as tiff:
            return of_page(tiff.pages.first, path)
    is_deep_png = header.startswith(b"\x89PNG") and header[24:25] == b"\x10"
    if not (is_deep_png or path.suffix.lower() in FFMPEG_SUFFIXES):
        return None
    # A name such as 50%d.exr must not be taken for a pattern.
    with naming_faults(path), av.open(f"file:{path}", options={"pattern_type": "none"}) as file:
        picture = next(file.decode(video=0))
        check_size(picture.height, picture.width, str(path))
        deep = of_picture(picture)
        return deep._replace(values=upright(deep.values, picture))
