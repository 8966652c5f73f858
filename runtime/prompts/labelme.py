"""Reads LabelMe's JSON, which is of one image. Shapes of one group and label are one object."""

import io
import logging
import math
from collections.abc import Iterable
from pathlib import Path

import numpy as np
from PIL import Image
from pydantic import Base64Bytes, BaseModel, ConfigDict, Field

from trt_vos.engines.manifest import MAX_SIDE
from trt_vos.errors import InputError
from trt_vos.runtime.masks import rle
from trt_vos.runtime.prompts.labelled_image import BACKGROUND, VOID, LabelledImage, Shape
from trt_vos.runtime.prompts.shapes import Coordinates, RunLengths, filled

_log = logging.getLogger(__name__)
_BOXES = ("rectangle", "oriented_rectangle", "rotation")
_KEYPOINTS = ("point", "points", "line", "linestrip")  # of a pose, with the lines between them
_CIRCLE = np.exp(2j * np.pi * np.arange(64) / 64)


class _Drawing(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False)

    label: str
    points: list[Coordinates] = Field(min_length=1)
    group_id: int | None = None
    shape_type: str | None = None
    mask: Base64Bytes | None = None  # a PNG of the box between the two points


class _File(BaseModel):
    shapes: list[_Drawing]
    height: int = Field(alias="imageHeight", ge=1, le=MAX_SIDE)
    width: int = Field(alias="imageWidth", ge=1, le=MAX_SIDE)


def _mask(shape: Shape, size: tuple[int, int]) -> np.ndarray:
    """What an object's outlines and painted masks cover."""
    mask = filled(shape.polygons, size) if shape.polygons else np.zeros(size, bool)
    return mask | shape.rle.mask() if shape.rle else mask


def _paint(shape: Shape, mask: np.ndarray) -> None:
    shape.polygons, shape.rle = [], RunLengths.model_validate(rle.encode(mask))


def _add(shape: Shape, drawing: _Drawing, size: tuple[int, int]) -> bool:
    """Add a drawing to its object. Returns False if it outlines nothing, as a line does."""
    kind, points = drawing.shape_type or "polygon", drawing.points
    if kind in ("polygon", "quadrilateral") and len(points) > 2:
        shape.polygons.append(points)
    elif kind == "circle":
        ring = complex(*points[0]) + math.dist(points[0], points[-1]) * _CIRCLE
        shape.polygons.append([(x.real, x.imag) for x in ring])
    elif kind in _BOXES:
        shape.add_box(points)
    elif kind in ("point", "points"):
        shape.points += points
    elif kind == "mask" and drawing.mask:
        canvas, (left, top) = Image.new("L", size[::-1]), np.min(points, 0).astype(int).tolist()
        canvas.paste(Image.open(io.BytesIO(drawing.mask)).convert("L"), (left, top))
        _paint(shape, (np.asarray(canvas) > 0) | _mask(shape, size))
    else:
        return False
    return True


def _erase(shapes: Iterable[Shape], drawing: _Drawing, size: tuple[int, int]) -> None:
    """Cut a drawing of the background out of the earlier masks, as LabelMe does to make a hole."""
    background = Shape(BACKGROUND)
    _add(background, drawing, size)
    if background.box:
        left, top, right, bottom = background.box
        upright = [(left, top), (right, top), (right, bottom), (left, bottom)]
        background.polygons = [drawing.points if len(drawing.points) == 4 else upright]
    hole = _mask(background, size)
    for shape in shapes:
        if ((mask := _mask(shape, size)) & hole).any():
            _paint(shape, mask & ~hole)


def _warn_of_unused_box(path: Path, shape: Shape, size: tuple[int, int]) -> None:
    if shape.box and (shape.polygons or shape.rle):
        left, top, right, bottom = (max(0, round(x)) for x in shape.box)
        if not _mask(shape, size)[top:bottom, left:right].any():
            message = "%s: group %d has an outline, so its rectangle elsewhere is not used"
            _log.warning(message, path, shape.track)


def labelled_images(path: Path, content: object) -> list[LabelledImage]:
    file = _File.model_validate(content)
    size, shapes = (file.height, file.width), dict[object, Shape]()
    outlined = {x.group_id for x in file.shapes if x.shape_type not in _KEYPOINTS} - {None}
    for number, drawing in enumerate(file.shapes, 1):
        group, is_keypoint = drawing.group_id, drawing.shape_type in _KEYPOINTS
        if drawing.label == VOID or (is_keypoint and group in outlined):
            continue
        key = number if group is None else (None if is_keypoint else drawing.label, group)
        shape = shapes.get(key, Shape(drawing.label, group))
        if shape.class_name != drawing.label:  # these name the points of a pose, and not its class
            shape.class_name = ""
        try:
            if drawing.label == BACKGROUND:
                _erase(shapes.values(), drawing, size)
            elif _add(shape, drawing, size):
                shapes[key] = shape
            else:
                _log.warning("%s: skipping shape %d, which outlines no object", path, number)
        except OSError as error:
            raise InputError(f"{path}, shape {number}: its mask is damaged") from error
    for shape in shapes.values():
        _warn_of_unused_box(path, shape, size)
    return [LabelledImage(path, path.stem, size, list(shapes.values()))]
