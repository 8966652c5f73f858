"""Reads COCO JSON: polygons, RLE masks or boxes, on any number of images."""

from pathlib import Path, PureWindowsPath
from typing import Any

from pydantic import BaseModel, ConfigDict, PositiveInt

from trt_vos.errors import InputError
from trt_vos.runtime.prompts.labelled_image import LabelledImage, Shape
from trt_vos.runtime.prompts.shapes import RunLengths

_Id = int | str


class _Image(BaseModel):
    id: _Id
    file_name: str
    height: PositiveInt | None = None
    width: PositiveInt | None = None


class _Category(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    id: _Id
    name: str


class _Attributes(BaseModel):
    track_id: int | None = None
    name: Any = None


class _Annotation(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False)

    image_id: _Id
    category_id: _Id
    segmentation: RunLengths | list[list[float]] | None = None
    bbox: list[float] | None = None
    track_id: int | None = None
    attributes: _Attributes | None = None

    def shape(self, class_name: str) -> Shape:
        attributes = self.attributes or _Attributes()
        track = attributes.track_id if self.track_id is None else self.track_id
        shape = Shape(
            class_name, track, attributes.name if isinstance(attributes.name, str) else None
        )
        if isinstance(self.segmentation, RunLengths):
            shape.rle = self.segmentation
        else:
            outlines = (list(zip(x[::2], x[1::2], strict=False)) for x in self.segmentation or ())
            shape.polygons = [outline for outline in outlines if len(outline) > 2]
        if self.bbox and len(self.bbox) == 4:
            left, top, width, height = self.bbox
            shape.box = left, top, left + width, top + height
        return shape


class _CocoFile(BaseModel):
    images: list[_Image]
    annotations: list[_Annotation]
    categories: list[_Category]


def sheets(path: Path, content: object) -> list[LabelledImage]:
    file = _CocoFile.model_validate(content)
    classes = {x.id: x.name for x in file.categories}
    by_id = {
        x.id: LabelledImage(
            path,
            PureWindowsPath(x.file_name).stem,  # it takes either kind of slash
            (x.height, x.width) if x.height and x.width else None,
        )
        for x in file.images
    }
    for number, annotation in enumerate(file.annotations, 1):
        if annotation.image_id not in by_id or annotation.category_id not in classes:
            raise InputError(f"{path}, annotation {number}: its image or category is not listed")
        by_id[annotation.image_id].shapes.append(annotation.shape(classes[annotation.category_id]))
    return list(by_id.values())
