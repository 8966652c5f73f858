"""Reads YOLO's text, which is of one image.

Each line has a class's number, and a box or a polygon in coordinates from 0 to 1. Keypoints may
follow a box. Then a detector may add a score, and a tracker an id. No line says which it has.
"""

import logging
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from trt_vos.errors import InputError
from trt_vos.runtime.prompts.labelled_image import LabelledImage, Shape, is_turned_box
from trt_vos.runtime.prompts.yolo_classes import description_of
from trt_vos.storage import read_text

_log = logging.getLogger(__name__)
_MAX_BYTES = 16 << 20
_SLACK = 0.5  # tools let a box reach past the image's edge
_VISIBILITIES = {0, 1, 2}  # the third number of a keypoint
_MAX_POSE = 4 + 133 * 3 + 2  # the numbers of a whole-body pose, with a score and an id
_TANGLED = 3  # an outline that crosses itself so often was not drawn as one
_NO_LABEL = (
    "a YOLO label is a class's number, and then a box or a polygon in coordinates from 0 to 1"
)


class _Row(NamedTuple):
    kind: int
    coordinates: list[float]  # four of a box, or more of a polygon
    track: int | None


def _has_visibilities(values: list[float], extras: int) -> bool:
    """Whether these are a box, keypoints that each have a visibility, and so many more numbers."""
    keypoints = values[4 : len(values) - extras]
    flags = keypoints[2::3]
    is_clear = len(flags) > 2 or 2 in flags[:-1] or (2 in flags and not extras)
    return len(keypoints) % 3 == 0 and is_clear and {*flags} <= _VISIBILITIES


def _crossings(outline: np.ndarray) -> int:
    """How often a polygon, given as complex numbers, crosses itself."""
    starts, ends = outline[:, None], np.roll(outline, -1)[:, None]
    sides = [((ends - starts).conj() * (x.T - starts)).imag for x in (starts, ends)]
    straddles = sides[0] * sides[1] < -1e-12
    return int(np.count_nonzero(straddles & straddles.T)) // 2


def _may_be_pose(values: list[float]) -> bool:
    """Whether a polygon is tangled, while its numbers would do as a box with keypoints inside."""
    if not 10 <= len(values) <= _MAX_POSE:
        return False
    outline = np.array(values).view(complex)
    shown = outline[outline != 0]
    if len(np.unique(shown)) < len(shown) - 1:  # it joins parts, by lines that go and come back
        return False
    for step in (2, 3):
        points = np.array(values[4 : len(values) - (len(values) - 4) % step]).reshape(-1, step)
        points = points[points[:, :2].any(1), :2][:-1]  # the last may be a score and an id
        if (np.abs(points - values[:2]) <= np.multiply(values[2:4], 0.6)).all():
            return _crossings(outline) >= _TANGLED
    return False


def _extras(words: list[str], values: list[float]) -> int:
    """How many numbers follow a box or a polygon: none, a score or an id, or both."""
    if len(values) % 2:
        return 1
    last = values[-1]
    if len(values) == 4 or not last.is_integer():
        return 0
    # A last 0 or 1 may also be a corner on the image's border, where it would seldom be alone.
    is_corner = len(values) == 8 or not words[-1].isdecimal() or last in values[1:-1:2]
    return 0 if last in (0, 1) and is_corner else 2


def _row(words: list[str], keypoint_numbers: int | None) -> _Row:
    try:
        kind, *values = map(float, words)
    except ValueError:
        raise InputError(_NO_LABEL) from None
    if len(values) < 4 or kind < 0 or not kind.is_integer():
        raise InputError(_NO_LABEL)
    if keypoint_numbers and len(values) > 6:
        extras, coordinates = len(values) - 4 - keypoint_numbers, values[:4]
        if not 0 <= extras <= 2:
            raise InputError(f"by `kpt_shape`, {keypoint_numbers} numbers must follow the box")
    elif fitting := [x for x in range(3) if _has_visibilities(values, x)]:
        extras, coordinates = fitting[0], values[:4]
    else:
        extras = _extras(words, values)
        coordinates = values[: len(values) - extras]
    if not all(-_SLACK <= x <= 1 + _SLACK for x in coordinates):
        raise InputError(_NO_LABEL)
    has_id = extras and values[-1].is_integer() and values[-1] >= 0
    # A lone 1.0 is the score of a label that is certain.
    is_score = extras == 1 and values[-1] <= 1 and not words[-1].isdecimal()
    return _Row(int(kind), coordinates, int(values[-1]) if has_id and not is_score else None)


def _rows(path: Path, keypoint_numbers: int | None) -> list[_Row]:
    rows = []
    for number, line in enumerate(read_text(path, _MAX_BYTES).splitlines(), 1):
        try:
            if words := line.split():
                rows.append(row := _row(words, keypoint_numbers))
                if _may_be_pose(row.coordinates):
                    raise InputError(
                        "this is a tangled polygon, or a box with keypoints; for the latter, give "
                        "`kpt_shape` in data.yaml"
                    )
        except InputError as error:
            raise InputError(f"{path}, line {number}: {error}") from None
    return rows


def holds_labels(path: Path) -> bool:
    """Other text, such as notes or a transcript, may lie beside a clip too."""
    try:
        lines = filter(None, map(str.split, read_text(path, _MAX_BYTES).splitlines()))
        return bool([_row(words[:5], None) for words in lines])
    except InputError:
        return False


def _shape(row: _Row, class_name: str, height: int, width: int) -> Shape:
    shape, numbers = Shape(class_name, row.track), row.coordinates
    points = [(x * width, y * height) for x, y in zip(numbers[::2], numbers[1::2], strict=True)]
    if len(points) == 2:
        (x, y), (wide, tall) = points
        shape.box = x - wide / 2, y - tall / 2, x + wide / 2, y + tall / 2
    elif is_turned_box(points):
        shape.add_box(points)
    else:
        shape.polygons = [points]
    return shape


def _with_steady_classes(rows: dict[Path, list[_Row]]) -> dict[Path, list[_Row]]:
    """A tracker's class for one id can flicker, so each id gets its most frequent."""
    kinds: dict[int | None, Counter[int]] = defaultdict(Counter)
    for own in rows.values():
        tracks = [x.track for x in own if x.track is not None]
        if len({*tracks}) < len(tracks):  # they are no ids
            return rows
        for x in own:
            kinds[x.track][x.kind] += 1
    usual = {x: counts.most_common(1)[0][0] for x, counts in kinds.items() if x is not None}
    return {
        path: [x if x.track is None else x._replace(kind=usual[x.track]) for x in own]
        for path, own in rows.items()
    }


def labelled_images(paths: Sequence[Path], size: tuple[int, int]) -> list[LabelledImage]:
    """The images that the files of one data set describe."""
    names, keypoint_numbers = description_of(paths[0].parent)
    rows = _with_steady_classes({path: _rows(path, keypoint_numbers) for path in paths})
    if unnamed := {x.kind for own in rows.values() for x in own if not names.get(x.kind)}:
        _log.warning(
            "class %d of %s has no name, so it goes by its number; list the names in classes.txt",
            *(min(unnamed), paths[0]),
        )
    return [
        LabelledImage(
            path, path.stem, None, [_shape(x, names.get(x.kind) or str(x.kind), *size) for x in own]
        )
        for path, own in rows.items()
    ]
