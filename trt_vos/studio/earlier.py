"""What the studio takes over from a result folder, whether it or `infer` wrote that."""

import logging
from dataclasses import replace
from itertools import product
from pathlib import Path

from trt_vos.errors import InputError
from trt_vos.jobs.fingerprints import options_fingerprint
from trt_vos.jobs.request import Request
from trt_vos.jobs.schedule import Schedule
from trt_vos.results.folder import MARKS, ResultFolder
from trt_vos.results.record import RUN, Record
from trt_vos.runtime.masks.labels import MAX_OBJECTS
from trt_vos.runtime.media.sources.contract import Source
from trt_vos.runtime.media.sources.opening import is_on_disk
from trt_vos.runtime.media.writers.layout import OutputOptions
from trt_vos.runtime.prompts.prompt import Annotation
from trt_vos.runtime.propagation.ranges import gaps
from trt_vos.studio.document import ObjectInfo, PromptSet
from trt_vos.studio.journal import NOTES, PROMPTS, Notes, read_notes
from trt_vos.studio.stored import StoredMasks

_log = logging.getLogger(__name__)


def is_result(path: Path) -> bool:
    return any((path / name).is_file() for name in (RUN, NOTES))


def clip_of(folder: Path) -> Path:
    """The clip is where it was, or has moved together with its result."""
    notes, record = read_notes(folder), ResultFolder(folder).record()
    said = [notes and notes.video_path, record and record.video_path, record and record.video]
    named = [Path(x) for x in said if x]
    near = [place / x.name for x in named for place in (folder, folder.absolute().parent)]
    for path in (*named, *near):
        if is_on_disk(path):
            return path
    where = f"is not at {named[0]}" if named else "is not known"
    raise InputError(f"the clip of {folder} {where}; give the clip, with --out {folder}")


def with_options_of(record: Record | None, request: Request) -> Request:
    """run.json has only a checksum of a run's options, but they are few enough to try them all."""
    if record is None or record.detect:
        return replace(request, forward_only=record is not None)
    either = (False, True)
    for most, forward_only, overlay, mattes, cutouts, coco in product(
        range(1, MAX_OBJECTS), either, either, (None, "hard", "soft"), either, either
    ):
        products = OutputOptions(overlay, mattes, cutouts, coco)  # type: ignore[arg-type]
        tried = replace(request, products=products, forward_only=forward_only, max_objects=most)
        if options_fingerprint(tried) == record.fingerprints.get("options"):
            return tried
    return request


def read_document(path: Path, request: Request, source: Source) -> PromptSet:
    """From anything that `infer --prompts` takes."""
    schedule = Schedule(replace(request, prompts_file=path), source, is_draft=True)
    objects = {x: ObjectInfo.new(x) for x in {*schedule.mentioned_ids}}
    for entry in schedule.entries:
        if entry.id is not None:
            known = objects.get(entry.id, ObjectInfo.new(entry.id))
            colour, hidden = entry.colour or known.colour, entry.hidden or known.hidden
            name, class_name = schedule.names.get(entry.id), schedule.classes.get(entry.id)
            objects[entry.id] = ObjectInfo(entry.id, colour, name, class_name, hidden)
    return PromptSet(objects, schedule.marks, forward_only=request.forward_only)


def _with_first_masks(document: PromptSet, record: Record, stored: StoredMasks) -> PromptSet:
    """Objects whose prompts were not kept, or that were detected, start from their first mask."""
    frames = range(record.first_frame, record.first_frame + record.frames)
    missing = [x for x in record.objects if x.id not in document.first_frames]
    for found in missing:
        if not (region := (stored.regions(found.prompted) or {}).get(found.id)):
            continue
        subject = replace(ObjectInfo.new(found.id), name=found.name, class_name=found.class_name)
        document = document.with_subject(subject)
        document = document.with_mark(found.prompted, found.id, Annotation(found.id, mask=region))
        gone = max((last + 1 for _, last in gaps(found.absent, frames)), default=frames.stop)
        if record.detect and gone < frames.stop:
            document = document.with_mark(gone, found.id, Annotation(found.id, removes=True))
    if missing:
        _log.warning(
            "%s holds no prompts for some objects, so each starts from its first mask",
            stored.folder.path,
        )
    return document


def _span_of(record: Record | None) -> tuple[int, int | None]:
    if record is None or record.status != "complete":
        return record.first_frame if record else 0, None
    stop = record.first_frame + record.frames
    was_cut = record.progress is not None and record.progress.length != stop
    return record.first_frame, stop - 1 if was_cut else None


def document_in(
    stored: StoredMasks,
    record: Record | None,
    notes: Notes | None,
    request: Request,
    source: Source,
) -> PromptSet:
    """The folder's prompts file counts, or else what its latest run was given."""
    own, of_run = stored.folder.path / PROMPTS, stored.folder.path / MARKS
    document = PromptSet(forward_only=request.forward_only)
    if own.exists() or of_run.exists():
        document = read_document(own if own.exists() else of_run, request, source)
    if record and not own.exists():
        document = _with_first_masks(document, record, stored)
    start, end = (notes.start, notes.end) if notes else _span_of(record)
    end = None if end is None else max([end, *document.marks])
    return replace(document, start=min([start, *document.marks]), end=end)
