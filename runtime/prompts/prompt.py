"""What is said of an object on a frame: the public `Prompt`, and the checked `Annotation`."""

import functools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from numbers import Integral

import numpy as np

from trt_vos.engines.manifest import MAX_POINTS
from trt_vos.errors import InputError
from trt_vos.runtime.masks.labels import MAX_ID, as_labels, ids_in, without_void
from trt_vos.runtime.masks.packed import PackedMask
from trt_vos.storage import digest

Point = tuple[float, float]
Corners = tuple[float, float, float, float]


@dataclass(frozen=True)
class Prompt:
    """Clicks and a box for one object, in pixels of the frame: x from the left, y from the top.

    Clicks alone refine an object that is being tracked; a box marks it afresh. `absent` says that
    the object does not show on this frame.
    """

    id: int
    points: Sequence[Point] = ()
    negative_points: Sequence[Point] = ()
    box: Corners | None = None
    absent: bool = False


@dataclass(frozen=True)
class Annotation:
    """All that was said of one object on one frame."""

    id: int
    points: tuple[Point, ...] = ()  # sorted, so that the order of clicking changes nothing
    negative_points: tuple[Point, ...] = ()
    box: Corners | None = None
    mask: PackedMask | None = None
    absent: bool = False
    removes: bool = False  # the object's memory is dropped first
    corrects: bool = False  # it applies only where the object is tracked, and never starts it
    score: float | None = None  # the detector's, if a search made this annotation; 1 for a removal
    since: int | None = None  # the frame back to which an object that was found here is tracked

    @property
    def has_clicks(self) -> bool:
        return bool(self.points or self.negative_points or self.box)

    @property
    def locates(self) -> bool:
        """Whether it says where the object is."""
        return bool(self.points or self.box or self.mask)

    @property
    def starts(self) -> bool:
        """Whether tracking can begin from it."""
        return self.locates and not self.corrects

    @functools.cached_property
    def checksum(self) -> str:
        mask = self.mask and (self.mask.box, self.mask.checksum)
        flags = [self.absent, self.removes, self.corrects, *filter(None, [self.score])]
        return digest([self.id, self.points, self.negative_points, self.box, mask, flags])

    def followed_by(self, later: "Annotation") -> "Annotation":
        """This annotation after a later edit of the same object and frame.

        Clicks add up. A box or a mask replaces an earlier one, and `absent` or a removal replaces
        all. A correction does not take away the object's start.
        """
        if later.removes:
            return later
        corrects = not self.starts and (later.corrects or (self.corrects and not later.locates))
        later = replace(later, removes=self.removes, corrects=corrects)
        if later.absent or self.absent:
            return later
        found = later if later.score else self
        later = replace(later, score=found.score, since=found.since)
        if later.mask:
            return later
        points, negative = {*self.points, *later.points}, {*self.negative_points}
        points -= {*later.negative_points}
        negative = negative - {*later.points} | {*later.negative_points}
        _check_count(self.id, len(points) + len(negative))
        return replace(
            later,
            points=tuple(sorted(points)),
            negative_points=tuple(sorted(negative)),
            box=later.box or self.box,
            mask=None if later.box else self.mask,
        )


Annotations = tuple[Annotation, ...]  # those of one frame, in the order of their ids


def in_order(annotations: Iterable[Annotation]) -> Annotations:
    return tuple(sorted(annotations, key=lambda x: x.id))


def _check_count(object_id: int, clicks: int) -> None:
    if clicks > MAX_POINTS:
        raise InputError(f"object {object_id} needs a box or from 1 to {MAX_POINTS} points")


def _numbers(values: object, width: int, what: str) -> np.ndarray:
    try:
        array = np.array(values, float)
    except (TypeError, ValueError):
        array = np.array([np.nan])
    if (array.size and array.shape[1:] != (width,)) or not np.isfinite(array).all():
        raise InputError(f"{what} must be {width} numbers, not {values!r}")
    return array.reshape(-1, 2)


def checked(prompt: Prompt, size: tuple[int, ...]) -> Annotation:
    """A prompt as an annotation of a frame of this height and width."""
    if not isinstance(prompt, Prompt):
        raise InputError(f"a prompt must be a Prompt, not a {type(prompt).__name__}")
    name, (height, width) = f"object {prompt.id}", size
    if not isinstance(prompt.id, Integral) or not 0 < prompt.id <= MAX_ID:
        raise InputError(f"{name}: an id must be an integer from 1 to {MAX_ID}")
    inside = _numbers(prompt.points, 2, f"{name}: each point")
    outside = _numbers(prompt.negative_points, 2, f"{name}: each negative point")
    corners = _numbers([] if prompt.box is None else [prompt.box], 4, f"{name}: the box")
    clicks = np.concatenate([inside, outside])
    _check_count(prompt.id, len(clicks))
    if prompt.absent and len(clicks) + len(corners):
        raise InputError(f"{name} cannot be both absent and clicked on")
    if not (prompt.absent or len(clicks) + len(corners)):
        raise InputError(f"{name} needs a box or from 1 to {MAX_POINTS} points")
    numbers = np.concatenate([clicks, corners])
    if (
        max(size) > 2
        and numbers.size
        and np.abs(numbers).max() <= 1
        and (corners.size or (numbers % 1).any())
    ):
        raise InputError(
            f"{name}: coordinates are pixels of the {width}x{height} frame, and these are all up "
            f"to 1; multiply x by {width} and y by {height}"
        )
    for x, y in clicks:
        if not (0 <= x <= width and 0 <= y <= height):
            raise InputError(f"{name}: the point {x:g},{y:g} is outside the {width}x{height} frame")
    corners = corners.clip(0, (width, height))
    if len(corners) and (corners[1] <= corners[0]).any():
        raise InputError(
            f"{name}: the box {prompt.box} holds nothing of the {width}x{height} frame; "
            "give its corners in pixels as left, top, right, bottom, not as x, y, width, height"
        )
    points, negative = (tuple(sorted(map(tuple, x.tolist()))) for x in (inside, outside))
    box = tuple(corners.ravel().tolist()) or None
    return Annotation(int(prompt.id), points, negative, box, absent=bool(prompt.absent))


def from_labels(labels: np.ndarray) -> list[Annotation]:
    """An annotation for each object in a label map."""
    return [Annotation(x, mask=PackedMask.of(labels == x)) for x in ids_in(labels)]


def _joined(parts: list[Annotation], size: tuple[int, ...]) -> Annotation:
    object_id = parts[0].id
    boxes, masks = {x.box for x in parts if x.box}, [x.mask for x in parts if x.mask]
    absent = any(x.absent for x in parts)
    if len(boxes) > 1:
        raise InputError(f"there are two boxes for object {object_id}; give each its own id")
    if absent and any(x.has_clicks for x in parts):
        raise InputError(f"object {object_id} cannot be both absent and clicked on")
    if len(masks) > 1:
        masks = [PackedMask.of(functools.reduce(np.logical_or, (x.mask(size) for x in masks)))]
    points = sorted(point for x in parts for point in x.points)
    negative = sorted(point for x in parts for point in x.negative_points)
    _check_count(object_id, len(points) + len(negative))
    return Annotation(
        object_id,
        tuple(points),
        tuple(negative),
        box=next(iter(boxes), None),
        mask=masks[0] if masks and not (boxes or absent) else None,
        absent=absent,
        removes=any(x.removes for x in parts),
        corrects=any(x.corrects for x in parts),
        score=next((x.score for x in parts if x.score), None),
        since=next((x.since for x in parts if x.since is not None), None),
    )


def combined(parts: Iterable[Annotation], size: tuple[int, ...]) -> Annotations:
    """One annotation for each object, from all that was said of a frame at one time.

    Every front end's input goes through here. An object's masks are joined, and its clicks add up
    and refine them. A box takes their place, and two boxes are refused. Beside a removal, the rest
    marks the object afresh.
    """
    by_id: dict[int, list[Annotation]] = {}
    for part in parts:
        by_id.setdefault(part.id, []).append(part)
    return in_order(_joined(own, size) for own in by_id.values())


def annotations_of(
    size: tuple[int, ...], mask: object, prompts: Sequence[Prompt], *, void: bool = True
) -> Annotations:
    """The annotations that a caller's label map, or None, and prompts make on one frame."""
    parts = []
    if mask is not None:
        labels = as_labels(mask, size)
        parts = from_labels(without_void(labels) if void else labels)
    return combined([*parts, *(checked(prompt, size) for prompt in prompts)], size)
