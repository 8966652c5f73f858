"""What a labelling tool's file says of one image, whatever its format."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from trt_vos.runtime.prompts.prompt import Corners, Point
from trt_vos.runtime.prompts.shapes import Polygon, RunLengths

BACKGROUND, VOID = "_background_", "__ignore__"  # LabelMe's classes for what is no object


@dataclass
class Shape:
    """One object. Its mask counts if it has one, and else its box and points."""

    class_name: str
    track: int | None = None  # the same number on every image
    name: str | None = None
    polygons: list[Polygon] = field(default_factory=list)
    rle: RunLengths | None = None
    box: Corners | None = None
    points: list[Point] = field(default_factory=list)

    def add_box(self, corners: Sequence[Point]) -> None:
        """Widen the object's box to hold another, which may be turned.

        The model takes one upright box. Where that holds more than was drawn, a click in the middle
        of each drawn box says which object is meant.
        """
        points = np.array(corners, float)
        if self.box:
            points = np.vstack([points, np.reshape(self.box, (2, 2))])
            self.points = self.points or [_middle(points[-2:])]
        if self.box or is_turned_box(corners):
            self.points.append(_middle(np.array(corners)))
        (left, top), (right, bottom) = points.min(0).tolist(), points.max(0).tolist()
        self.box = left, top, right, bottom


def _middle(corners: np.ndarray) -> Point:
    x, y = corners.mean(0).tolist()
    return x, y


def is_turned_box(points: Sequence[Point]) -> bool:
    """Whether these are the corners of a rectangle that is not upright, to within a pixel."""
    if len(points) != 4:
        return False
    a, b, c, d = (complex(*point) for point in points)
    is_rectangle = abs(a + c - b - d) < 1 and abs(abs(a - c) - abs(b - d)) < 1
    return is_rectangle and min(abs((b - a).real), abs((b - a).imag)) >= 1


@dataclass
class LabelledImage:
    file: Path
    image: str  # its name, with no folder or extension
    size: tuple[int, int] | None  # the height and width that coordinates refer to
    shapes: list[Shape] = field(default_factory=list)
    folders: tuple[str, ...] = ()  # those of its path in the data set, or the name of its video
