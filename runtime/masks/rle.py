"""COCO's run-length form of a mask."""

import warnings
from typing import TypedDict

import numpy as np
from pycocotools import mask as coco

from trt_vos.runtime.masks.packed import PackedMask


class Rle(TypedDict):
    size: list[int]  # height and width
    counts: str


def encode(mask: np.ndarray) -> Rle:
    encoded = coco.encode(np.asfortranarray(mask).view(np.uint8))
    return {"size": list(mask.shape), "counts": encoded["counts"].decode()}


def of_packed(packed: PackedMask, size: tuple[int, int]) -> Rle:
    """The same as `encode` gives, in a time that follows the object's box and not the frame."""
    rect, total = packed.rect, size[0] * size[1]
    columns, rows = np.diff(packed.inside().T, prepend=False, append=False).nonzero()
    edges, times = np.unique((columns + rect.left) * size[0] + rows + rect.top, return_counts=True)
    # A run that goes on in the next column has two edges at one place.
    counts = np.diff(edges[(times == 1) & (edges < total)], prepend=0, append=total)
    encoded = coco.frPyObjects({"size": size, "counts": counts.tolist()}, *size)
    return {"size": list(size), "counts": encoded["counts"].decode()}


def decode(encoded: Rle) -> np.ndarray:
    with warnings.catch_warnings(action="ignore"):  # pycocotools uses a form that NumPy deprecates
        return np.ascontiguousarray(coco.decode(encoded)).view(bool)
