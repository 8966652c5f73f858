"""Opens a clip and locks its result folder, with whatever work that holds."""

import logging
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path

from trt_vos.errors import InputError
from trt_vos.jobs.fingerprints import Fingerprints
from trt_vos.jobs.request import Request
from trt_vos.results.folder import claim, latest_record
from trt_vos.runtime.engine import Engine, check_frame_size
from trt_vos.runtime.media.sources.contract import Source
from trt_vos.runtime.media.sources.opening import is_on_disk, open_source
from trt_vos.studio.earlier import document_in, read_document, with_options_of
from trt_vos.studio.journal import Journal, read_notes
from trt_vos.studio.stored import StoredMasks

_log = logging.getLogger(__name__)


@contextmanager
def opened(
    engine: Engine, clip: Path, out: Path, prompts: Path | None
) -> Iterator[tuple[Source, Request, StoredMasks, Journal]]:
    """`prompts` replace those of the folder, as an edit that can be undone."""
    if not is_on_disk(clip):
        raise InputError(
            f"{clip} is not a file or a folder; for a live stream, use `trt-vos serve`"
        )
    earlier = latest_record(out)
    with closing(open_source(clip, reading=earlier.reading if earlier else None)) as source:
        check_frame_size(engine, *source.size)
        request = Request(str(clip), out)
        given = read_document(prompts, request, source) if prompts else None
        with claim(out) as folder:
            if folder.has_replacement():
                raise InputError(f"{out} holds an unfinished --overwrite; --resume it first")
            record, notes = folder.record(), read_notes(out)
            made_of = record.fingerprints.get("video") if record else notes and notes.video
            if made_of and made_of != source.fingerprint:
                raise InputError(f"{out} is the result of another clip; choose another --out")
            request, stored = with_options_of(record, request), StoredMasks(folder, source)
            fingerprints = Fingerprints(engine, request, source, record)
            change = record and fingerprints.change_since(record)
            if record and fingerprints.must_track_again(record):
                change = change or "engine"
            if change:
                _log.warning(
                    "the %s changed since %s was tracked, so its masks are out of date", change, out
                )
            else:
                stored.record = record
            document = document_in(stored, record, notes, request, source)
            journal = Journal(out, clip.absolute(), source, document, notes)
            if given:
                journal.record(replace(given, forward_only=document.forward_only))
            yield source, request, stored, journal
