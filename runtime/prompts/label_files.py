"""Whatever `--prompts` names, as prompts: our own file, or labels from COCO, LabelMe or YOLO."""

import logging
import re
from collections import Counter
from itertools import count
from pathlib import Path

import numpy as np
from PIL import Image
from pydantic import ValidationError

from trt_vos.errors import InputError
from trt_vos.formats import first_fault
from trt_vos.runtime.masks import rle
from trt_vos.runtime.masks.labels import MAX_ID
from trt_vos.runtime.media.images import in_natural_order
from trt_vos.runtime.media.sources.contract import Source
from trt_vos.runtime.prompts import coco_labels as coco
from trt_vos.runtime.prompts import label_frames, labelme, prompt_file, yolo
from trt_vos.runtime.prompts.label_frames import ROBOFLOW, SPLITS, lone_frame
from trt_vos.runtime.prompts.labelled_image import BACKGROUND, VOID, LabelledImage, Shape
from trt_vos.runtime.prompts.mask_reader import has_other_shape
from trt_vos.runtime.prompts.prompt_file import PromptEntry, read_json
from trt_vos.runtime.prompts.shapes import RunLengths
from trt_vos.runtime.prompts.yolo_classes import NAME_FILES
from trt_vos.storage import read_text

_log = logging.getLogger(__name__)
_MAX_BYTES = 256 << 20


def _images_in(path: Path, content: object) -> list[LabelledImage] | None:
    keys = content.keys() if isinstance(content, dict) else ()
    reader = labelme if "shapes" in keys else coco if "annotations" in keys else None
    try:
        return reader.labelled_images(path, content) if reader else None
    except ValidationError as error:
        raise InputError(f"{path}, {first_fault(error.errors(), slice(3))}") from error


def label_files_in(folder: Path) -> list[Path]:
    """LabelMe's files or, if there are none, YOLO's. They may be split into train/ and val/."""
    files = in_natural_order(x for split in ("", *SPLITS) for x in (folder / split).glob("[!.]*"))
    jsons = (x for x in files if x.suffix.lower() == ".json")
    texts = [x for x in files if x.suffix.lower() == ".txt" and x.name not in NAME_FILES]
    if labelled := [x for x in jsons if b'"shapes"' in x.read_bytes()]:
        return labelled
    # An empty file labels nothing, but its name shows where the numbering begins.
    kept = [x for x in texts if not x.stat().st_size or yolo.holds_labels(x)]
    return kept if any(x.stat().st_size for x in kept) else []


def _has_tracks(images: list[LabelledImage]) -> bool:
    uses = Counter((n, shape.track) for n, x in enumerate(images) for shape in x.shapes)
    return all(
        n == 1 and track is not None and 0 <= track < MAX_ID for (_, track), n in uses.items()
    )


def _check_shape(image: LabelledImage, source: Source) -> None:
    """Refuse labels of a copy whose shape is not the frame's, unless Roboflow stretched it."""
    (tall, wide), (height, width) = image.size or source.size, source.size
    is_from_roboflow = ROBOFLOW.search(image.image)
    for folder in image.file.absolute().parents[:3] if is_from_roboflow else ():
        notes = folder / "README.roboflow.txt"
        text = read_text(notes, _MAX_BYTES) if notes.is_file() else ""
        if resized := re.search(r"Resize to \S+ \((Fill|Fit \().*", text):
            raise InputError(
                f"{notes} says that the images were cropped or padded ({resized[0].strip()}); "
                "export the set stretched, or at its own size"
            )
    if has_other_shape((tall, wide), source.size, source.pixel_aspect):
        is_turned = not has_other_shape((wide, tall), source.size, source.pixel_aspect)
        if is_turned or not is_from_roboflow:
            raise InputError(
                f"{image.file} labels an image of {wide}x{tall}, and the video is "
                f"{width}x{height}, another shape; label a whole, upright frame"
            )


def _stretched(runs: RunLengths, source: Source) -> RunLengths:
    """The mask of a stretched copy, at the frame's size."""
    if not has_other_shape(runs.size, source.size, source.pixel_aspect):
        return runs
    mask = Image.fromarray(runs.mask()).resize(source.size[::-1], Image.Resampling.NEAREST)
    return RunLengths.model_validate(rle.encode(np.asarray(mask)))


def _entry(
    shape: Shape, image: LabelledImage, frame: int, object_id: int, source: Source
) -> PromptEntry:
    tall, wide = image.size or source.size
    across, down = source.size[1] / wide, source.size[0] / tall
    is_of_copy = shape.rle and shape.rle.size == image.size
    marking: dict[str, object] = {
        "polygons": [[(x * across, y * down) for x, y in outline] for outline in shape.polygons],
        "rle": _stretched(shape.rle, source) if shape.rle and is_of_copy else shape.rle,
    }
    if not (shape.polygons or shape.rle):
        marking["points"] = [(x * across, y * down) for x, y in shape.points]
        marking["box"] = shape.box and [x * (across, down)[n % 2] for n, x in enumerate(shape.box)]
    about = {"frame": frame, "id": object_id, "class": shape.class_name or None, "name": shape.name}
    return prompt_file.checked_entry(about | marking, f"{image.file}, object {object_id}")


def _entries(by_frame: dict[int, LabelledImage], source: Source) -> list[PromptEntry]:
    """A track's number is its object's id, unless the file counts them from 0."""
    for image in by_frame.values():
        _check_shape(image, source)
    has_tracks, numbers = _has_tracks(list(by_frame.values())), count(1)
    shift = any(shape.track == 0 for x in by_frame.values() for shape in x.shapes)
    return [
        _entry(x, image, frame, (x.track or 0) + shift if has_tracks else next(numbers), source)
        for frame, image in by_frame.items()
        for x in image.shapes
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
    images: list[LabelledImage] = []
    if files[0].suffix.lower() == ".txt" and (path.is_dir() or not _is_json(path)):
        images, files = yolo.labelled_images(files, source.size), []
    for file in files:
        content = read_json(file, _MAX_BYTES)
        if (found := _images_in(file, content)) is None:
            return prompt_file.entries_in(file, content)
        images += found
    for image in images:
        image.shapes = [x for x in image.shapes if x.class_name not in (BACKGROUND, VOID)]
    if len(images) == 1 and not path.is_dir():
        return _entries({lone_frame(images[0], source, clip, frame, start): images[0]}, source)
    by_frame = label_frames.by_frame(path, images, source, clip)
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
