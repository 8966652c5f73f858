"""One frame with its masks and a grid of coordinates, as a picture."""

import logging
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path

from trt_vos.errors import InputError, naming_frame
from trt_vos.jobs.opening import open_clip, open_request
from trt_vos.jobs.request import Request
from trt_vos.progress import progress_bar
from trt_vos.results.folder import ResultFolder
from trt_vos.results.locks import claim
from trt_vos.results.open_result import engine_change
from trt_vos.runtime.engine import Engine
from trt_vos.runtime.media.images import as_png
from trt_vos.runtime.media.sources.positions import position
from trt_vos.runtime.media.writers.coordinates import with_grid
from trt_vos.runtime.media.writers.layout import PREVIEW
from trt_vos.runtime.media.writers.painting import Painter
from trt_vos.runtime.propagation.plan import FORWARD
from trt_vos.runtime.result import FrameResult
from trt_vos.storage import scratch_folder

_log = logging.getLogger(__name__)


def write_preview(engine: Engine, request: Request, frame: str | None) -> tuple[Path, FrameResult]:
    """Draw `frame`, or else the marked frame, as `--update` would track it. No state is saved."""
    with ExitStack() as stack:
        own = stack.enter_context
        source = own(closing(open_clip(engine, request, goes_on=not request.overwrite)))
        folder = out = own(claim(request.out))
        earlier = None if request.overwrite else out.record()
        is_same = earlier and earlier.fingerprints.get("video") == source.fingerprint
        goes_on = bool(earlier and is_same and not engine_change(engine, earlier))
        if not goes_on:
            folder = ResultFolder(own(scratch_folder()))
        opened = own(
            open_request(engine, replace(request, update=goes_on, resume=False), source, folder)
        )
        session, frame = opened.result.session, frame or request.frame
        plan, given = session.plan_of(), opened.prompts.given.first_frames.values()
        marked = min(given, default=plan.first_start or opened.prompts.chosen)
        index = position(source, frame, "--preview") if frame else marked
        if not plan.prompts.covers(index):
            raise InputError(f"--preview {frame} is not between --start and --end")
        out.check_spares(x for x in opened.paths if x.name == PREVIEW)
        out.files.check_free(PREVIEW)
        with progress_bar(None, "frame", shown=index != marked) as bar:
            session.propagator.on_frame = lambda *_: bar.update()
            if source.is_live:
                for _ in session.walk(range(plan.frames.start, index)):
                    pass
            read = session.propagator.frames.get
            shown = read(index, FORWARD, plan.frames) if source.is_live else source.frame_at(index)
            masks = session.preview(shown)
        with naming_frame(shown.name):
            masks.check_distinct()
        for warning in masks.warnings:
            _log.warning("frame %s: %s", shown.name, warning)
        picture = Painter(masks.classes.get).picture(shown.rgb, masks.labels, shown.name)
        out.files.write(PREVIEW, as_png(with_grid(picture)))
    return request.out / PREVIEW, FrameResult(shown, masks)
