"""The clips of a batch: from a folder, a DAVIS or YouTube-VOS tree, or a CSV list."""

import csv
import io
import re
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from trt_vos.errors import InputError
from trt_vos.jobs.batch.job import SUMMARY
from trt_vos.jobs.request import Request, clip_name
from trt_vos.runtime.media.images import image_files, in_natural_order
from trt_vos.runtime.media.sources.stack import pages_in
from trt_vos.runtime.media.writers.layout import FOUND, PREVIEW
from trt_vos.runtime.prompts.label_files import label_files_in
from trt_vos.runtime.prompts.yolo import holds_labels
from trt_vos.storage import read_text

_VIDEOS = {".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi", ".gif", ".mpg", ".mpeg", ".ts", ".mts"}
_VIDEOS |= {".m2ts", ".mxf", ".wmv", ".flv", ".3gp", ".ogv"}
_STACKS = {".tif", ".tiff", ".webp", ".apng"}  # these may also be one picture, such as a mask
_MAX_BYTES = 64 << 20
_COLUMNS = ("video", "mask", "prompts", "name", "frame", "start", "end")
_ALIASES = {"clip": "video", "path": "video", "file": "video", "masks": "mask", "prompt": "prompts"}
Clips = list[tuple[str, Request]]  # each with the name of its output folder


def is_data_set(path: Path) -> bool:
    return (path / "JPEGImages").is_dir() and (path / "Annotations").is_dir()


def _can_name_folder(name: str) -> bool:
    return not re.search(r"[/\\]|^\.", name)


def _visible(folder: Path) -> list[Path]:
    return in_natural_order(path for path in folder.iterdir() if path.name[0] != ".")


def _from_data_set(root: Path, template: Request, split: str | None) -> Clips:
    images, masks = root / "JPEGImages", root / "Annotations"
    for resolution in ("480p", "Full-Resolution"):
        if (images / resolution).is_dir():
            images, masks = images / resolution, masks / resolution
    names = [path.name for path in _visible(images) if path.is_dir()]
    if split:
        lists = sorted(x for x in root.glob("ImageSets/*/*.txt") if x.stem == split)
        if not lists:
            raise InputError(f"{root}/ImageSets has no list {split}.txt; check --split")
        names = read_text(lists[-1], _MAX_BYTES).split()
        if odd := [x for x in names if not _can_name_folder(x)]:
            raise InputError(f"{lists[-1]}: {odd[0]!r} cannot name a folder")
    benchmark = replace(template, first_appearances=True, forward_only=True)
    return [(x, replace(benchmark, video=str(images / x), mask=masks / x)) for x in names]


def _labels_of(clip: Path, stem: str, beside: Mapping[str, Path]) -> Path | None:
    """YOLO's or LabelMe's files: beside the clip, in a folder beside it, or among its frames."""
    key = stem.casefold()
    texts = beside.get(f"{key}.txt"), clip.parent / "labels" / f"{stem}.txt"
    if text := next((x for x in texts if x and x.is_file() and holds_labels(x)), None):
        return text
    folders = beside.get(f"{key}-labels"), clip
    return next((x for x in folders if x and x.is_dir() and label_files_in(x)), None)


def _from_folder(folder: Path, template: Request) -> Clips:
    def is_clip(path: Path) -> bool:
        if path.is_dir():
            # With `--out` at the clips' own folder, results lie beside frames, or by themselves.
            has_frames = any(x.name not in (FOUND, PREVIEW) for x in image_files(path))
            return has_frames and not path.name.endswith("-masks")
        if path.suffix.lower() in _STACKS:
            with suppress(InputError):
                return len(pages_in(path)) > 1
        return path.suffix.lower() in _VIDEOS

    stems = {x: x.name if x.is_dir() else x.stem for x in _visible(folder) if is_clip(x)}
    uses = Counter(stem.casefold() for stem in stems.values())
    beside = {path.name.casefold(): path for path in folder.iterdir()}
    clips = []
    for path, stem in stems.items():
        key = stem.casefold()
        mask = beside.get(f"{key}.png") or beside.get(f"{key}-masks")
        prompts = beside.get(f"{key}.json")
        if not (mask or prompts):
            prompts = _labels_of(path, stem, beside)
        request = replace(template, video=str(path), mask=mask, prompts_file=prompts)
        clips.append((stem if uses[key] == 1 else path.name, request))
    return clips


def _column(cell: str) -> str:
    word = re.sub(r"[\s_-]*(path|file|folder)$", "", cell.casefold()) or cell.casefold()
    return _ALIASES.get(word, word)


def _table(path: Path) -> tuple[str, list[str], list[tuple[int, list[str]]]]:
    """The delimiter, the header's columns, and the rows below it with their line numbers."""
    text = read_text(path, _MAX_BYTES)
    for delimiter in ",;\t|":
        reader = csv.reader(
            io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True
        )
        try:
            rows = [(reader.line_num, [cell.strip() for cell in row]) for row in reader]
        except csv.Error as error:
            raise InputError(f"{path} is not a CSV file: {error}") from error
        for position, (_, row) in enumerate(rows):
            if "video" in (header := list(map(_column, row))):
                below = [(n, x) for n, x in rows[position + 1 :] if any(x) and x != row]
                return delimiter, header, below
    raise InputError(f"{path} needs a header row with a column `video`; see docs/scale.md")


def _frame(cell: str, where: str, delimiter: str) -> str:
    """A frame's name, or its number without what a spreadsheet's number format adds.

    A list that is not separated by commas may be from a country where 1.200 is 1200, and 1,200 is
    1.2.
    """
    found = re.fullmatch(r"([1-9]\d{0,2})[.,](\d{3})", cell)
    if found and (found[2] == "000" or delimiter != ","):
        whole, rest = found.groups()
        other = whole if rest == "000" else f"{whole}.{rest}s"
        raise InputError(f"{where}: {cell} could be {other} or {whole}{rest}; write one of those")
    if re.fullmatch(r"[1-9]\d{0,2}(\.\d{3}){2,}", cell):
        return cell.replace(".", "")
    if re.fullmatch(r"\d{1,3}([,\s]\d{3})+", cell):
        return re.sub(r"\D", "", cell)
    return re.sub(r"^(\d+)[.,]0+$", r"\1", cell)


def _from_list(path: Path, template: Request) -> Clips:
    def located(cell: str | None) -> Path | None:
        named = Path(cell.replace("\\", "/")) if cell else None
        return named and path.parent / (named.expanduser() if named.parts[:1] == ("~",) else named)

    delimiter, header, rows = _table(path)
    clips = []
    for line, row in rows:
        where = f"{path}, line {line}"
        if any(row[len(header) :]):
            raise InputError(f"{where} has more cells than the header; quote its paths")
        cells = {
            key: cell for key, cell in zip(header, row, strict=False) if cell and key in _COLUMNS
        }
        if not (video := located(cells.get("video"))):
            raise InputError(f"{where} names no video")
        frames = {key: _frame(cells[key], where, delimiter) for key in _COLUMNS[4:] if key in cells}
        request = replace(
            template,
            video=str(video),
            mask=located(cells.get("mask")),
            prompts_file=located(cells.get("prompts")),
            frame=frames.get("frame"),
            start=frames.get("start"),
            end=frames.get("end"),
        )
        name = cells.get("name") or clip_name(video)
        if not _can_name_folder(name):
            raise InputError(f"{where}: {name!r} cannot name a folder")
        clips.append((name, request))
    return clips


def find(path: Path, template: Request, split: str | None = None) -> list[Request]:
    """A request for each clip, like `template`, with a folder of its own inside the template's."""
    path = path.absolute()
    if split and not is_data_set(path):
        raise InputError(f"--split needs a DAVIS folder, and {path} is none")
    if is_data_set(path):
        clips = _from_data_set(path, template, split)
    else:
        clips = (_from_folder if path.is_dir() else _from_list)(path, template)
    if not clips:
        raise InputError(f"{path} holds no clips")
    clips = [(f"{x}-vos" if x.casefold() == SUMMARY else x, request) for x, request in clips]
    name, uses = Counter(name.casefold() for name, _ in clips).most_common(1)[0]
    if uses > 1:
        raise InputError(f"{uses} clips are named {name}; tell them apart in a `name` column")
    return [replace(request, out=template.out.absolute() / name) for name, request in clips]
