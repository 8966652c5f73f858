"""Reads YOLO's text, which is of one image: a line for each box or polygon, from 0 to 1."""

import logging
from collections.abc import Sequence
from pathlib import Path

import yaml

from trt_vos.errors import InputError
from trt_vos.runtime.prompts.labelled_image import LabelledImage, Shape
from trt_vos.storage import read_text

_log = logging.getLogger(__name__)
NAME_FILES = ("classes.txt", "obj.names", "data.yaml", "dataset.yaml", "data.yml")
_MAX_BYTES = 16 << 20
_SLACK = 0.5  # tools let a box reach past the image's edge


def _rows(path: Path) -> list[tuple[int, list[float]]]:
    rows = []
    for number, line in enumerate(read_text(path, _MAX_BYTES).splitlines(), 1):
        if words := line.split():
            try:
                kind, *values = map(float, words)
            except ValueError:
                kind, values = -1, []
            # A score or a track's id may follow.
            values = values[:4] if len(values) == 5 else values[: len(values) // 2 * 2]
            is_inside = all(-_SLACK <= x <= 1 + _SLACK for x in values)
            if not (kind >= 0 and float(kind).is_integer() and len(values) >= 4 and is_inside):
                raise InputError(
                    f"{path}, line {number}: a YOLO label is a class's number, and then a box "
                    "or a polygon in coordinates from 0 to 1"
                )
            rows.append((int(kind), values))
    return rows


def holds_labels(path: Path) -> bool:
    """Other text, such as notes or a transcript, may lie beside a clip too."""
    try:
        return bool(_rows(path))
    except InputError:
        return False


def _class_names(folder: Path) -> dict[int, str] | None:
    """The class names that go with a folder of labels.

    They are listed beside the labels, or at the root of a tree such as labels/train.
    """
    places = [folder.absolute(), *folder.absolute().parents[:2]]
    path = next((x / name for x in places for name in NAME_FILES if (x / name).is_file()), None)
    if path is None:
        return None
    text = read_text(path, _MAX_BYTES)
    if path.suffix not in (".yaml", ".yml"):
        return dict(enumerate(line.strip() for line in text.splitlines()))
    try:
        names = yaml.load(text, yaml.BaseLoader)["names"]  # so that a class `no` stays text
        pairs = names.items() if isinstance(names, dict) else enumerate(names)
        return {int(number): str(name) for number, name in pairs}
    except (yaml.YAMLError, KeyError, TypeError, ValueError) as error:
        raise InputError(f"{path} must be YAML with the classes under `names`") from error


def _shape(class_name: str, values: list[float], height: int, width: int) -> Shape:
    points = [(x * width, y * height) for x, y in zip(values[::2], values[1::2], strict=True)]
    if len(points) > 2:
        return Shape(class_name, polygons=[points])
    (x, y), (wide, tall) = points
    return Shape(class_name, box=(x - wide / 2, y - tall / 2, x + wide / 2, y + tall / 2))


def sheets(paths: Sequence[Path], size: tuple[int, int]) -> list[LabelledImage]:
    """The labelled images that the files of one folder describe."""
    rows = {path: _rows(path) for path in paths}
    names = _class_names(paths[0].parent) or {}
    if unnamed := {kind for found in rows.values() for kind, _ in found if not names.get(kind)}:
        _log.warning(
            "class %d of %s has no name, so it goes by its number; list the names in classes.txt",
            *(min(unnamed), paths[0]),
        )
    return [
        LabelledImage(
            path, path.stem, None, [_shape(names.get(x) or str(x), y, *size) for x, y in found]
        )
        for path, found in rows.items()
    ]
