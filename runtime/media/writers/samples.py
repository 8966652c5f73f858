"""A labelled frame, as the writers of data sets take it."""

import io
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from PIL import Image

CREDIT = "model-labelled by trt-vos"
TRAIN, VAL = "train", "val"


@dataclass(frozen=True)
class Identity:
    """What stays the same of an object from frame to frame."""

    track: int  # no other object in the data set has it
    category: int
    class_name: str
    name: str | None = None


@dataclass(frozen=True)
class Sample:
    number: int  # in the data set
    clip: str | None
    frame: int  # its position in the clip
    image: str  # its file's name
    labels: np.ndarray
    objects: Mapping[int, Identity]  # those that show, by their id in `labels`
    scores: Mapping[int, float]
    subset: str = ""  # TRAIN or VAL, in a set that is split


@dataclass(frozen=True)
class Contents:
    """What is known of a data set before its first sample."""

    classes: Sequence[str]  # category 1 is the first
    largest_id: int
    subsets: Sequence[str]  # those that have samples


SampleWriter = Callable[[Sample], None]


def as_jpeg(rgb: np.ndarray, quality: int = 95) -> bytes:
    encoded = io.BytesIO()
    Image.fromarray(rgb).save(encoded, "JPEG", quality=quality, subsampling=0)
    return encoded.getvalue()
