"""The exports that are made from mattes: videos and EXR frames."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from trt_vos.errors import InputError
from trt_vos.jobs.delivery import destination
from trt_vos.jobs.delivery.finished import StoredFrame
from trt_vos.jobs.delivery.order import Clip, Order
from trt_vos.runtime.media.deliverables import codecs, exr
from trt_vos.runtime.media.deliverables.movie import write_movie

_MOST_LAYERS = 1000  # Nuke holds 1023 channels


class VideoKind(NamedTuple):
    codec: Callable[[codecs.Setting], codecs.Codec]
    endings: tuple[str, ...]  # of its file; the first is the default


VIDEOS = {
    "prores": VideoKind(codecs.ProRes, (".mov",)),
    "webm": VideoKind(codecs.WebM, (".webm",)),
    "matte": VideoKind(codecs.Matte, (".mov", ".mp4")),
    "blur": VideoKind(codecs.Blur, (".mp4", ".mov")),
}


def _mattes(order: Order, clip: Clip, frame: StoredFrame) -> Iterator[tuple[int, np.ndarray]]:
    for x in frame.ids(clip.objects):
        yield x, clip.result.matte(frame, x, soft=order.soft)


def _union(order: Order, clip: Clip, frame: StoredFrame) -> np.ndarray:
    total = np.zeros(frame.labels.shape, np.uint16)
    for _, matte in _mattes(order, clip, frame):
        total += matte  # so that two soft edges which meet leave no seam
    return order.edges.applied(np.minimum(total, 255).astype(np.uint8))


def write_video(order: Order, clip: Clip) -> None:
    frames, source = clip.result.frames, clip.source
    if source.file and source.file.resolve() == order.out.resolve():
        raise InputError(f"{order.out} is the source; choose another --out")
    reaches_end = clip.result.reaches_end or frames.stop == source.count
    with destination.video(order.out) as draft:
        write_movie(
            draft,
            order.out.suffix[1:].lower(),
            VIDEOS[order.format].codec,
            source,
            frames,
            (_union(order, clip, frame) for frame in clip.frames()),
            is_whole=reaches_end and not frames.start,
            blur=order.blur,
        )


def write_exr_frames(order: Order, clip: Clip) -> None:
    if len(clip.objects) > _MOST_LAYERS:
        raise InputError(f"EXR gets up to {_MOST_LAYERS} layers; choose some with --objects")
    names, aspect = exr.layer_names(clip.objects), float(clip.source.pixel_aspect)
    with destination.folder(order.out, order.overwrite) as files:
        for frame in clip.frames():
            mattes = {x: order.edges.applied(matte) for x, matte in _mattes(order, clip, frame)}
            layers = {name: mattes.get(x) for x, name in names.items()}
            with files.writing(f"{frame.name}.exr") as draft:
                exr.write_exr(draft, _union(order, clip, frame), layers, aspect)
