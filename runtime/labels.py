"""What a frame and a label map must be, for the API and for files alike."""

import numpy as np

from trt_vos.engines.manifest import MAX_SIDE
from trt_vos.errors import InputError

MAX_ID = VOID = 255


def check_size(height: int, width: int, what: str) -> None:
    if not (0 < height <= MAX_SIDE and 0 < width <= MAX_SIDE):
        raise InputError(
            f"{what} is {width}x{height}; each side must be from 1 to {MAX_SIDE}, so resize it"
        )


def check_frame(rgb: np.ndarray) -> None:
    if not isinstance(rgb, np.ndarray) or rgb.dtype != np.uint8 or rgb.shape[2:] != (3,):
        found = (
            f"{rgb.dtype} {list(rgb.shape)}" if isinstance(rgb, np.ndarray) else type(rgb).__name__
        )
        raise InputError(f"a frame must be a uint8 array [H, W, 3] of RGB, not {found}")
    check_size(rgb.shape[0], rgb.shape[1], "the frame")


def areas(labels: np.ndarray) -> np.ndarray:
    """The pixels of each id. Counting runs is several times faster than counting pixels."""
    flat = labels.ravel()
    starts = np.flatnonzero(np.r_[True, flat[1:] != flat[:-1]])
    return np.bincount(flat[starts], np.diff(starts, append=flat.size), MAX_ID + 1).astype(np.int64)


def ids_in(labels: np.ndarray) -> list[int]:
    return (np.flatnonzero(areas(labels)[1:]) + 1).tolist()


def without_void(labels: np.ndarray) -> np.ndarray:
    """255 alone is object 1. Beside other ids it is void, as in DAVIS, and becomes background."""
    return np.where(labels == VOID, np.uint8(ids_in(labels) == [VOID]), labels)


def as_labels(mask: np.ndarray, size: tuple[int, ...]) -> np.ndarray:
    mask = np.asarray(mask)
    if mask.shape != size:
        raise InputError(f"the mask is {list(mask.shape)}; it must be the frame's {list(size)}")
    if mask.dtype.kind not in "biu" or mask.min() < 0 or mask.max() > MAX_ID:
        raise InputError(f"a mask must hold booleans or integer ids from 0 to {MAX_ID}")
    if not mask.any():
        raise InputError("the mask is empty; mark an object, or pass no mask")
    return mask.astype(np.uint8)
