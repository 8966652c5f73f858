"""The exports that are made from mattes: videos and EXR frames."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from trt_vos.errors import InputError
from trt_vos.jobs.export_results import destination
from trt_vos.jobs.export_results.options import ExportedClip, ExportOptions
from trt_vos.results.reader import StoredFrame
from trt_vos.runtime.media.writers import codecs, exr
from trt_vos.runtime.media.writers.movie import write_movie
from trt_vos.storage import atomic_write

_MAX_LAYERS = 1000  # Nuke holds 1023 channels


class VideoKind(NamedTuple):
    codec: Callable[[codecs.Setting], codecs.Codec]
    endings: tuple[str, ...]  # of its file; the first is the default


VIDEOS = {
    "prores": VideoKind(codecs.ProRes, (".mov",)),
    "webm": VideoKind(codecs.WebM, (".webm",)),
    "matte": VideoKind(codecs.Matte, (".mov", ".mp4")),
    "blur": VideoKind(codecs.Blur, (".mp4", ".mov")),
}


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
    if source.file and source.file.resolve() == options.out.resolve():
        raise InputError(f"{options.out} is the source; choose another --out")
    reaches_end = clip.result.reaches_end or frames.stop == source.count
    with atomic_write(options.out.resolve(), locked=True) as draft:
        write_movie(
            draft,
            options.out.suffix[1:].lower(),
            VIDEOS[options.format].codec,
            source,
            frames,
            (_union(options, clip, frame) for frame in clip.frames()),
            is_whole=reaches_end and not frames.start,
            blur=options.blur,
        )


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
