"""All that has been said of a clip: its objects, their annotations, and the frames to track."""

import functools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace

from trt_vos.runtime.prompts.prompt import Annotation, Annotations, in_order
from trt_vos.runtime.propagation.ranges import Ranges, joined
from trt_vos.storage import digest

Changes = Mapping[tuple[int, int], Annotation | None]  # by frame and id; None takes one back


@dataclass(frozen=True)
class ObjectInfo:
    """What is said of an object apart from its annotations. It changes no tracking."""

    id: int
    name: str | None = None
    class_name: str | None = None
    colour: str | None = None
    hidden: bool = False
    absent_frames: Ranges = field(default_factory=list)  # whatever is tracked there is left out
    reviewed_frames: Ranges = field(default_factory=list)  # the studio lists no doubts there

    @property
    def title(self) -> str:
        return self.name or f"Object {self.id}"

    def followed_by(self, later: "ObjectInfo") -> "ObjectInfo":
        return replace(
            replace(self, **{name: x for name, x in vars(later).items() if x}),
            absent_frames=joined([*self.absent_frames, *later.absent_frames]),
            reviewed_frames=joined([*self.reviewed_frames, *later.reviewed_frames]),
        )


@dataclass(frozen=True)
class PromptSet:
    """A clip's prompts. It is immutable, so an edit gives a new one."""

    objects: Mapping[int, ObjectInfo] = field(default_factory=dict)
    annotations: Mapping[int, Annotations] = field(default_factory=dict)  # by frame
    start: int = 0
    end: int | None = None
    forward_only: bool = False

    @functools.cached_property
    def by_object(self) -> dict[int, dict[int, Annotation]]:
        """Each object's annotations, in the order of their frames."""
        found: dict[int, dict[int, Annotation]] = {}
        for index in sorted(self.annotations):
            for annotation in self.annotations[index]:
                found.setdefault(annotation.id, {})[index] = annotation
        return found

    @functools.cached_property
    def first_frames(self) -> dict[int, int]:
        """The frame on which each object starts: its first with a mask, box or positive click."""
        starts = ((x, [n for n in own if own[n].starts]) for x, own in self.by_object.items())
        return {x: frames[0] for x, frames in starts if frames}

    @functools.cached_property
    def absent_frames(self) -> dict[int, Ranges]:
        """Those of each object that has any."""
        return {x: y.absent_frames for x, y in sorted(self.objects.items()) if y.absent_frames}

    @functools.cached_property
    def checksum(self) -> str:
        """A digest of all that the masks depend on."""
        said = [
            (n, x.checksum, *[x.since] * (x.since is not None))
            for n in sorted(self.annotations)
            for x in self.annotations[n]
        ]
        return digest([said, self.start, self.end, self.forward_only, *self.absent_frames.items()])

    @property
    def ids(self) -> list[int]:
        return sorted({*self.objects, *self.by_object})

    @property
    def has_clicks(self) -> bool:
        return any(x.has_clicks for own in self.annotations.values() for x in own)

    def info(self, object_id: int) -> ObjectInfo:
        return self.objects.get(object_id) or ObjectInfo(object_id)

    def annotation_of(self, index: int, object_id: int) -> Annotation | None:
        return self.by_object.get(object_id, {}).get(index)

    def covers(self, index: int) -> bool:
        return self.start <= index and (self.end is None or index <= self.end)

    def is_found(self, object_id: int) -> bool:
        """Whether the object's first prompt came from the detector."""
        first = self.annotation_of(self.first_frames.get(object_id, -1), object_id)
        return first is not None and first.score is not None

    def backward_spans(self, object_id: int) -> list[range]:
        """The frames through which an object is tracked backward, each from the frame after it.

        A marked object goes back to the start of the range. A found one goes back to where it
        entered, from each frame on which it was found or found again.
        """
        own = {} if self.forward_only else self.by_object.get(object_id, {})
        sinces = {n: x.since for n, x in own.items() if x.starts and x.since is not None}
        if own and object_id in self.first_frames and not self.is_found(object_id):
            sinces[self.first_frames[object_id]] = self.start
        spans = (range(max(since, self.start), index) for index, since in sinces.items())
        return [x for x in spans if x]

    def _is_tracked_back_into(self, index: int, object_id: int) -> bool:
        own = self.by_object.get(object_id, {}).items()
        removals = [n for n, x in own if x.removes and x.score is None]
        return any(
            index in span and not any(index <= n < span.stop for n in removals)
            for span in self.backward_spans(object_id)
        )

    def is_tracked_into(self, index: int, object_id: int) -> bool:
        """Whether tracking brings an object to a frame from the next or the one before."""
        own = self.by_object.get(object_id, {}).items()
        started = max((n for n, x in own if x.starts and n < index), default=index)
        is_running = started < index and not any(x.removes for n, x in own if started < n <= index)
        return is_running or self._is_tracked_back_into(index, object_id)

    def changed(self, changes: Changes) -> "PromptSet":
        annotations = dict(self.annotations)
        for (index, object_id), annotation in changes.items():
            others = [x for x in annotations.pop(index, ()) if x.id != object_id]
            if others or annotation:
                annotations[index] = in_order(filter(None, [*others, annotation]))
        return replace(self, annotations=annotations)

    def added(self, index: int, annotation: Annotation, corrects: bool | None = None) -> Annotation:
        """All that is said of an object on a frame once `annotation` is added to it.

        By default it `corrects` the object if that is tracked backward into the frame. Otherwise
        the frame would become the object's first.
        """
        object_id = annotation.id
        if corrects is None:
            corrects = self._is_tracked_back_into(index, object_id)
        earlier, later = (
            self.annotation_of(index, object_id),
            replace(annotation, corrects=corrects),
        )
        return earlier.followed_by(later) if earlier else later

    def followed_by(self, later: "PromptSet") -> "PromptSet":
        """These prompts with `later` added, which also gives the range."""
        changes = {
            (index, x.id): self.added(index, x, x.corrects)
            for index, annotations in later.annotations.items()
            for x in annotations
        }
        objects = {x: self.info(x).followed_by(info) for x, info in later.objects.items()}
        annotations = self.changed(changes).annotations
        return replace(later, objects={**self.objects, **objects}, annotations=annotations)

    def with_object(self, info: ObjectInfo) -> "PromptSet":
        return replace(self, objects={**self.objects, info.id: info})

    def without_object(self, object_id: int) -> "PromptSet":
        gone = {(index, object_id): None for index in self.by_object.get(object_id, ())}
        others = {x: info for x, info in self.objects.items() if x != object_id}
        return replace(self.changed(gone), objects=others)

    def _overruled(self) -> Iterator[tuple[int, int]]:
        """The frame and id of each of a search's prompts that follow a removal by the user."""
        for object_id, own in self.by_object.items():
            is_removed = False
            for index, x in own.items():
                if x.score is None and index > self.first_frames.get(object_id, index):
                    is_removed = (is_removed or x.removes) and not x.starts
                elif is_removed:
                    yield index, object_id

    def acting(self, length: int | None) -> "PromptSet":
        """These prompts without those that are overruled, or outside the range or such a clip."""
        frames = (n for n in self.annotations if self.covers(n) and (length is None or n < length))
        inside = replace(self, annotations={index: self.annotations[index] for index in frames})
        overruled = dict.fromkeys(inside._overruled())
        return inside.changed(overruled) if overruled else inside


@dataclass(frozen=True)
class Layer:
    """The prompts that came from some files or flags. Giving those again replaces the layer."""

    origins: tuple[str, ...]
    prompts: PromptSet
