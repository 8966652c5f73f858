"""A mask that was saved from NumPy."""

from pathlib import Path

import numpy as np

from trt_vos.errors import InputError
from trt_vos.runtime.masks.labels import MAX_OBJECTS, check_size
from trt_vos.runtime.media.images import naming_faults
from trt_vos.runtime.prompts.mask_rules import grey_ids

ARRAY_SUFFIX = ".npy"


def read_array(path: Path) -> np.ndarray:
    """[H, W], or a picture [H, W, 3 or 4]. The layers of [N, H, W] become the ids 1 to N."""
    with naming_faults(path, "it is not a NumPy array of numbers, and pickles are not read"):
        values = np.lib.format.open_memmap(path, "r").squeeze()
    is_picture = values.dtype == np.uint8 and values.shape[2:] in ((3,), (4,))
    is_layered = values.ndim == 3 and len(values) < min(MAX_OBJECTS, *values.shape[1:])
    if values.dtype.kind not in "biuf" or not (values.ndim == 2 or is_picture or is_layered):
        found = f"{values.dtype} {list(values.shape)}"
        raise InputError(f"the mask {path} is {found}; it must be numbers, [H, W] or [N, H, W]")
    height, width = values.shape[:2] if is_picture else values.shape[-2:]
    check_size(height, width, str(path))
    if is_picture or not is_layered:
        return np.array(values)
    layers = np.array([grey_ids(np.array(layer), "binary") for layer in values], bool)
    order = np.argsort(layers.sum((1, 2)), kind="stable")  # the smaller lies in front
    return ((order[layers[order].argmax(0)] + 1) * layers.any(0)).astype(np.uint8)
