"""Reads LabelMe's JSON, which is of one image. Shapes of one group and label are one object."""

import io
import logging
import math
from pathlib import Path

import numpy as np
from PIL import Image
from pydantic import Base64Bytes, BaseModel, ConfigDict, Field

from trt_vos.engines.manifest import MAX_SIDE
from trt_vos.errors import InputError
from trt_vos.runtime.masks import rle
from trt_vos.runtime.prompts.labelled_image import LabelledImage, Shape
from trt_vos.runtime.prompts.prompt import Point
from trt_vos.runtime.prompts.shapes import RunLengths

_log = logging.getLogger(__name__)
_CIRCLE = np.exp(2j * np.pi * np.arange(64) / 64)


class _Drawing(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False)

    label: str
    points: list[Point] = Field(min_length=1)
    group_id: int | None = None
    shape_type: str | None = None
    mask: Base64Bytes | None = None  # a PNG of the box between the two points


class _File(BaseModel):
    shapes: list[_Drawing]
    height: int = Field(alias="imageHeight", ge=1, le=MAX_SIDE)
    width: int = Field(alias="imageWidth", ge=1, le=MAX_SIDE)


def _add(shape: Shape, drawing: _Drawing, size: tuple[int, int]) -> bool:
    """Add a drawing to its object. Returns False if it outlines nothing, as a line does."""
    kind, points = drawing.shape_type or "polygon", drawing.points
    (left, top), (right, bottom) = np.min(points, 0).tolist(), np.max(points, 0).tolist()
    if kind in ("polygon", "oriented_rectangle") and len(points) > 2:
        shape.polygons.append(points)
    elif kind == "circle":
        ring = complex(*points[0]) + math.dist(points[0], points[-1]) * _CIRCLE
        shape.polygons.append([(x.real, x.imag) for x in ring])
    elif kind == "rectangle":
        shape.box = left, top, right, bottom
    elif kind in ("point", "points"):
        shape.points += points
    elif kind == "mask" and drawing.mask:
        canvas = Image.new("L", size[::-1])
        canvas.paste(Image.open(io.BytesIO(drawing.mask)).convert("L"), (int(left), int(top)))
        mask = (np.asarray(canvas) > 0) | (shape.rle.mask() if shape.rle else False)
        shape.rle = RunLengths.model_validate(rle.encode(mask))
    else:
        return False
    return True


def sheets(path: Path, content: object) -> list[LabelledImage]:
    file = _File.model_validate(content)
    size, shapes = (file.height, file.width), dict[object, Shape]()
    for number, drawing in enumerate(file.shapes, 1):
        key = number if drawing.group_id is None else (drawing.label, drawing.group_id)
        shape = shapes.get(key, Shape(drawing.label, drawing.group_id))
        try:
            if _add(shape, drawing, size):
                shapes[key] = shape
            else:
                _log.warning("%s: skipping shape %d, which outlines no object", path, number)
        except OSError as error:
            raise InputError(f"{path}, shape {number}: its mask is damaged") from error
    return [LabelledImage(path, path.stem, size, list(shapes.values()))]
