"""The edits that a person can make. Each gives a new document."""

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
from trt_vos.studio.brush import stroke_mask
from trt_vos.studio.document import PromptSet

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
    """It changes what is said of one object on one frame."""

    adds: ClassVar[bool] = True  # whether it builds on the masks that are shown
    frame: _Position
    id: _Id

    @abstractmethod
    def mark(self, document: PromptSet, canvas: Canvas) -> Annotation | None:
        """All that is then said of it there."""

    def _after_earlier(self, document: PromptSet, mark: Annotation) -> Annotation:
        earlier = document.mark_of(self.frame, self.id)
        mark = replace(mark, corrects=self.id in document.route.mended_on(self.frame))
        return earlier.followed_by(mark) if earlier else mark

    def _check_tracked(self, document: PromptSet, remedy: str) -> None:
        if self.id not in document.tracked_into(self.frame):
            title = document.subject(self.id).title
            raise InputError(f"{title} is not tracked into this frame; {remedy}")

    def applied(self, document: PromptSet, canvas: Canvas) -> PromptSet:
        return document.with_mark(self.frame, self.id, self.mark(document, canvas))


class Click(FrameEdit):
    kind: Literal["click"]
    x: _Pixels
    y: _Pixels
    negative: bool = False

    def mark(self, document: PromptSet, canvas: Canvas) -> Annotation:
        side = "negative_points" if self.negative else "points"
        prompt = replace(Prompt(self.id), **{side: [(self.x, self.y)]})  # type: ignore[arg-type]
        mark = self._after_earlier(document, checked(prompt, canvas.size))
        if not mark.starts:
            self._check_tracked(document, "click on it before you take a part away")
        return mark


class Box(FrameEdit):
    kind: Literal["box"]
    box: tuple[_Pixels, _Pixels, _Pixels, _Pixels]

    def mark(self, document: PromptSet, canvas: Canvas) -> Annotation:
        return self._after_earlier(document, checked(Prompt(self.id, box=self.box), canvas.size))


class Stroke(FrameEdit):
    """The mask that is shown, with the stroke, becomes the object's mark."""

    kind: Literal["stroke"]
    points: Annotated[list[tuple[_Pixels, _Pixels]], Field(min_length=1, max_length=10_000)]
    radius: Annotated[float, Field(gt=0, le=1000)]
    erase: bool = False

    def mark(self, document: PromptSet, canvas: Canvas) -> Annotation | None:
        shown, size = canvas.shown.get(self.id), canvas.size
        before = shown.mask(size) if shown else np.zeros(size, bool)
        stroke = stroke_mask(self.points, self.radius, size)
        after = before & ~stroke if self.erase else before | stroke
        if np.array_equal(before, after):
            return document.mark_of(self.frame, self.id)
        if after.any():
            return self._after_earlier(document, Annotation(self.id, mask=PackedMask.of(after)))
        is_tracked = self.id in document.tracked_into(self.frame)
        return (
            self._after_earlier(document, Annotation(self.id, absent=True)) if is_tracked else None
        )


class Absent(FrameEdit):
    kind: Literal["absent"]

    def mark(self, document: PromptSet, canvas: Canvas) -> Annotation:
        self._check_tracked(document, "clear its marks instead")
        return self._after_earlier(document, Annotation(self.id, absent=True))


class End(FrameEdit):
    """The object is not tracked from this frame on."""

    kind: Literal["end"]

    def mark(self, document: PromptSet, canvas: Canvas) -> Annotation:
        self._check_tracked(document, "choose a frame that it has reached")
        return Annotation(self.id, removes=True)


class Clear(FrameEdit):
    adds: ClassVar[bool] = False
    kind: Literal["clear"]

    def mark(self, document: PromptSet, canvas: Canvas) -> None:
        return None


class Describe(_Edit):
    """It adds the object if that is new. What it leaves out stays, and "" takes a word back."""

    kind: Literal["describe"]
    id: _Id
    name: _Words | None = None
    class_name: _Words | None = None
    colour: Colour | None = None
    hidden: bool | None = None

    def applied(self, document: PromptSet) -> PromptSet:
        said = self.model_dump(exclude={"kind"}, exclude_none=True)
        changes = {name: None if x == "" else x for name, x in said.items()}
        return document.with_subject(replace(document.subject(self.id), **changes))  # type: ignore[arg-type]


class Delete(_Edit):
    kind: Literal["delete"]
    id: _Id

    def applied(self, document: PromptSet) -> PromptSet:
        return document.without_object(self.id)


class Span(_Edit):
    """The frames to track. With no `end`, they run to the clip's."""

    kind: Literal["span"]
    start: _Position
    end: _Position | None

    def applied(self, document: PromptSet) -> PromptSet:
        changed = replace(document, start=self.start, end=self.end)
        if not changed.covers(self.start):
            raise InputError("the range would end before it starts")
        if outside := [index for index in sorted(document.marks) if not changed.covers(index)]:
            raise InputError(f"the range must hold frame {outside[0]}, which has marks")
        return changed


class Travel(_Edit):
    """A step back or forth in the history."""

    kind: Literal["undo", "redo"]


Edit = Annotated[
    Click | Box | Stroke | Absent | End | Clear | Describe | Delete | Span | Travel,
    Field(discriminator="kind"),
]
