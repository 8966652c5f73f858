"""All that a person has said of a clip: its objects, their marks, and the frames to track."""

import functools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import chain

from trt_vos.runtime.prompts.prompt import Annotation, in_order
from trt_vos.runtime.prompts.prompt_set import AnnotationsByFrame
from trt_vos.runtime.prompts.writing import Fields, annotation_entries
from trt_vos.runtime.propagation.plan import Route

_COLOURS = (
    *("#38bdf8", "#f472b6", "#4ade80", "#a78bfa", "#fb923c"),
    *("#2dd4bf", "#f87171", "#d9f99d", "#6366f1", "#e879f9"),
)


@dataclass(frozen=True)
class ObjectInfo:
    """An object, apart from its marks."""

    id: int
    colour: str
    name: str | None = None
    class_name: str | None = None
    hidden: bool = False

    @classmethod
    def new(cls, object_id: int) -> "ObjectInfo":
        return cls(object_id, _COLOURS[(object_id - 1) % len(_COLOURS)])

    @property
    def title(self) -> str:
        return self.name or f"Object {self.id}"


@dataclass(frozen=True)
class PromptSet:
    objects: Mapping[int, ObjectInfo] = field(default_factory=dict)
    marks: AnnotationsByFrame = field(default_factory=dict)
    start: int = 0
    end: int | None = None
    forward_only: bool = False

    @functools.cached_property
    def route(self) -> Route:
        return Route(self.marks, self.start, self.forward_only)

    @functools.cached_property
    def first_frames(self) -> dict[int, int]:
        """The frame on which each marked object starts."""
        latest_first = sorted(self.marks, reverse=True)
        return {x.id: index for index in latest_first for x in self.marks[index] if x.starts}

    def covers(self, index: int) -> bool:
        return self.start <= index and (self.end is None or index <= self.end)

    def mark_of(self, index: int, object_id: int) -> Annotation | None:
        return next((x for x in self.marks.get(index, ()) if x.id == object_id), None)

    def tracked_into(self, index: int) -> set[int]:
        """The objects that tracking brings to a frame."""
        route, tracked = self.route, set[int]()
        for frame in sorted(self.marks, key=route.distance):
            for mark in self.marks[frame] if route.leads_to(frame, index) else ():
                if mark.removes:
                    tracked.discard(mark.id)
                if mark.starts and frame != index:
                    tracked.add(mark.id)
        return tracked

    def entries(self, size: tuple[int, int]) -> Iterator[Fields]:
        """Those of its prompts file."""
        described = (
            {"id": x.id, "name": x.name, "class": x.class_name}
            | {"colour": x.colour, "hidden": x.hidden}
            for _, x in sorted(self.objects.items())
        )
        return chain(described, annotation_entries(self.marks, size))

    def subject(self, object_id: int) -> ObjectInfo:
        return self.objects.get(object_id) or ObjectInfo.new(object_id)

    def with_subject(self, subject: ObjectInfo) -> "PromptSet":
        return replace(self, objects={**self.objects, subject.id: subject})

    def _with_marks_of(self, object_id: int, own: Mapping[int, Annotation]) -> "PromptSet":
        marks = {index: [x for x in xs if x.id != object_id] for index, xs in self.marks.items()}
        for index, mark in own.items():
            marks.setdefault(index, []).append(mark)
        return replace(self, marks={index: in_order(xs) for index, xs in marks.items() if xs})

    def with_mark(self, index: int, object_id: int, mark: Annotation | None) -> "PromptSet":
        """An object that loses its last start begins from a correction, or else has no marks."""
        before = {frame: self.mark_of(frame, object_id) for frame in self.marks}
        own = {frame: x for frame, x in (before | {index: mark}).items() if x}
        if not any(x.starts for x in own.values()):
            usable = [frame for frame, x in own.items() if x.points or x.box or x.mask]
            own = own if usable else {}
            if usable:
                own[max(usable)] = replace(own[max(usable)], corrects=False)
        return self.with_subject(self.subject(object_id))._with_marks_of(object_id, own)

    def without_object(self, object_id: int) -> "PromptSet":
        others = {x: subject for x, subject in self.objects.items() if x != object_id}
        return replace(self._with_marks_of(object_id, {}), objects=others)
