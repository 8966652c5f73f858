"""What a YOLO data set says of itself: its classes' names, and the keypoints of its poses."""

import re
from collections.abc import Iterator
from pathlib import Path, PureWindowsPath
from typing import NamedTuple

import yaml
from pydantic import BaseModel, PositiveInt, ValidationError

from trt_vos.errors import InputError
from trt_vos.storage import read_text

NAME_FILES = (
    "classes.txt",
    "obj.names",
    "_darknet.labels",
    "data.yaml",
    "dataset.yaml",
    "data.yml",
)
_YAML = (".yaml", ".yml")
_MAX_BYTES = 1 << 20


class Description(NamedTuple):
    names: dict[int, str]
    keypoint_numbers: int | None  # how many numbers follow each box in a set of poses


class _DataYaml(BaseModel):
    names: dict[int, str] | list[str] | str = ""
    kpt_shape: tuple[PositiveInt, PositiveInt] | None = None


def _lines(path: Path) -> dict[int, str]:
    return dict(enumerate(line.strip() for line in read_text(path, _MAX_BYTES).splitlines()))


def _from_yaml(path: Path) -> Description:
    try:
        # With this loader, a class `no` stays text.
        content = _DataYaml.model_validate(yaml.load(read_text(path, _MAX_BYTES), yaml.BaseLoader))
    except (yaml.YAMLError, ValidationError, RecursionError):
        # pydantic's own error would print what the file's aliases expand to, however large.
        raise InputError(
            f"{path} must be YAML with a list of classes under `names`, and two numbers under any "
            "`kpt_shape`"
        ) from None
    names = content.names
    if isinstance(names, str) and names:
        listed = path.parent / PureWindowsPath(names).name
        if listed.suffix not in (".names", ".txt") or listed not in path.parent.iterdir():
            raise InputError(
                f"{path}: `names` must list the classes, or name a .names file beside it"
            )
        names = _lines(listed)
    count = content.kpt_shape and content.kpt_shape[0] * content.kpt_shape[1]
    return Description(names if isinstance(names, dict) else dict(enumerate(names)), count)


def _describes_set(path: Path) -> bool:
    if path.suffix not in (*_YAML, ".names") or not path.is_file():
        return False
    return path.suffix == ".names" or bool(
        re.search(rb"(?m)^(names|kpt_shape):", path.read_bytes())
    )


def _files(folder: Path) -> Iterator[Path]:
    """The files that may describe a folder of labels, the nearest first.

    A file of another name than the usual ones counts only where it is the only one.
    """
    for place in (folder, *folder.parents[:2]):
        usual = [place / name for name in NAME_FILES if (place / name).is_file()]
        others = [] if usual else list(filter(_describes_set, place.glob("[!.]*")))
        yield from usual or others * (len(others) == 1)
        if any(x.suffix in _YAML for x in usual):
            return


def description_of(folder: Path) -> Description:
    """It is read beside the labels, or at the root of a tree such as labels/train."""
    files = _files(folder.absolute())
    found = [_from_yaml(x) if x.suffix in _YAML else Description(_lines(x), None) for x in files]
    names = next((x.names for x in found if x.names), {})
    return Description(names, next((x.keypoint_numbers for x in found if x.keypoint_numbers), None))
