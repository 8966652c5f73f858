"""The edits that a person can make. Each gives a new `PromptSet`."""

from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Annotated, ClassVar, Literal

import numpy as np
from pydantic import AfterValidator, BaseModel, ConfigDict, Field, StringConstraints

from trt_vos.engines.manifest import MAX_POINTS, MAX_SIDE
from trt_vos.errors import InputError
from trt_vos.runtime.masks.labels import MAX_ID
from trt_vos.runtime.masks.packed import PackedMask
from trt_vos.runtime.prompts.prompt import Annotation
from trt_vos.runtime.prompts.prompt_file import Colour, FrameRanges
from trt_vos.runtime.prompts.prompt_set import ObjectInfo, PromptSet
from trt_vos.runtime.propagation.ranges import holds, range_holding
from trt_vos.studio.brush import stroke_mask
from trt_vos.studio.timeline import shown_info

ObjectId = Annotated[int, Field(ge=1, le=MAX_ID)]
_Position = Annotated[int, Field(ge=0)]
_Words = Annotated[str, StringConstraints(max_length=200, strip_whitespace=True)]
_Pixels = Annotated[
    float, Field(ge=-MAX_SIDE, le=2 * MAX_SIDE), AfterValidator(lambda x: round(x, 2))
]


@dataclass(frozen=True)
class Canvas:
    """The frame that is marked."""

    size: tuple[int, int]
    shown: Mapping[int, PackedMask]


class _Edit(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)


def check_in_range(prompts: PromptSet, index: int) -> None:
    if not prompts.covers(index):
        raise InputError("this frame is outside the range; widen that to mark it")


def restarted(prompts: PromptSet, object_id: int) -> PromptSet:
    """An object that has lost its last start begins from a correction, or else has no marks."""
    if object_id in prompts.first_frames:
        return prompts
    own = prompts.by_object.get(object_id, {})
    if usable := [index for index, x in own.items() if x.locates]:
        return prompts.changed({(usable[-1], object_id): replace(own[usable[-1]], corrects=False)})
    return prompts.changed({(index, object_id): None for index in own})


def _keeping_way_back(old: PromptSet, new: PromptSet, object_id: int) -> PromptSet:
    """An object that starts again before its end is still tracked back to that end."""
    first, own = old.first_frames.get(object_id, 0), old.by_object.get(object_id, {})
    ends = [n for n, x in own.items() if x.removes and n < first]
    if not ends or old.is_found(object_id) or new.first_frames.get(object_id, first) >= first:
        return new
    return new.changed({(first, object_id): replace(own[first], since=ends[-1] + 1)})


class FrameEdit(_Edit):
    """An edit of what is said of one object on one frame."""

    adds: ClassVar[bool] = True  # whether it builds on the masks that are shown
    frame: _Position
    id: ObjectId

    @abstractmethod
    def annotation(self, prompts: PromptSet, canvas: Canvas) -> Annotation | None:
        """The object's annotation on the frame after this edit."""

    def _check_tracked(self, prompts: PromptSet, remedy: str) -> None:
        if not prompts.is_tracked_into(self.frame, self.id):
            title = prompts.info(self.id).title
            raise InputError(f"{title} is not tracked into this frame; {remedy}")

    def applied(self, prompts: PromptSet, canvas: Canvas) -> PromptSet:
        info = shown_info(prompts, self.id)
        if absent := range_holding(info.absent_frames, self.frame):
            raise InputError(
                f"{info.title} is marked absent on frames {absent[0]} to {absent[1]}; "
                "press Clear marks to lift that"
            )
        annotation = self.annotation(prompts, canvas)
        new = prompts.with_object(info).changed({(self.frame, self.id): annotation})
        return restarted(_keeping_way_back(prompts, new, self.id), self.id)


class Click(FrameEdit):
    kind: Literal["click"]
    x: _Pixels
    y: _Pixels
    negative: bool = False

    def annotation(self, prompts: PromptSet, canvas: Canvas) -> Annotation:
        if not (0 <= self.x <= canvas.size[1] and 0 <= self.y <= canvas.size[0]):
            raise InputError("the click is outside the picture")
        earlier = prompts.annotation_of(self.frame, self.id) or Annotation(self.id)
        if len(earlier.points) + len(earlier.negative_points) >= MAX_POINTS:
            raise InputError(f"an object takes {MAX_POINTS} clicks on one frame; paint the rest")
        # In prompts.json, fractions up to 1 would be refused as shares of the frame.
        points = ((self.x, self.y) if max(self.x, self.y) > 1 else (0.0, 0.0),)
        click = Annotation(self.id, *(((), points) if self.negative else (points, ())))
        mark = prompts.added(self.frame, click)
        if not mark.starts:
            self._check_tracked(prompts, "click on it before you take a part away")
        return mark


class Box(FrameEdit):
    kind: Literal["box"]
    box: tuple[_Pixels, _Pixels, _Pixels, _Pixels]

    def annotation(self, prompts: PromptSet, canvas: Canvas) -> Annotation:
        left, top, right, bottom = np.clip(self.box, 0, canvas.size[::-1] * 2).tolist()
        if min(right - left, bottom - top) <= 1:
            raise InputError("the box holds nothing of the picture; drag it round the object")
        return prompts.added(self.frame, Annotation(self.id, box=(left, top, right, bottom)))


class Stroke(FrameEdit):
    """The mask that is shown, with the stroke, becomes the object's mark."""

    kind: Literal["stroke"]
    points: Annotated[list[tuple[_Pixels, _Pixels]], Field(min_length=1, max_length=10_000)]
    radius: Annotated[float, Field(gt=0, le=1000)]
    erase: bool = False
    continues: bool = False  # it is the rest of the last stroke

    def annotation(self, prompts: PromptSet, canvas: Canvas) -> Annotation | None:
        shown, size = canvas.shown.get(self.id), canvas.size
        before = shown.mask(size) if shown else np.zeros(size, bool)
        stroke = stroke_mask(self.points, self.radius, size)
        after = before & ~stroke if self.erase else before | stroke
        if np.array_equal(before, after):
            return prompts.annotation_of(self.frame, self.id)
        if after.any():
            return prompts.added(self.frame, Annotation(self.id, mask=PackedMask.of(after)))
        is_tracked = prompts.is_tracked_into(self.frame, self.id)
        return prompts.added(self.frame, Annotation(self.id, absent=True)) if is_tracked else None


class Absent(FrameEdit):
    kind: Literal["absent"]

    def annotation(self, prompts: PromptSet, canvas: Canvas) -> Annotation:
        self._check_tracked(prompts, "clear its marks instead")
        return prompts.added(self.frame, Annotation(self.id, absent=True))


class End(FrameEdit):
    """The object is not tracked from this frame on."""

    kind: Literal["end"]

    def annotation(self, prompts: PromptSet, canvas: Canvas) -> Annotation:
        self._check_tracked(prompts, "choose a frame that it has reached")
        return Annotation(self.id, removes=True)


class Clear(FrameEdit):
    """Takes back the object's mark on the frame, or its absence from a range that holds it."""

    adds: ClassVar[bool] = False
    kind: Literal["clear"]

    def annotation(self, prompts: PromptSet, canvas: Canvas) -> None:
        return None

    def applied(self, prompts: PromptSet, canvas: Canvas) -> PromptSet:
        info = prompts.info(self.id)
        if not holds(info.absent_frames, self.frame):
            return super().applied(prompts, canvas)
        others = [x for x in info.absent_frames if not holds([x], self.frame)]
        return prompts.with_object(replace(info, absent_frames=others))


class Describe(_Edit):
    """Names or adds an object. What it leaves out stays, and "" takes a word back."""

    kind: Literal["describe"]
    id: ObjectId
    name: _Words | None = None
    class_name: _Words | None = None
    colour: Colour | None = None
    hidden: bool | None = None
    continues: bool = False  # it is more of the same typing

    def applied(self, prompts: PromptSet) -> PromptSet:
        said = self.model_dump(exclude={"kind", "continues"}, exclude_none=True)
        changes = {name: None if x == "" else x for name, x in said.items()}
        return prompts.with_object(replace(shown_info(prompts, self.id), **changes))  # type: ignore[arg-type]


class LeaveOut(_Edit):
    """The object is absent on these frames. Its masks on the others stay as they are."""

    kind: Literal["leave_out"]
    id: ObjectId
    frames: FrameRanges

    def applied(self, prompts: PromptSet) -> PromptSet:
        more = ObjectInfo(self.id, absent_frames=self.frames)
        return prompts.with_object(shown_info(prompts, self.id).followed_by(more))


class Dismiss(_Edit):
    """These frames of each object have been looked at, and are listed as doubts no more."""

    kind: Literal["dismiss"]
    frames: dict[ObjectId, FrameRanges]

    def applied(self, prompts: PromptSet) -> PromptSet:
        for x in self.frames.keys() & prompts.ids:
            more = ObjectInfo(x, reviewed_frames=self.frames[x])
            prompts = prompts.with_object(prompts.info(x).followed_by(more))
        return prompts


class Join(_Edit):
    """The `other` object becomes part of this one."""

    kind: Literal["join"]
    id: ObjectId
    other: ObjectId


class Split(_Edit):
    """The object is two: one before this frame, and one from it on."""

    kind: Literal["split"]
    frame: _Position
    id: ObjectId


class Delete(_Edit):
    kind: Literal["delete"]
    id: ObjectId

    def applied(self, prompts: PromptSet) -> PromptSet:
        return prompts.without_object(self.id)


class Span(_Edit):
    """The frames to track. With no `end`, they run to the clip's."""

    kind: Literal["span"]
    start: _Position
    end: _Position | None

    def applied(self, prompts: PromptSet) -> PromptSet:
        changed = replace(prompts, start=self.start, end=self.end)
        if not changed.covers(self.start):
            raise InputError("the range would end before it starts")
        if outside := [index for index in sorted(prompts.annotations) if not changed.covers(index)]:
            raise InputError(f"the range must hold frame {outside[0]}, which has marks")
        return changed


class Travel(_Edit):
    """A step back or forth in the history."""

    kind: Literal["undo", "redo"]


_OnFrame = Click | Box | Stroke | Absent | End | Clear
_OnObject = Describe | LeaveOut | Dismiss | Join | Split | Delete
Edit = Annotated[_OnFrame | _OnObject | Span | Travel, Field(discriminator="kind")]
