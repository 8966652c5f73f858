"""The edits that a person can make. Each gives a new `PromptSet`."""

from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Annotated, ClassVar, Literal

import numpy as np
from pydantic import AfterValidator, BaseModel, ConfigDict, Field, StringConstraints

from trt_vos.engines.manifest import MAX_SIDE
from trt_vos.errors import InputError
from trt_vos.runtime.masks.labels import MAX_ID
from trt_vos.runtime.masks.packed import PackedMask
from trt_vos.runtime.prompts.prompt import Annotation, Prompt, checked
from trt_vos.runtime.prompts.prompt_file import Colour
from trt_vos.runtime.prompts.prompt_set import PromptSet
from trt_vos.studio.brush import stroke_mask
from trt_vos.studio.timeline import shown_info

_Id = Annotated[int, Field(ge=1, le=MAX_ID)]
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


class FrameEdit(_Edit):
    """An edit of what is said of one object on one frame."""

    adds: ClassVar[bool] = True  # whether it builds on the masks that are shown
    frame: _Position
    id: _Id

    @abstractmethod
    def annotation(self, prompts: PromptSet, canvas: Canvas) -> Annotation | None:
        """The object's annotation on the frame after this edit."""

    def _check_tracked(self, prompts: PromptSet, remedy: str) -> None:
        if not prompts.is_tracked_into(self.frame, self.id):
            title = prompts.info(self.id).title
            raise InputError(f"{title} is not tracked into this frame; {remedy}")

    def applied(self, prompts: PromptSet, canvas: Canvas) -> PromptSet:
        """An object that loses its last start begins from a correction, or else has no marks."""
        prompts = prompts.with_object(shown_info(prompts, self.id))
        prompts = prompts.changed({(self.frame, self.id): self.annotation(prompts, canvas)})
        if self.id in prompts.first_frames:
            return prompts
        own = prompts.by_object.get(self.id, {})
        if usable := [index for index, x in own.items() if x.points or x.box or x.mask]:
            return prompts.changed(
                {(usable[-1], self.id): replace(own[usable[-1]], corrects=False)}
            )
        return prompts.changed({(index, self.id): None for index in own})


class Click(FrameEdit):
    kind: Literal["click"]
    x: _Pixels
    y: _Pixels
    negative: bool = False

    def annotation(self, prompts: PromptSet, canvas: Canvas) -> Annotation:
        side = "negative_points" if self.negative else "points"
        prompt = replace(Prompt(self.id), **{side: [(self.x, self.y)]})  # type: ignore[arg-type]
        mark = prompts.added(self.frame, checked(prompt, canvas.size))
        if not mark.starts:
            self._check_tracked(prompts, "click on it before you take a part away")
        return mark


class Box(FrameEdit):
    kind: Literal["box"]
    box: tuple[_Pixels, _Pixels, _Pixels, _Pixels]

    def annotation(self, prompts: PromptSet, canvas: Canvas) -> Annotation:
        return prompts.added(self.frame, checked(Prompt(self.id, box=self.box), canvas.size))


class Stroke(FrameEdit):
    """The mask that is shown, with the stroke, becomes the object's mark."""

    kind: Literal["stroke"]
    points: Annotated[list[tuple[_Pixels, _Pixels]], Field(min_length=1, max_length=10_000)]
    radius: Annotated[float, Field(gt=0, le=1000)]
    erase: bool = False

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
    adds: ClassVar[bool] = False
    kind: Literal["clear"]

    def annotation(self, prompts: PromptSet, canvas: Canvas) -> None:
        return None


class Describe(_Edit):
    """Names or adds an object. What it leaves out stays, and "" takes a word back."""

    kind: Literal["describe"]
    id: _Id
    name: _Words | None = None
    class_name: _Words | None = None
    colour: Colour | None = None
    hidden: bool | None = None

    def applied(self, prompts: PromptSet) -> PromptSet:
        said = self.model_dump(exclude={"kind"}, exclude_none=True)
        changes = {name: None if x == "" else x for name, x in said.items()}
        return prompts.with_object(replace(shown_info(prompts, self.id), **changes))  # type: ignore[arg-type]


class Delete(_Edit):
    kind: Literal["delete"]
    id: _Id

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


Edit = Annotated[
    Click | Box | Stroke | Absent | End | Clear | Describe | Delete | Span | Travel,
    Field(discriminator="kind"),
]
