"""What a user says of an object on a frame: the public `Prompt`, and its checked form, `Annotation`."""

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

    @property
    def has_clicks(self) -> bool:
        return bool(self.points or self.negative_points or self.box)

    @property
    def starts(self) -> bool:
        """Whether tracking can begin from it."""
        return bool(self.points or self.box or self.mask) and not self.corrects

    @functools.cached_property
    def checksum(self) -> str:
        mask = self.mask and (self.mask.box, self.mask.checksum)
        flags = self.absent, self.removes, self.corrects
        return digest([self.id, self.points, self.negative_points, self.box, mask, flags])

    def followed_by(self, later: "Annotation") -> "Annotation":
        """Clicks add up. A box or a mask replaces an earlier one, and `absent` replaces all."""
        if later.absent or later.mask or self.absent:
            return replace(later, removes=self.removes)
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
            removes=self.removes,
        )


Annotations = tuple[Annotation, ...]  # those of one frame, in the order of their ids


def in_order(marks: Iterable[Annotation]) -> Annotations:
    return tuple(sorted(marks, key=lambda mark: mark.id))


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
    """A prompt as a mark on a frame of this height and width."""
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


def annotations_of(
    size: tuple[int, ...], mask: object, prompts: Sequence[Prompt], *, void: bool = True
) -> Annotations:
    """A caller's label map, or None, and prompts. Clicks refine their object's mask."""
    marks: dict[int, Annotation] = {}
    if mask is not None:
        labels = as_labels(mask, size)
        labels = without_void(labels) if void else labels
        marks = {x: Annotation(x, mask=PackedMask.of(labels == x)) for x in ids_in(labels)}
    clicked = [checked(prompt, size) for prompt in prompts]
    if len({mark.id for mark in clicked}) < len(clicked):
        raise InputError("two prompts have one id; put an object's points in one Prompt")
    for mark in clicked:
        marks[mark.id] = marks[mark.id].followed_by(mark) if mark.id in marks else mark
    return in_order(marks.values())
