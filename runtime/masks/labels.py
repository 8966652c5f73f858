"""What a frame and a label map must be, for the API and for files alike."""

from collections import Counter
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import numpy as np

from trt_vos.engines.manifest import MAX_SIDE
from trt_vos.errors import InputError

if TYPE_CHECKING:
    from PIL import Image

VOID = 255
MAX_ID = 65534  # 65535 is void in masks of 16 bits
MAX_OBJECTS = 255  # that are tracked at one time
UNCLASSED = "object"  # stands in where an object needs a class and has none
_DLPACK_HOST = 1
Picture = Any  # a NumPy array, a PIL image, or any array with DLPack


def check_size(height: int, width: int, what: str) -> None:
    if not (0 < height <= MAX_SIDE and 0 < width <= MAX_SIDE):
        raise InputError(
            f"{what} is {width}x{height}; each side must be from 1 to {MAX_SIDE}, so resize it"
        )


def _as_array(picture: Picture) -> np.ndarray:
    if isinstance(picture, np.ndarray) or not hasattr(picture, "__dlpack__"):
        return np.asarray(picture)
    is_on_host = picture.__dlpack_device__()[0] == _DLPACK_HOST
    try:
        return np.from_dlpack(picture, device=None if is_on_host else "cpu")
    except (BufferError, RuntimeError, TypeError) as error:
        raise InputError(f"cannot read this {type(picture).__name__}: {error}") from error


def rgb_of(image: "Image.Image") -> np.ndarray:
    if image.mode.startswith("I"):  # 16-bit grey, which Pillow would clip
        return np.repeat((np.asarray(image) >> 8).astype(np.uint8)[..., None], 3, axis=2)
    return np.asarray(image if image.mode == "RGB" else image.convert("RGBA").convert("RGB"))


def as_frame(picture: Picture) -> np.ndarray:
    """uint8 [H, W, 3] of RGB."""
    rgb = rgb_of(picture) if hasattr(picture, "getbands") else _as_array(picture)
    if rgb.dtype != np.uint8 or rgb.shape[2:] != (3,):
        found = f"{rgb.dtype} {list(rgb.shape)}" if rgb.ndim else type(picture).__name__
        raise InputError(f"a frame must be a uint8 array [H, W, 3] of RGB, not {found}")
    check_size(rgb.shape[0], rgb.shape[1], "the frame")
    return rgb


def label_type(ids: Iterable[int]) -> type[np.uint8 | np.uint16]:
    return np.uint8 if max(ids, default=0) <= np.iinfo(np.uint8).max else np.uint16


def compact(labels: np.ndarray) -> np.ndarray:
    """A label map in 8 bits if its ids allow it, and else in 16."""
    return labels if labels.dtype == np.uint8 else labels.astype(label_type([labels.max()]))


def areas(labels: np.ndarray) -> Counter[int]:
    """The pixels of each id. Counting runs is several times faster than counting pixels."""
    flat = labels.ravel()
    starts = np.flatnonzero(np.r_[True, flat[1:] != flat[:-1]])
    pixels = np.bincount(flat[starts], np.diff(starts, append=flat.size))
    return Counter({x: int(pixels[x]) for x in np.flatnonzero(pixels).tolist() if x})


def ids_in(labels: np.ndarray) -> list[int]:
    return list(areas(labels))


def without_void(labels: np.ndarray) -> np.ndarray:
    """255 alone is object 1. Beside other ids it is void, as in DAVIS, and becomes background."""
    return np.where(labels == VOID, np.uint8(ids_in(labels) == [VOID]), labels)


def as_labels(mask: Picture, size: tuple[int, ...]) -> np.ndarray:
    mask = _as_array(mask)
    if mask.shape != size:
        raise InputError(f"the mask is {list(mask.shape)}; it must be the frame's {list(size)}")
    if mask.dtype.kind not in "biu" or mask.min() < 0 or mask.max() > MAX_ID:
        raise InputError(f"a mask must hold booleans or integer ids from 0 to {MAX_ID}")
    if not mask.any():
        raise InputError("the mask is empty; mark an object, or pass no mask")
    return mask.astype(label_type([mask.max()]))
