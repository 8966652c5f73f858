"""What a labelling tool's file says of one image, whatever its format."""

from dataclasses import dataclass, field
from pathlib import Path

from trt_vos.runtime.prompts.prompt import Corners, Point
from trt_vos.runtime.prompts.shapes import Polygon, RunLengths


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


@dataclass
class LabelledImage:
    file: Path
    image: str  # its name, with no folder or extension
    size: tuple[int, int] | None  # the height and width that coordinates refer to
    shapes: list[Shape] = field(default_factory=list)
