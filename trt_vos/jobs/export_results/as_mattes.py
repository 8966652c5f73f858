"""The exports that are made from mattes: videos and EXR frames."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from trt_vos.errors import InputError
from trt_vos.jobs.export_results import destination
from trt_vos.jobs.export_results.as_blur import blurred_regions
from trt_vos.jobs.export_results.options import ExportedClip, ExportOptions
from trt_vos.results.reader import StoredFrame
from trt_vos.runtime.media.writers import codecs, exr
from trt_vos.runtime.media.writers.movie import write_movie
from trt_vos.storage import atomic_write

_MAX_LAYERS = 1000  # Nuke holds 1023 channels


# The endings of each kind of video's file. The first is the default.
VIDEOS = {
    "prores": (".mov",),
    "webm": (".webm",),
    "matte": (".mov", ".mp4"),
    "blur": (".mp4", ".mov"),
}
_CODECS = {"prores": codecs.ProRes, "webm": codecs.WebM, "matte": codecs.Matte}


def _mattes(
    options: ExportOptions, clip: ExportedClip, frame: StoredFrame
) -> Iterator[tuple[int, np.ndarray]]:
    for x in frame.ids(clip.objects):
        yield x, clip.reader.matte(frame, x, soft=options.soft)


def _union(options: ExportOptions, clip: ExportedClip, frame: StoredFrame) -> np.ndarray:
    total = np.zeros(frame.labels.shape, np.uint16)
    for _, matte in _mattes(options, clip, frame):
        total += matte  # so that two soft edges which meet leave no seam
    return options.edges.applied(np.minimum(total, 255).astype(np.uint8))


def write_video(options: ExportOptions, clip: ExportedClip) -> None:
    frames, source = clip.result.frames, clip.source
    container, is_whole = options.out.suffix[1:].lower(), clip.is_whole
    with atomic_write(options.out.resolve(), locked=True) as draft:
        if options.format == "blur":
            blur, regions = partial(codecs.Blur, options.concealer), blurred_regions(options, clip)
            write_movie(draft, container, blur, source, frames, regions, is_whole=is_whole)
        else:
            kind, mattes = (
                _CODECS[options.format],
                (_union(options, clip, x) for x in clip.frames()),
            )
            write_movie(draft, container, kind, source, frames, mattes, is_whole=is_whole)


def write_exr_frames(options: ExportOptions, clip: ExportedClip) -> None:
    if len(clip.objects) > _MAX_LAYERS:
        raise InputError(f"EXR gets up to {_MAX_LAYERS} layers; choose some with --objects")
    names, aspect = exr.layer_names(clip.objects), float(clip.source.pixel_aspect)
    with destination.folder(options.out, options.overwrite) as files:
        for frame in clip.frames():
            mattes = {x: options.edges.applied(matte) for x, matte in _mattes(options, clip, frame)}
            layers = {name: mattes.get(x) for x, name in names.items()}
            with files.writing(f"{frame.name}.exr") as draft:
                exr.write_exr(draft, _union(options, clip, frame), layers, aspect)
