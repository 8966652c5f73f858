"""COCO's run-length form of a mask."""

import warnings
from typing import TypedDict

import numpy as np
from pycocotools import mask as coco


class Rle(TypedDict):
    size: list[int]  # height and width
    counts: str


def encode(mask: np.ndarray) -> Rle:
    encoded = coco.encode(np.asfortranarray(mask).view(np.uint8))
    return {"size": list(mask.shape), "counts": encoded["counts"].decode()}


def decode(encoded: Rle) -> np.ndarray:
    with warnings.catch_warnings(action="ignore"):  # pycocotools uses a form that NumPy deprecates
        return np.ascontiguousarray(coco.decode(encoded)).view(bool)
