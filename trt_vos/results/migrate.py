"""Brings result folders of earlier releases, and those that lost hidden files, into today's form.

| Release | run.json | Beside it |
|---|---|---|
| e823039 | 1 | One `.state.npz`, and no record of files or prompts |
| 49a97fc | 1 | The run's prompts, and the studio's history in studio.json |

The caller holds the folder's lock. The old files count until run.json is written again, which comes
last, so a migration that is cut off begins anew. No mask file changes.
"""

import json
import logging
import math
import mmap
import zlib
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from pydantic import ConfigDict, with_config

from trt_vos import formats
from trt_vos.errors import Damaged
from trt_vos.ownership import PRIVATE, OwnedFiles
from trt_vos.results.folder import NEXT, STORE, ResultFolder
from trt_vos.results.reader import ResultReader
from trt_vos.results.record import FORMAT, RUN, Record, RunOptions, read_record, write_record
from trt_vos.results.saved_history import (
    DETECTED,
    FIRST_MASKS,
    PROMPTS,
    UNKNOWN,
    ProjectFile,
    read_project,
    write_project,
)
from trt_vos.runtime.detection.search import Found, SearchOptions, SearchState
from trt_vos.runtime.masks.object_mask import ObjectMask
from trt_vos.runtime.masks.packed import EMPTY
from trt_vos.runtime.media.images import is_our_png, open_image
from trt_vos.runtime.media.sources.contract import Source
from trt_vos.runtime.media.writers.coco import OPENING
from trt_vos.runtime.media.writers.layout import (
    COCO,
    CUTOUTS,
    FOUND,
    MASKS,
    MATTES,
    OVERLAY,
    RESULTS,
    OutputOptions,
)
from trt_vos.runtime.prompts.gathering import read_prompt_set
from trt_vos.runtime.prompts.history import Change
from trt_vos.runtime.prompts.prompt import Annotation, Annotations
from trt_vos.runtime.prompts.prompt_set import Layer, ObjectInfo, PromptSet
from trt_vos.runtime.propagation.mask_store import UNKNOWN_HASHES, MaskStore, StoredMask
from trt_vos.runtime.propagation.plan import Plan
from trt_vos.runtime.propagation.ranges import gaps, holds
from trt_vos.storage import atomic_write, digest, draft_of

_RETIRED_AFTER = 60  # frames without a pixel, after which 49a97fc ended a found object
_log = logging.getLogger(__name__)
_STATE, _GIVEN, _NOTES = ".state.npz", f"{PRIVATE}/prompts.json", f"{PRIVATE}/studio.json"
_NEXT, _READY = ".next", ".ready"  # a run that replaces the result, before and during the swap
_EMPTY_MP4_BYTES, _SAMPLED_MATTES = 2000, 20
_SALT, _OUTDATED = "migrated", "outdated"


@dataclass
class _Step:
    frame: int | None
    objects: dict[int, ObjectInfo | None]
    marks: dict[int, Annotations | None]  # all those of each frame that it changes
    start: int
    end: int | None


@with_config(ConfigDict(val_json_bytes="base64"))
@dataclass
class _Notes:
    """studio.json."""

    video_path: str
    video: str
    prompts: int  # the checksum of the prompts file that the history leads to
    start: int
    end: int | None
    undo: list[_Step]
    redo: list[_Step]


def _holds_run(folder: Path) -> bool:
    try:
        return read_record(folder) is not None
    except Damaged:
        return False


def replacement_in(out: Path) -> Path | None:
    """The subfolder of an `--overwrite` that did not finish."""
    return next((out / x for x in (_READY, _NEXT) if _holds_run(out / x)), None)


def _undo_half_swap(replacement: Path) -> None:
    """Move results back. By the time that the subfolder was `.ready`, all had come out of it."""
    for name in RESULTS if replacement.name == _READY else ():
        if (replacement.parent / name).exists() and not (replacement / name).exists():
            (replacement.parent / name).rename(replacement / name)


def _is_our_overlay(path: Path) -> bool:
    """Whether it has our settings of x264, with which an editor would hardly export."""
    if path.stat().st_size < _EMPTY_MP4_BYTES:
        return b"Lavf" in path.read_bytes()
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        return all(data.find(x) >= 0 for x in (b"Lavf", b" subme=0 ", b" crf=23.0 "))


def _is_our_coco(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(len(OPENING.rstrip())) == OPENING.rstrip().encode()


def _adopt(files: OwnedFiles) -> None:
    """Record as ours the files that bear the marks of our own encoders."""
    folder = files.folder
    patterns = (f"{MASKS}/*.png", f"{MATTES}/*/*.png", f"{CUTOUTS}/*/*.png", FOUND)
    checks = [(path, is_our_png) for pattern in patterns for path in folder.glob(pattern)]
    checks += [(folder / OVERLAY, _is_our_overlay), (folder / COCO, _is_our_coco)]
    ours = [path for path, is_ours in checks if path.is_file() and is_ours(path)]
    files.adopt([path.relative_to(folder).as_posix() for path in ours])


def take_over_files(folder: ResultFolder) -> None:
    """Begin the record of a result's files if it has none, and move an unfinished replacement."""
    replacement = replacement_in(folder.path)
    if not folder.files.record.exists() and (replacement or (folder.path / RUN).exists()):
        _adopt(folder.files)
    if replacement and not (folder.path / NEXT).exists():
        _undo_half_swap(replacement)
        _adopt(OwnedFiles(replacement))
        replacement.rename(folder.path / NEXT)


def _read_notes(folder: Path) -> _Notes | None:
    path = folder / _NOTES
    try:
        return formats.load(_Notes, path.read_bytes(), path, 1) if path.exists() else None
    except Damaged as error:
        _log.warning("%s is damaged (%s), so earlier edits cannot be undone", path, error)
        return None


def project_in(folder: Path) -> ProjectFile | None:
    """A folder's project file, or at least which clip an unmigrated studio had open there."""
    if (project := read_project(folder)) or (notes := _read_notes(folder)) is None:
        return project
    return ProjectFile(video_path=notes.video_path, video=notes.video)


def _changes(steps: Sequence[_Step], prompts: PromptSet) -> list[Change]:
    """A stack of the studio's steps, whose last one leads away from `prompts`."""
    changes = []
    for step in reversed(steps):
        objects = {x: y for x, y in {**prompts.objects, **step.objects}.items() if y}
        annotations = {x: y for x, y in {**prompts.annotations, **step.marks}.items() if y}
        after = PromptSet(objects, annotations, step.start, step.end)
        changes.append(Change.between(prompts, after, step.frame))
        prompts = after
    return changes[::-1]


def _first_masks(record: Record, given: PromptSet, reader: ResultReader) -> Iterator[Layer]:
    """Prompts for the objects that were detected, or whose prompts were not kept."""
    found, written = PromptSet(), range(record.first_frame, _written(record).stop)
    for x in record.objects:
        if given.first_frames.get(x.id, math.inf) <= x.prompted or not reader.has(x.prompted):
            continue
        frame = reader.frame(x.prompted)
        if packed := frame.whole_masks().get(x.id):
            score = frame.metadata.scores.get(x.id, 1.0) if record.detect else None
            found = found.with_object(ObjectInfo(x.id, x.name, x.class_name))
            found = found.changed({(x.prompted, x.id): Annotation(x.id, mask=packed, score=score)})
            gone = (
                max((last for _, last in gaps(x.absent, written)), default=0) + 1 + _RETIRED_AFTER
            )
            if score and gone in written and found.followed_by(given).is_tracked_into(gone, x.id):
                found = found.changed({(gone, x.id): Annotation(x.id, removes=True)})
    if found.objects or not given.ids:
        yield Layer((DETECTED if record.detect else FIRST_MASKS,), found)


def _written(record: Record) -> range:
    if record.status == "complete":
        return range(record.first_frame, record.first_frame + record.frames)
    return range(record.progress.low, record.progress.high)


def _project(folder: Path, record: Record | None, source: Source) -> ProjectFile:
    """The studio's prompts file counts, or else what the latest run was given."""
    own, notes = folder / PROMPTS, _read_notes(folder)
    path = own if notes and own.exists() else folder / _GIVEN
    given = read_prompt_set(path, source) if path.exists() else PromptSet()
    layers = [Layer((str(own.resolve()) if path == own else UNKNOWN,), given)]
    project, span = ProjectFile(), PromptSet()
    if record:
        if path != own:
            layers[:0] = _first_masks(record, given, ResultReader(folder, source))
        stop, first = _written(record).stop, min(given.first_frames.values(), default=0)
        is_cut = record.status == "complete" and stop not in (record.progress.length, source.count)
        origin = json.loads((folder / RUN).read_bytes()).get("progress", {}).get("origin", first)
        forward_only = origin < first and not record.detect
        span = PromptSet({}, {}, record.first_frame, stop - 1 if is_cut else None, forward_only)
        if record.detect:
            found = (x for x in record.objects if x.class_name in record.detect)
            known = tuple(Found(x.id, x.class_name or "", x.prompted, stop, stop) for x in found)
            next_id = max((x.id for x in record.objects), default=0) + 1
            project = replace(project, search=SearchState(stop, next_id, found=known))
    if notes:
        span = replace(span, start=notes.start, end=notes.end)
        project = replace(project, video_path=notes.video_path, video=notes.video)
    project = replace(project, layers=layers, span=span)
    if notes and path == own:
        checksum, prompts = zlib.crc32(own.read_bytes()), project.prompts
        project = replace(project, seen=checksum)
        if checksum == notes.prompts:
            undo, redo = (_changes(x, prompts) for x in (notes.undo, notes.redo))
            project = replace(project, undo=undo, redo=redo, written=[checksum])
    return project


def _options(folder: ResultFolder, record: Record) -> RunOptions:
    """A run's options, as its files show them."""
    names = folder.files.names()
    kinds = {name.partition("/")[0] for name in names}
    mattes = [folder.path / x for x in sorted(names) if x.startswith(f"{MATTES}/")]
    sampled = filter(Path.exists, mattes[:: max(1, len(mattes) // _SAMPLED_MATTES)])
    is_soft = any((np.asarray(open_image(x)) % 255).any() for x in sampled)
    outputs = OutputOptions(
        overlay=OVERLAY in kinds or record.status != "complete",
        mattes="soft" if is_soft else "hard" if mattes else None,
        cutouts=CUTOUTS in kinds,
        coco=COCO in kinds,
    )
    return RunOptions(outputs, SearchOptions(tuple(record.detect)) if record.detect else None)


def _valid_frames(folder: Path, record: Record, project: ProjectFile) -> range:
    """The frames whose mask files are those of the project's prompts."""
    written, prompts = _written(record), project.prompts
    if record.status != "complete" and "aot" not in record.model:
        _log.warning(
            "%s is unfinished, and its saved state is of no use to this engine, so it is tracked "
            "again from its first frame; each mask stays until it is replaced",
            folder,
        )
        return range(0)
    progress = json.loads((folder / RUN).read_bytes()).get("progress", {})
    if not project.written or "marks" not in progress:
        is_edited = (
            record.format == FORMAT and record.fingerprints.get("prompts") != prompts.checksum
        )
        return range(0) if is_edited and project.video else written
    # The studio may have been edited since it last tracked. All objects shared one start frame.
    then, origin = {int(n): x for n, x in progress["marks"].items()}, progress["origin"]
    now = {n: digest([x.checksum for x in own])[:16] for n, own in prompts.annotations.items()}
    changed = [x for x in {*then, *now} if then.get(x) != now.get(x)]
    if origin in changed or min(prompts.first_frames.values(), default=0) < origin:
        return range(0)
    low = max([written.start, *(x + 1 for x in changed if x < origin)])
    return range(low, min([written.stop, *(x for x in changed if x > origin)]))


def _import_masks(folder: Path, record: Record, plan: Plan, valid: range, source: Source) -> None:
    """Fill the mask store from the files. Outside the `valid` frames, masks are only for show."""
    reader, flags = ResultReader(folder, source), {x.id: x for x in record.objects}
    names = (source.index_of(x.stem) for x in (folder / MASKS).glob("*.png"))
    draft_of(folder / STORE).unlink(missing_ok=True)
    for path in (folder / STORE, draft_of(folder / STORE)):
        Path(f"{path}-wal").unlink(missing_ok=True)
    with atomic_write(folder / STORE, durable=True) as draft:
        with closing(MaskStore(draft)) as store:
            for index in sorted(x for x in names if x is not None and reader.has(x)):
                frame = reader.frame(index)
                shown, scores = frame.whole_masks(), frame.metadata.scores
                hashes = plan.hashes(index) if index in valid else dict.fromkeys(shown, _OUTDATED)
                rows = {}
                for x, hashed in hashes.items():
                    is_prompted = plan.prompts.annotation_of(index, x) is not None
                    mask = ObjectMask(shown.get(x, EMPTY), scores.get(x, math.nan), is_prompted)
                    own = (flags[x].uncertain, flags[x].jumps) if x in flags else ()
                    rows[x] = StoredMask(hashed, mask, *(holds(ranges, index) for ranges in own))
                store.put(index, rows)
                store.put_boxes(index, frame.metadata.boxes)
                store.deliver(index, hashes if index in valid else UNKNOWN_HASHES)
            store.keep()
        draft.touch()  # an empty store has deleted its file


def migrate(folder: ResultFolder, source: Source) -> None:
    """Give a result all of today's hidden files. `source` must be its clip."""
    path, record = folder.path, folder.record()
    is_old = record is not None and record.format < FORMAT
    project = None if is_old else read_project(path)
    is_whole = project is not None and (record is None or (path / STORE).exists())
    if not is_whole and (record or (path / _NOTES).exists()):
        project = project or _project(path, record, source)
        if record:
            prompts, valid = project.prompts, _valid_frames(path, record, project)
            _import_masks(path, record, Plan(prompts, "aot" in record.model, _SALT), valid, source)
            kept = ("video", "done_frames", *(() if is_old else ("engine", "memory")))
            fingerprints = {x: y for x, y in record.fingerprints.items() if x in kept}
            fingerprints["masks"] = _SALT
            if valid and valid == _written(record):
                fingerprints["prompts"] = prompts.checksum
            options = _options(folder, record) if is_old else record.options
            record = replace(record, format=FORMAT, fingerprints=fingerprints, options=options)
        write_project(path, project)
        if record:
            write_record(path, record)
    if (path / STORE).exists() or project:
        states = folder.snapshots.glob("*.npz")
        for old in (*(path / x for x in (_STATE, _GIVEN, _NOTES)), draft_of(path / _STATE)):
            old.unlink(missing_ok=True)
        for old in filter(lambda x: x.name.count("-") == 1, states):
            with suppress(OSError):
                old.unlink()
