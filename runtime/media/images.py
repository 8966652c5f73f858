"""Image files: finding them in a folder, opening them, and writing PNGs."""

import io
import re
import struct
import warnings
import zlib
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import cast

import imagecodecs
import numpy as np
import pi_heif
from natsort import natsorted, ns
from PIL import Image, ImageOps
from PIL.PngImagePlugin import putchunk

from trt_vos.errors import InputError
from trt_vos.runtime.masks.labels import check_size, compact
from trt_vos.storage import atomic_write

FIRST_SUFFIXES = {".png", ".jpg", ".jpeg", ".jfif", ".bmp", ".tif", ".tiff", ".webp", ".gif"}
FIRST_SUFFIXES |= {".avif", ".ppm", ".pgm", ".tga"}  # those of version 1 of the reading rules
FFMPEG_SUFFIXES = {".exr", ".dpx", ".hdr", ".pfm", ".phm", ".pam", ".sgi", ".jls", ".fits", ".ras"}
FFMPEG_SUFFIXES |= {".jp2", ".j2k", ".j2c", ".pcx", ".qoi", ".psd", ".dds", ".xwd", ".pbm", ".pnm"}
FFMPEG_SUFFIXES |= {".jpf", ".jpx", ".pgx", ".fit", ".fts", ".sun", ".xbm", ".xpm", ".wbmp"}
_HEIF_SUFFIXES = {".heic", ".heif", ".hif"}
SUFFIXES = FIRST_SUFFIXES | FFMPEG_SUFFIXES | _HEIF_SUFFIXES | {".apng", ".jpe", ".mpo"}
pi_heif.register_heif_opener()  # FFmpeg would give one tile of a phone's picture
_INDEXED = 3  # PNG's number for that kind of colour
_FASTEST = b"\x78\x01"  # the header of zlib's fastest mode, by which we know our own files
_PNG_HEADER_BYTES = 33  # the signature and the IHDR chunk


def _davis_palette() -> np.ndarray:
    """An id's bits are dealt to red, green and blue in turn, from each one's top bit down."""
    bits = np.arange(256)[:, None] >> np.arange(9) & 1
    return (bits.reshape(256, 3, 3) * np.array([[128], [64], [32]])).sum(1).astype(np.uint8)


PALETTE = _davis_palette()


def in_natural_order(paths: Iterable[Path]) -> list[Path]:
    """1, 2, 10."""
    return natsorted(sorted(paths), lambda x: x.stem, alg=ns.IGNORECASE)


def image_files(folder: Path, suffixes: Collection[str] = SUFFIXES) -> list[Path]:
    """A folder's images in natural order, without hidden and other files."""
    paths = (x for x in folder.iterdir() if x.suffix.lower() in suffixes and x.name[0] != ".")
    return in_natural_order(x for x in paths if x.is_file())


def last_number(name: str) -> int | None:
    numbers = re.findall(r"\d+", name)
    return int(numbers[-1]) if numbers else None


@contextmanager
def naming_faults(path: Path, fault: str = "it is damaged or is not an image") -> Iterator[None]:
    """Turns what a decoder raises into a message."""
    try:
        yield
    except (InputError, MemoryError):
        raise
    except Image.DecompressionBombError as error:
        raise InputError(f"{path} has too many pixels; resize it") from error
    except Exception as error:  # the decoders' errors share no base class
        is_of_file = isinstance(error, OSError) and error.filename
        cause = getattr(error, "strerror", fault) if is_of_file else fault
        raise InputError(f"cannot read {path}: {cause}") from error


@contextmanager
def opened_image(path: Path) -> Iterator[Image.Image]:
    """Not yet decoded, and of a size that we take."""
    with naming_faults(path), path.open("rb") as file:
        with warnings.catch_warnings(action="ignore"):
            image = Image.open(file)
        check_size(image.height, image.width, str(path))
        yield image


def open_image(path: Path) -> Image.Image:
    """The image, decoded and turned as its EXIF data says."""
    with opened_image(path) as image, warnings.catch_warnings(action="ignore"):
        image.load()
        ImageOps.exif_transpose(image, in_place=True)
    return image


def as_png(image: Image.Image) -> bytes:
    encoded = io.BytesIO()
    image.save(encoded, "PNG", compress_level=1, compress_type=zlib.Z_RLE)
    return encoded.getvalue()


def is_our_png(path: Path) -> bool:
    """Whether a file begins as `as_png` begins one: with no metadata, and zlib's fastest mode."""
    with path.open("rb") as file:
        start = file.read(1024)
    rest = start[_PNG_HEADER_BYTES:]
    if rest[4:].startswith(b"PLTE" + PALETTE.tobytes()):
        rest = rest[PALETTE.nbytes + 12 :]
    return start.startswith(b"\x89PNG") and rest[4:].startswith(b"IDAT" + _FASTEST)


def labels_as_png(labels: np.ndarray) -> bytes:
    """Indexed, or 16-bit grey if an id is above 255.

    Pillow takes 3.6 ms for an indexed frame of 1080p, and zlib-ng by itself a ninth of that.
    """
    if (labels := compact(labels)).dtype != np.uint8:
        return as_png(Image.fromarray(labels))
    lines = np.zeros((len(labels), 1 + labels.shape[1]), np.uint8)  # each begins with "no filter"
    lines[:, 1:], file = labels, io.BytesIO()
    file.write(b"\x89PNG\r\n\x1a\n")
    putchunk(file, b"IHDR", struct.pack(">2I5B", *labels.shape[::-1], 8, _INDEXED, 0, 0, 0))
    putchunk(file, b"PLTE", PALETTE.tobytes())
    packed = imagecodecs.zlibng_encode(cast(bytes, lines), level=2)
    putchunk(file, b"IDAT", _FASTEST + packed[2:])  # the mode in the header is only a remark
    putchunk(file, b"IEND")
    return file.getvalue()


def read_labels(path: Path, size: tuple[int, ...]) -> np.ndarray:
    """A mask that we wrote, and that may have been edited since."""
    labels = np.asarray(open_image(path))
    if labels.shape != size or labels.dtype not in (np.uint8, np.uint16):
        raise InputError(f"{path} is no longer this frame's labels; move it away")
    return labels


def write_labels(path: Path, labels: np.ndarray) -> None:
    with atomic_write(path) as draft:
        draft.write_bytes(labels_as_png(labels))
