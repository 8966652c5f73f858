"""Whatever `--prompts` names, as prompts: our own file, or labels from COCO, LabelMe or YOLO."""

import logging
import re
from collections import Counter
from itertools import count
from pathlib import Path

from pydantic import ValidationError

from trt_vos.errors import InputError
from trt_vos.formats import first_fault
from trt_vos.runtime.masks.labels import MAX_ID
from trt_vos.runtime.media.images import in_natural_order, last_number
from trt_vos.runtime.media.sources.contract import Source
from trt_vos.runtime.prompts import coco_labels as coco
from trt_vos.runtime.prompts import labelme, prompt_file, yolo
from trt_vos.runtime.prompts.labelled_image import LabelledImage, Shape
from trt_vos.runtime.prompts.mask_reader import has_other_shape
from trt_vos.runtime.prompts.prompt_file import PromptEntry, read_json
from trt_vos.storage import read_text

_log = logging.getLogger(__name__)
_MAX_BYTES = 256 << 20
_ROBOFLOW = re.compile(r"_(jpe?g|png)\.rf\.\w+$")  # what it adds to an image's name


def _sheets_in(path: Path, content: object) -> list[LabelledImage] | None:
    keys = content.keys() if isinstance(content, dict) else ()
    reader = labelme if "shapes" in keys else coco if "annotations" in keys else None
    try:
        return reader.sheets(path, content) if reader else None
    except ValidationError as error:
        raise InputError(f"{path}, {first_fault(error.errors(), slice(3))}") from error


def label_files_in(folder: Path) -> list[Path]:
    """LabelMe's files or, if there are none, YOLO's."""
    files = in_natural_order(folder.glob("[!.]*"))
    jsons = (x for x in files if x.suffix.lower() == ".json")
    texts = (x for x in files if x.suffix.lower() == ".txt" and x.name not in yolo.NAME_FILES)
    return [x for x in jsons if b'"shapes"' in x.read_bytes()] or list(
        filter(yolo.holds_labels, texts)
    )


def _position(sheet: LabelledImage, source: Source) -> int | None:
    name = _ROBOFLOW.sub("", sheet.image)
    index, number = source.index_of(name), last_number(name)
    return source.numbered(number) if index is None and number is not None else index


def _lone_frame(
    sheet: LabelledImage, source: Source, clip: str, frame: int | None, start: int
) -> int:
    """The frame of one image's labels. As for a mask, its name counts only among image files."""
    named = None if sheet.image == clip else _position(sheet, source)
    if frame is not None or named is None:
        return start if frame is None else frame
    if source.file_of(0) is None and named != start:  # tools number the first frame 0 or 1
        _log.warning("%s is put on frame %d; --frame chooses another", sheet.file, start)
    return named if source.file_of(0) else start


def _by_frame(
    path: Path, sheets: list[LabelledImage], source: Source, clip: str
) -> dict[int, LabelledImage]:
    """A data set may have the images of other clips too."""
    named = [x for x in sheets if source.file_of(0) and source.index_of(x.image) is not None]
    own = named or [x for x in sheets if re.fullmatch(rf"{re.escape(clip)}\W*_?\d+", x.image)]
    by_frame: dict[int, LabelledImage] = {}
    for sheet in own or sheets:
        index = _position(sheet, source)
        if index in by_frame:
            raise InputError(
                f"{path}: the images {by_frame[index].image} and {sheet.image} are both named "
                f"after frame {source.name_of(index)}; keep only this clip's"
            )
        if index is not None and sheet.shapes:
            by_frame[index] = sheet
    if not by_frame:
        raise InputError(f"{path} labels no image named after a frame, such as {source.name_of(0)}")
    return dict(sorted(by_frame.items()))


def _has_tracks(sheets: list[LabelledImage]) -> bool:
    uses = Counter((n, shape.track) for n, x in enumerate(sheets) for shape in x.shapes)
    return all(
        n == 1 and track is not None and 0 <= track < MAX_ID for (_, track), n in uses.items()
    )


def _entry(
    shape: Shape, sheet: LabelledImage, frame: int, object_id: int, source: Source
) -> PromptEntry:
    size = source.size
    tall, wide = sheet.size or size
    if has_other_shape((tall, wide), size, source.pixel_aspect):
        raise InputError(
            f"{sheet.file} labels an image of {wide}x{tall}, and the video is "
            f"{size[1]}x{size[0]}, another shape; label a whole, upright frame"
        )
    across, down = size[1] / wide, size[0] / tall
    marking: dict[str, object] = {
        "polygons": [[(x * across, y * down) for x, y in outline] for outline in shape.polygons],
        "rle": shape.rle,
    }
    if not (shape.polygons or shape.rle):
        marking["points"] = [(x * across, y * down) for x, y in shape.points]
        marking["box"] = shape.box and [x * (across, down)[n % 2] for n, x in enumerate(shape.box)]
    about = {"frame": frame, "id": object_id, "class": shape.class_name or None, "name": shape.name}
    return prompt_file.checked_entry(about | marking, f"{sheet.file}, object {object_id}")


def _entries(by_frame: dict[int, LabelledImage], source: Source) -> list[PromptEntry]:
    """A track's number is its object's id, unless the file counts them from 0."""
    has_tracks, numbers = _has_tracks(list(by_frame.values())), count(1)
    shift = any(shape.track == 0 for x in by_frame.values() for shape in x.shapes)
    return [
        _entry(x, sheet, frame, (x.track or 0) + shift if has_tracks else next(numbers), source)
        for frame, sheet in by_frame.items()
        for x in sheet.shapes
    ]


def read_any_prompts(
    path: Path, source: Source, clip: str, frame: int | None, start: int
) -> list[PromptEntry]:
    """The entries of a prompts file, or of a file or folder of labels.

    `clip` is the clip's name, `frame` the one that the user chose, and `start` the first.
    """
    files = label_files_in(path) if path.is_dir() else [path]
    if not files:
        raise InputError(f"{path} holds no LabelMe or YOLO files")
    sheets: list[LabelledImage] = []
    if files[0].suffix.lower() == ".txt" and (path.is_dir() or not _is_json(path)):
        sheets, files = yolo.sheets(files, source.size), []
    for file in files:
        content = read_json(file, _MAX_BYTES)
        if (found := _sheets_in(file, content)) is None:
            return prompt_file.entries_in(file, content)
        sheets += found
    if len(sheets) == 1 and not path.is_dir():
        return _entries({_lone_frame(sheets[0], source, clip, frame, start): sheets[0]}, source)
    by_frame = _by_frame(path, sheets, source, clip)
    if not _has_tracks(list(by_frame.values())):
        first = next((x for x in by_frame if x >= start), min(by_frame)) if frame is None else frame
        if first not in by_frame:
            raise InputError(f"{path} has no labels for frame {source.name_of(first)}")
        if frame is None and len(by_frame) > 1:
            _log.warning(
                "%s has no track ids to link its frames, so only the labels of frame %s are used; "
                "--frame chooses another",
                *(path, source.name_of(first)),
            )
        by_frame = {first: by_frame[first]}
    return _entries(by_frame, source)


def _is_json(path: Path) -> bool:
    """Notepad saves a prompts file as .txt."""
    return read_text(path, _MAX_BYTES).lstrip().startswith("{")
