"""The prompts file: JSON that marks, corrects, names and removes objects on any frames."""

import json
import re
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Self

import numpy as np
from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError, model_validator

from trt_vos.errors import InputError
from trt_vos.runtime.masks.labels import MAX_ID
from trt_vos.runtime.masks.packed import PackedMask
from trt_vos.runtime.prompts.prompt import Annotation, Prompt, checked
from trt_vos.runtime.prompts.prompt_set import ObjectInfo
from trt_vos.runtime.prompts.shapes import Polygon, RunLengths, filled
from trt_vos.runtime.propagation.ranges import Ranges, joined
from trt_vos.storage import read_text

FORMAT = 1
_FORMS = dict.fromkeys(("points", "negative_points"), "[[x, y]], or [[x, y], [x, y], ...]")
_FORMS |= {"box": "[left, top, right, bottom]", "polygons": "[[[x, y], [x, y], [x, y], ...]]"}
_FORMS |= dict.fromkeys(("absent_frames", "reviewed_frames"), "[[first, last], ...]")
Fit = Callable[[np.ndarray], np.ndarray]
Colour = Annotated[str, Field(pattern="^#[0-9a-fA-F]{6}$")]


def _in_order(ranges: Ranges) -> Ranges:
    if not all(0 <= first <= last for first, last in ranges):
        raise ValueError("a range starts at frame 0 or later, and does not end before it starts")
    return joined(ranges)


def _whole(text: str) -> str:
    if re.search(r"[\ud800-\udfff]", text):
        raise ValueError("it holds half of a character, as when an emoji is cut in two")
    return text


Name = Annotated[str, AfterValidator(_whole)]
FrameRanges = Annotated[Ranges, AfterValidator(_in_order)]


class PromptEntry(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    frame: Annotated[int, Field(ge=0)] | str | None = None  # a position from 0, or a name
    id: Annotated[int, Field(ge=1, le=MAX_ID)] | None = None
    name: Name | None = None
    class_name: Name | None = Field(None, alias="class")
    colour: Colour | None = None  # this and `hidden` say how the studio shows the object
    hidden: bool = False
    absent_frames: FrameRanges = []
    reviewed_frames: FrameRanges = []
    points: list[tuple[float, float]] = []
    negative_points: list[tuple[float, float]] = []
    box: tuple[float, float, float, float] | None = None
    mask: str | None = None  # a path from the file's folder
    polygons: list[Polygon] = []
    rle: RunLengths | None = None
    remove: bool = False
    absent: bool = False
    correction: bool = False  # it mends the object where it is tracked, and never starts it
    found: Annotated[float, Field(gt=0, le=1)] | None = None  # the detector's score
    since: Annotated[int, Field(ge=0)] | None = None  # the frame back to which that is tracked

    @property
    def has_clicks(self) -> bool:
        return bool(self.points or self.negative_points or self.box)

    @property
    def has_mask(self) -> bool:
        return bool(self.mask or self.polygons or self.rle)

    @property
    def info(self) -> ObjectInfo:
        """What it says of its object as a whole."""
        words = self.name, self.class_name, self.colour, self.hidden
        return ObjectInfo(self.id or 0, *words, self.absent_frames, self.reviewed_frames)

    def _outline(self, size: tuple[int, int], fit: Fit | None) -> PackedMask:
        mask = filled(self.polygons, size) if self.polygons else np.zeros(size, bool)
        if self.rle and fit:
            mask |= fit(self.rle.mask()) > 0
        elif self.rle and self.rle.size != size:
            raise InputError(f"object {self.id}: the mask's size must be the frame's {list(size)}")
        elif self.rle:
            mask |= self.rle.mask()
        if not mask.any():
            raise InputError(
                f"the outline of object {self.id} holds no pixel of the {size[1]}x{size[0]} frame; "
                "its coordinates must be pixels"
            )
        return PackedMask.of(mask)

    def parts(self, size: tuple[int, int], fit: Fit | None = None) -> list[Annotation]:
        """What it says of its object, apart from a mask file. `fit` resizes run lengths."""
        if self.id is None:
            return []
        parts = [Annotation(self.id, removes=True)] * self.remove
        if self.polygons or self.rle:
            parts.append(Annotation(self.id, mask=self._outline(size, fit)))
        if self.has_clicks or self.absent:
            prompt = Prompt(self.id, self.points, self.negative_points, self.box, self.absent)
            parts.append(checked(prompt, size))
        return [
            replace(x, corrects=self.correction, score=self.found, since=self.since) for x in parts
        ]

    @model_validator(mode="after")
    def _is_coherent(self) -> Self:
        is_marked = self.has_clicks or self.has_mask
        is_drawn = self.polygons or self.rle
        is_described = any(x for name, x in vars(self.info).items() if name != "id")
        if self.id is None and (
            self.has_clicks or is_drawn or self.remove or self.absent or is_described
        ):
            raise ValueError('it needs an "id"')
        if self.remove and is_marked:
            raise ValueError("it cannot both remove and mark an object")
        if self.absent and (is_marked or self.remove):
            raise ValueError("an object that is absent cannot also be marked or removed")
        if not (is_marked or self.remove or self.absent or is_described):
            raise ValueError(
                'it needs "points", "box", "mask", "polygons", "rle", "name", "class", '
                '"absent" or "remove"'
            )
        return self


def checked_entry(prompt: object, where: str) -> PromptEntry:
    try:
        return PromptEntry.model_validate(prompt)
    except ValidationError as error:
        fault = error.errors()[0]
        field = "".join(f', "{name}"' for name in fault["loc"][:1])
        message = fault["msg"].removeprefix("Value error, ")
        if form := _FORMS.get(str(fault["loc"][0]) if fault["loc"] else ""):
            message += f"; write it as {form}"
        raise InputError(f"{where}{field}: {message}") from error


def read_json(path: Path, max_bytes: int) -> object:
    text = read_text(path, max_bytes)
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        raise InputError(f"{path}, line {error.lineno}: {error.msg}; it must be JSON") from error
    except ValueError as error:
        raise InputError(f"{path} holds a number of thousands of digits") from error
    except RecursionError as error:
        raise InputError(f"{path} is nested too deeply to be a prompts file") from error


def entries_in(path: Path, content: object) -> list[PromptEntry]:
    fields = content if isinstance(content, dict) else {}
    version, prompts = fields.get("format"), fields.get("prompts")
    if isinstance(version, int) and version > FORMAT:
        raise InputError(f"{path} has format {version}, from a newer trt-vos; upgrade trt-vos")
    if version != FORMAT or not isinstance(prompts, list):
        raise InputError(
            f'{path} must hold {{"format": {FORMAT}, "prompts": [{{...}}, ...]}}, '
            "or be a COCO or LabelMe file"
        )
    entries = [checked_entry(x, f"{path}, prompt {n}") for n, x in enumerate(prompts, 1)]
    for entry in entries:
        if entry.mask:
            entry.mask = str(path.parent / entry.mask.replace("\\", "/"))
    return entries
