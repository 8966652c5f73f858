"""Opens a request's clip and result, and checks that they fit each other, before any work."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from trt_vos.errors import InputError
from trt_vos.jobs.request import Request
from trt_vos.jobs.request_prompts import RequestPrompts
from trt_vos.results.folder import ResultFolder
from trt_vos.results.locks import latest_record
from trt_vos.results.migrate import migrate
from trt_vos.results.open_result import OpenResult, engine_change
from trt_vos.results.record import Record, RunOptions
from trt_vos.results.saved_history import FIRST_MASKS, ProjectFile, SavedHistory, read_project
from trt_vos.runtime.detection.search import SearchOptions, SearchState, known_classes
from trt_vos.runtime.engine import Engine, check_frame_size, check_takes_clicks
from trt_vos.runtime.media.sources.contract import Source
from trt_vos.runtime.media.sources.frame_folder import FrameFolder
from trt_vos.runtime.media.sources.opening import open_source


@dataclass(frozen=True)
class OpenRequest:
    result: OpenResult
    prompts: RequestPrompts
    paths: list[Path]  # of every file that the run reads

    @property
    def is_unprompted(self) -> bool:
        """Whether trt-vos must choose the objects."""
        return not (self.result.history.prompts.first_frames or self.result.options.search)


def open_clip(engine: Engine, request: Request, *, goes_on: bool) -> Source:
    """The request's clip. If it `goes_on` from a run, its frames are read as they were then."""
    earlier = latest_record(request.out) if goes_on else None
    source = open_source(request.video, engine.gpu, earlier.reading if earlier else None)
    try:
        check_frame_size(engine, *source.size)
    except InputError:
        source.close()
        raise
    return source


def _is_same_clip(source: Source, earlier: Record) -> bool:
    """Whether the clip differs at most in frames that an unfinished run has yet to write."""
    if earlier.fingerprints.get("video") == source.fingerprint:
        return True
    done = range(earlier.progress.low, earlier.progress.high)
    is_mendable = earlier.status != "complete" and (earlier.height, earlier.width) == source.size
    return is_mendable and earlier.fingerprints.get("done_frames") == source.fingerprint_of(done)


def _conflict(request: Request, cause: str, remedy: str) -> InputError:
    action = f"cannot {'update' if request.update else 'resume'} {request.out}"
    return InputError(f"{action}: {cause}; {remedy}, or choose another --out")


def _options(engine: Engine, request: Request, stored: RunOptions) -> RunOptions:
    """The stored options, with those that the request gives."""
    search = stored.search
    if request.detect is not None:
        classes = known_classes(engine.manifest, request.detect)
        if search and search.classes != classes:
            begun = f"it was begun with --detect {','.join(search.classes)}"
            raise _conflict(request, begun, "leave --detect out")
        search = search or SearchOptions(classes, patience=request.patience)
        search = replace(
            search,
            every=request.detect_every or search.every,
            min_score=request.detect_score or search.min_score,
        )
    snapshots = stored.snapshots if request.snapshots is None else request.snapshots
    return RunOptions(stored.outputs.followed_by(request.outputs), search, snapshots)


def _earlier_run(
    engine: Engine, request: Request, source: Source, folder: ResultFolder
) -> Record | None:
    """The record of the run to go on from, once the folder is in today's form."""
    earlier = folder.record()
    if earlier and not _is_same_clip(source, earlier):
        raise _conflict(request, "the video changed since it was begun", "give that video")
    migrate(folder, source)
    if (earlier := folder.record()) and (change := engine_change(engine, earlier)):
        remedy = f"use the engine folder of {earlier.model} that it was begun with"
        raise _conflict(request, f"the {change} changed since it was begun", remedy)
    return earlier


@contextmanager
def open_request(
    engine: Engine, request: Request, source: Source, folder: ResultFolder
) -> Iterator[OpenRequest]:
    """The result in a claimed folder, with the request's prompts and options, not yet saved."""
    earlier = _earlier_run(engine, request, source, folder) if request.goes_on else None
    project = read_project(folder.path)
    if project is None or not (earlier or project.video == source.fingerprint):
        project = ProjectFile()
    stored = project if request.goes_on else ProjectFile()
    options = _options(
        engine, request, project.options(earlier.options) if earlier else RunOptions()
    )
    prompts = RequestPrompts(request, source, stored)
    if not earlier:
        project = replace(project, first_origins=prompts.origins, search=SearchState())
    history = SavedHistory(folder.path, request.out, request.video, source, project)
    before = stored.prompts
    if earlier and earlier.options.search and prompts.span.start != before.start:
        begun = f"its objects were found from frame {source.name_of(before.start)} on"
        raise _conflict(request, begun, "give that frame as --start")
    # Prompts that were made from the first masks cannot be compared with the real ones.
    is_guessed = any(x.origins == (FIRST_MASKS,) for x in stored.layers)
    if not (is_guessed and earlier and earlier.status == "complete" and not request.update):
        history.give(prompts.layers, prompts.span)
    now = history.prompts
    has_changed = (now.annotations, now.absent_frames) != (before.annotations, before.absent_frames)
    if earlier and has_changed and not (request.update or is_guessed):
        cause = "the prompts changed since it was begun"
        raise _conflict(request, cause, "pass --update to track what they affect")
    with closing(
        OpenResult(engine, source, request.video, folder, history, options, earlier)
    ) as result:
        plan = result.session.plan_of()
        is_searching = options.search is not None and history.search.searched < plan.frames.stop
        if options.search and is_searching:
            known_classes(engine.manifest, options.search.classes)
        prompts.check(plan, before, is_searching)
        if plan.prompts.has_clicks:
            check_takes_clicks(engine)
        clip = source.paths if isinstance(source, FrameFolder) else [Path(request.video)]
        yield OpenRequest(result, prompts, [*clip, *prompts.paths])
