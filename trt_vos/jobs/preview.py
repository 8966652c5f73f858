"""One frame with its masks and a grid of coordinates, as a picture."""

import logging
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np

from trt_vos.errors import InputError
from trt_vos.jobs.inputs import Inputs
from trt_vos.jobs.request import Request
from trt_vos.progress import progress_bar
from trt_vos.results.folder import claim
from trt_vos.runtime.engine import Engine
from trt_vos.runtime.inference.core import Core
from trt_vos.runtime.masks.frame_masks import Masks
from trt_vos.runtime.media.images import as_png
from trt_vos.runtime.media.sources.positions import position
from trt_vos.runtime.media.writers.coordinates import with_grid
from trt_vos.runtime.media.writers.layout import PREVIEW
from trt_vos.runtime.media.writers.painting import Painter
from trt_vos.runtime.propagation.propagator import Walker
from trt_vos.runtime.result import FrameResult

_log = logging.getLogger(__name__)


def write_preview(engine: Engine, request: Request, frame: str | None) -> tuple[Path, FrameResult]:
    """Of `frame`, or else of the marked frame. A result in the folder lends its snapshots."""
    inputs = Inputs(engine, replace(request, update=not request.overwrite))
    source, schedule = inputs.source, inputs.schedule
    with closing(source):
        frame = frame or request.frame
        index = position(source, frame, "--preview") if frame else schedule.anchor
        if not schedule.covers(index):
            raise InputError(f"--preview {frame} is not between --start and --end")
        with claim(request.out) as folder:
            folder.check_spares(x for x in inputs.paths() if x.name == PREVIEW)
            folder.files.check_free(PREVIEW)
            if schedule.is_unprompted:
                shown, masks = source.frame_at(index), Masks([np.zeros(source.size, np.uint8)])
            else:
                route = schedule.route()
                snapshots = None if source.is_live else inputs.snapshots_in(folder)
                with closing(Core(engine, source.size)) as core:
                    walker = Walker(core, source, snapshots, search=inputs.search, is_soft=False)
                    with progress_bar(None, "frame", shown=index != route.origin) as bar:
                        for _ in walker.approach(route, index):
                            bar.update()
                    shown = source.frame_at(index)
                    masks = walker.preview(route, shown)
            for warning in masks.warnings:
                _log.warning("frame %s: %s", shown.name, warning)
            picture = Painter().picture(shown.rgb, masks.labels, shown.name)
            folder.files.write(PREVIEW, as_png(with_grid(picture)))
    return request.out / PREVIEW, FrameResult(shown, masks)
