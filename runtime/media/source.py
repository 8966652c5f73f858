"""What the tracker needs of a clip, whatever holds it."""

from collections.abc import Iterator
from dataclasses import dataclass
from fractions import Fraction
from typing import Protocol

import numpy as np


@dataclass(frozen=True)
class Frame:
    index: int
    name: str
    rgb: np.ndarray  # uint8 [H, W, 3], upright
    time: Fraction  # in seconds


class Source(Protocol):
    size: tuple[int, int]
    count: int | None  # the most frames that it can hold, if that is known
    rate: Fraction
    pixel_aspect: Fraction
    is_live: bool  # it can be read only once
    problem: str | None  # damage that was met while reading

    def frames(self, start: int = 0) -> Iterator[Frame]: ...

    def backward(self, first: int, last: int) -> Iterator[Frame]:
        """From frame `last` down to frame `first`, in bounded memory."""

    def name_of(self, index: int) -> str: ...

    def index_of(self, name: str) -> int | None:
        """The frame that has this name."""

    def numbered(self, number: int) -> int | None:
        """The frame whose name ends in this number."""

    def fingerprint(self) -> str: ...
