"""OpenEXR mattes: `A` has all the objects, and each has a layer of its own."""

import io
import re
from collections import Counter
from collections.abc import Mapping

import numpy as np

from trt_vos.runtime.media.writers.samples import CREDIT, Identity

_LONGEST_NAME = 50  # characters, so that a channel's name fits 255 bytes
_OPACITY = (np.arange(256) / 255).astype(np.float16)
_NUKES_OWN = {"rgb", "rgba", "alpha", "mask", "depth", "motion", "forward", "backward", "other"}


def layer_names(objects: Mapping[int, Identity]) -> dict[int, str]:
    """An object's name, or else its class and id, in the characters that compositors take."""

    def plain(text: str) -> str:
        return re.sub(r"^(?=\d)|\W+", "_", text[:_LONGEST_NAME])

    names = {x: plain(y.name or f"{y.class_name}_{x}") for x, y in objects.items()}
    while repeated := {x for x, n in Counter([*names.values(), *_NUKES_OWN]).items() if n > 1}:
        names = {x: f"{name}_{x}" if name in repeated else name for x, name in names.items()}
    return names


def as_exr(
    union: np.ndarray, layers: Mapping[str, np.ndarray | None], pixel_aspect: float
) -> bytes:
    """One EXR file of mattes. None stands for an empty layer."""
    import OpenEXR

    empty = np.zeros(union.shape, np.float16)
    channels = {f"{name}.A": empty if x is None else _OPACITY[x] for name, x in layers.items()}
    header = {
        "compression": OpenEXR.ZIP_COMPRESSION,
        "type": OpenEXR.scanlineimage,
        "pixelAspectRatio": pixel_aspect,
        "comments": CREDIT,
    }
    encoded = io.BytesIO()  # OpenEXR reports no error when it writes to a full disk
    OpenEXR.File(header, {"A": _OPACITY[union], **channels}).write(encoded)
    return encoded.getvalue()
