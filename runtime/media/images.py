"""Image files: finding them in a folder, opening them, and writing PNGs."""

import io
import re
import warnings
import zlib
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from trt_vos.errors import InputError
from trt_vos.runtime.labels import check_size, compact
from trt_vos.storage import whole_file

SUFFIXES = {".png", ".jpg", ".jpeg", ".jfif", ".bmp", ".tif", ".tiff", ".webp", ".gif", ".avif"}
SUFFIXES |= {".ppm", ".pgm", ".tga"}
_PNG_HEADER_BYTES = 33  # the signature and the IHDR chunk


def _davis_palette() -> np.ndarray:
    """An id's bits are dealt to red, green and blue in turn, from each one's top bit down."""
    bits = np.arange(256)[:, None] >> np.arange(9) & 1
    return (bits.reshape(256, 3, 3) * np.array([[128], [64], [32]])).sum(1).astype(np.uint8)


PALETTE = _davis_palette()


def natural_key(name: str) -> tuple[list[str | int], str]:
    parts = re.split(r"(\d+)", name.casefold())
    return [int(part) if n % 2 else part for n, part in enumerate(parts)], name


def image_files(folder: Path) -> list[Path]:
    """A folder's images in natural order (1, 2, 10), without hidden and other files."""
    paths = (x for x in folder.iterdir() if x.suffix.lower() in SUFFIXES and x.name[0] != ".")
    return sorted((x for x in paths if x.is_file()), key=lambda x: natural_key(x.stem))


def last_number(name: str) -> int | None:
    numbers = re.findall(r"\d+", name)
    return int(numbers[-1]) if numbers else None


def open_image(path: Path) -> Image.Image:
    """The image, decoded and turned as its EXIF data says. Its size is checked before that."""
    try:
        with warnings.catch_warnings(action="ignore"), path.open("rb") as file:
            image = Image.open(file)
            check_size(image.height, image.width, str(path))
            image.load()
            ImageOps.exif_transpose(image, in_place=True)
    except InputError:
        raise
    except Image.DecompressionBombError as error:
        raise InputError(f"{path} has too many pixels; resize it") from error
    except (OSError, ValueError, SyntaxError) as error:
        cause = getattr(error, "strerror", None) or "it is damaged or is not an image"
        raise InputError(f"cannot read {path}: {cause}") from error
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
    return start.startswith(b"\x89PNG") and rest[4:].startswith(b"IDAT\x78\x01")


def label_image(labels: np.ndarray) -> Image.Image:
    """Indexed, or 16-bit grey if an id is above 255."""
    image = Image.fromarray(compact(labels))
    if image.mode == "L":
        image.putpalette(PALETTE.tobytes())
    return image


def read_labels(path: Path, size: tuple[int, ...]) -> np.ndarray:
    """A mask that we wrote, and that may have been edited since."""
    labels = np.asarray(open_image(path))
    if labels.shape != size or labels.dtype not in (np.uint8, np.uint16):
        raise InputError(f"{path} is no longer this frame's labels; move it away")
    return labels


def write_labels(path: Path, labels: np.ndarray) -> None:
    with whole_file(path) as draft:
        draft.write_bytes(as_png(label_image(labels)))
