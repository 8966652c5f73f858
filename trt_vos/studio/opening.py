"""Opens a clip and locks its result folder, with whatever work that holds."""

import logging
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path

from trt_vos.errors import InputError
from trt_vos.results.folder import ResultFolder
from trt_vos.results.locks import claim, latest_record
from trt_vos.results.migrate import migrate, project_in
from trt_vos.results.open_result import OpenResult, engine_change
from trt_vos.results.record import RUN, RunOptions
from trt_vos.results.saved_history import ProjectFile, SavedHistory, read_project, span_of
from trt_vos.runtime.engine import Engine, check_frame_size
from trt_vos.runtime.media.sources.opening import is_on_disk, open_source
from trt_vos.runtime.prompts.gathering import read_prompt_set
from trt_vos.runtime.prompts.prompt_set import Layer, PromptSet

_log = logging.getLogger(__name__)


def is_result(path: Path) -> bool:
    return (path / RUN).is_file() or project_in(path) is not None


def clip_of(folder: Path) -> Path:
    """A result's clip, which is where it was or has moved together with the result."""
    project, record = project_in(folder), ResultFolder(folder).record()
    said = [project and project.video_path, record and record.video_path, record and record.video]
    named = [Path(x) for x in said if x]
    near = [place / x.name for x in named for place in (folder, folder.absolute().parent)]
    for path in (*named, *near):
        if is_on_disk(path):
            return path
    where = f"is not at {named[0]}" if named else "is not known"
    raise InputError(f"the clip of {folder} {where}; give the clip, with --out {folder}")


def _in_range_of(prompts: PromptSet, span: PromptSet) -> PromptSet:
    """The prompts with another set's range, widened to hold them."""
    frames = prompts.annotations
    end = None if span.end is None else max([span.end, *frames])
    return replace(
        prompts, start=min([span.start, *frames]), end=end, forward_only=span.forward_only
    )


@contextmanager
def opened(engine: Engine, clip: Path, out: Path, prompts: Path | None) -> Iterator[OpenResult]:
    """The clip's result, locked. `prompts` replace its own, as an edit that can be undone."""
    if not is_on_disk(clip):
        raise InputError(
            f"{clip} is not a file or a folder; for a live stream, use `trt-vos serve`"
        )
    earlier = latest_record(out)
    with closing(open_source(clip, engine.gpu, earlier.reading if earlier else None)) as source:
        check_frame_size(engine, *source.size)
        given = read_prompt_set(prompts, source, clip.stem) if prompts else None
        with claim(out) as folder:
            if folder.has_replacement():
                raise InputError(f"{out} holds an unfinished --overwrite; --resume it first")
            record, project = folder.record(), project_in(out)
            made_of = record.fingerprints.get("video") if record else project and project.video
            if made_of and made_of != source.fingerprint:
                raise InputError(f"{out} is the result of another clip; choose another --out")
            migrate(folder, source)
            record, project = folder.record(), read_project(out) or ProjectFile()
            options = project.options(record.options if record else RunOptions())
            if record and (change := engine_change(engine, record)):
                message = "the %s changed since %s was tracked, so its masks are out of date"
                _log.warning(message, change, out)
                record = None
            history = SavedHistory(out, out, str(clip), source, project)
            if history.has_outside_edit:
                path = history.prompts_path
                edited = _in_range_of(read_prompt_set(path, source, clip.stem), history.prompts)
                history.give([Layer((str(path.resolve()),), edited)], span_of(edited))
            elif project.written:
                history.save()  # a kill may have left prompts.json behind the project
            if given:
                history.record(history.prompts, _in_range_of(given, history.prompts))
            result = OpenResult(engine, source, str(clip), folder, history, options, record)
            with closing(result):
                result.keep()
                yield result
