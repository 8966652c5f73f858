"""Reads COCO JSON: polygons, RLE masks or boxes, on any number of images."""

import cmath
import math
from pathlib import Path, PureWindowsPath
from typing import Annotated, Any

import numpy as np
from pydantic import AliasChoices, BaseModel, BeforeValidator, ConfigDict, Field, PositiveInt

from trt_vos.errors import InputError
from trt_vos.runtime.prompts.labelled_image import LabelledImage, Shape
from trt_vos.runtime.prompts.prompt import Point
from trt_vos.runtime.prompts.shapes import RunLengths

_Id = Annotated[
    int | str, BeforeValidator(str)
]  # a file may have 1 in one place and "1" in another


def _as_outlines(segmentation: object) -> object:
    """COCO wants [[x, y, x, y, ...], ...]. Tools also leave out the outer list, or pair x and y."""
    if not (isinstance(segmentation, list) and segmentation):
        return segmentation
    first = segmentation[0]
    is_one = not isinstance(first, list) or (len(first) == 2 and not isinstance(first[0], list))
    try:
        outlines = [np.array(x, float) for x in ([segmentation] if is_one else segmentation)]
        return [x.reshape(-1, 2).tolist() for x in outlines]
    except (TypeError, ValueError, OverflowError):
        raise ValueError("a polygon must be a list of numbers, with a y for each x") from None


class _Video(BaseModel):
    id: _Id
    name: str = Field("", validation_alias=AliasChoices("name", "file_name"))


class _Image(BaseModel):
    id: _Id
    file_name: str
    height: PositiveInt | None = None
    width: PositiveInt | None = None
    video: _Id | None = Field(None, validation_alias=AliasChoices("video", "video_id"))

    def labelled(self, path: Path, videos: dict[int | str, str]) -> LabelledImage:
        file = PureWindowsPath(self.file_name)  # it takes either kind of slash
        size = (self.height, self.width) if self.height and self.width else None
        folders = file.parent.parts
        if self.video is not None:
            folders += PureWindowsPath(videos.get(self.video) or str(self.video)).parts[-1:]
        return LabelledImage(path, file.stem, size, folders=folders)


class _Category(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    id: _Id
    name: str


class _Attributes(BaseModel):
    """CVAT's additions."""

    model_config = ConfigDict(allow_inf_nan=False)

    track_id: int | None = None
    name: Any = None
    rotation: float = 0  # of the box about its middle, in degrees clockwise


class _Annotation(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False)

    image_id: _Id
    category_id: _Id
    segmentation: Annotated[
        RunLengths | list[list[Point]] | None, BeforeValidator(_as_outlines)
    ] = None
    bbox: list[float] | None = None
    keypoints: list[float] | None = None  # x, y and visibility of each; 2 means that it shows
    track_id: int | None = Field(None, validation_alias=AliasChoices("track_id", "instance_id"))
    ignore: bool | None = None
    attributes: _Attributes | None = None

    def _corners(self, degrees: float) -> list[Point]:
        if len(box := self.bbox or []) != 4:
            raise InputError(
                "it needs a segmentation, or a bbox of x, y, width and height"
                + "; tools disagree on what a fifth number means" * (len(box) == 5)
            )
        left, top, width, height = box
        middle = complex(left + width / 2, top + height / 2)
        turn = cmath.rect(1, math.radians(degrees))
        halves = ((-1, -1), (1, -1), (1, 1), (-1, 1))
        corners = (middle + complex(x * width, y * height) / 2 * turn for x, y in halves)
        return [(x.real, x.imag) for x in corners]

    def shape(self, class_name: str) -> Shape:
        attributes = self.attributes or _Attributes()
        track = attributes.track_id if self.track_id is None else self.track_id
        name = attributes.name if isinstance(attributes.name, str) else None
        shape, numbers = Shape(class_name, track, name), self.keypoints or []
        if isinstance(self.segmentation, RunLengths):
            shape.rle = self.segmentation
        elif outlines := [x for x in self.segmentation or () if len(x) > 2]:
            shape.polygons = outlines
        elif not self.bbox and 2 in numbers[2::3]:
            keypoints = zip(numbers[::3], numbers[1::3], numbers[2::3], strict=False)
            shape.points = [(x, y) for x, y, visibility in keypoints if visibility == 2]
        else:
            shape.add_box(self._corners(attributes.rotation))
        return shape


class _CocoFile(BaseModel):
    images: list[_Image]
    annotations: list[_Annotation]
    categories: list[_Category]
    videos: list[_Video] = []


def labelled_images(path: Path, content: object) -> list[LabelledImage]:
    file = _CocoFile.model_validate(content)
    classes, videos = {x.id: x.name for x in file.categories}, {x.id: x.name for x in file.videos}
    by_id = {x.id: x.labelled(path, videos) for x in file.images}
    for number, x in enumerate(file.annotations, 1):
        try:
            if x.image_id not in by_id or x.category_id not in classes:
                raise InputError("its image or category is not listed")
            if not x.ignore:
                by_id[x.image_id].shapes.append(x.shape(classes[x.category_id]))
        except InputError as error:
            raise InputError(f"{path}, annotation {number}: {error}") from None
    return list(by_id.values())
