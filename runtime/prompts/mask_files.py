"""Which frames mask files belong to."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from trt_vos.errors import InputError
from trt_vos.runtime.media.images import SUFFIXES, image_files, last_number
from trt_vos.runtime.media.sources.contract import Source
from trt_vos.runtime.prompts.arrays import ARRAY_SUFFIX

_log = logging.getLogger(__name__)
PER_OBJECT = "if each file is an object, pass --mask-per-object"


@dataclass(frozen=True)
class MaskFile:
    path: Path
    object_id: int | None = None  # the one that it stands for
    corrects: bool = False
    is_whole: bool = False  # all that it marks is that object


Placed = list[tuple[int, MaskFile]]  # each with its frame


def _files_in(folder: Path) -> list[Path]:
    return image_files(folder, {*SUFFIXES, ARRAY_SUFFIX})


def one_for_each_object(paths: Sequence[Path], frame: int) -> Placed:
    """Files that are one object each, on one frame. The objects are 1, 2, ... in order."""
    files = [x for path in paths for x in (_files_in(path) if path.is_dir() else [path])]
    return [(frame, MaskFile(x, number, is_whole=True)) for number, x in enumerate(files, 1)]


def _lone(path: Path, source: Source, frame: int, is_chosen: bool) -> Placed:
    named = None if is_chosen else source.index_of(path.stem)
    if named is not None and source.file_of(0):
        frame = named
    elif named not in (None, frame):  # tools number a video's first frame 0 or 1
        _log.warning("%s is put on frame %d; --frame chooses another", path, frame)
    return [(frame, MaskFile(path))]


def placed(path: Path, source: Source, frame: int, is_chosen: bool) -> Placed:
    """A mask file, or a folder's, by frame. `frame` is the user's choice, or else the first."""
    if not path.is_dir():
        return _lone(path, source, frame, is_chosen)
    files, by_frame = _files_in(path), dict[int, MaskFile]()
    if all(source.index_of(x.stem) is None and last_number(x.stem) is None for x in files):
        return one_for_each_object(files, frame)
    for file in files:
        index, number = source.index_of(file.stem), last_number(file.stem)
        if index is None and number is None:
            _log.warning("skipping %s: it is not named after a frame", file)
            continue
        if index is None:
            index = source.numbered(number or 0)
        if index is None or index >= (source.count or index + 1):
            first = source.name_of(0)
            raise InputError(
                f"{file} is named after no frame, the first being {first}; {PER_OBJECT}"
            )
        if index in by_frame:
            name = source.name_of(index)
            raise InputError(f"{path} holds two masks for frame {name}; {PER_OBJECT}")
        by_frame[index] = MaskFile(file)
    return list(by_frame.items())
