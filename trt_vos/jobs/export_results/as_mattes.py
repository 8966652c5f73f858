"""The exports that are made from mattes: videos and EXR frames."""

from collections.abc import Callable, Generator
from contextlib import closing
from functools import partial

from trt_vos.errors import InputError
from trt_vos.jobs.export_results import destination
from trt_vos.jobs.export_results.as_blur import blurred_regions
from trt_vos.jobs.export_results.options import ExportedClip, ExportOptions
from trt_vos.runtime.media.writers import codecs, exr
from trt_vos.runtime.media.writers.background import background_of
from trt_vos.runtime.media.writers.codecs import Codec, Cutout, Setting
from trt_vos.runtime.media.writers.movie import write_movie
from trt_vos.storage import atomic_write

_MAX_LAYERS = 1000  # Nuke holds 1023 channels
# The endings of each kind of video's file. The first is the default.
VIDEOS = {
    "prores": (".mov",),
    "webm": (".webm",),
    "mp4": (".mp4",),
    "matte": (".mov", ".mp4"),
    "blur": (".mp4", ".mov"),
}


def _codec(options: ExportOptions, clip: ExportedClip) -> Callable[[Setting], Codec[Cutout]]:
    if options.format == "mp4":
        background = background_of(options.background, clip.source.size, clip.source.pixel_aspect)
        return partial(codecs.Composite, background)
    return {"prores": codecs.ProRes, "webm": codecs.WebM, "matte": codecs.Matte}[options.format]


def _cutouts(options: ExportOptions, clip: ExportedClip) -> Generator[Cutout, None, None]:
    for frame, picture in clip.frames_with_pictures():
        matte = options.edges.matte(picture.rgb, [frame.mask(x) for x in frame.ids(clip.objects)])
        yield Cutout(matte, picture.rgb, removes_spill=not options.edges.is_hard)


def write_video(options: ExportOptions, clip: ExportedClip) -> None:
    frames, source = clip.result.frames, clip.source
    container, is_whole = options.out.suffix[1:].lower(), clip.is_whole
    if options.format == "blur":
        blur, regions = partial(codecs.Blur, options.concealer), blurred_regions(options, clip)
        with atomic_write(options.out.resolve(), locked=True) as draft:
            write_movie(draft, container, blur, source, frames, regions, is_whole=is_whole)
        return
    kind = _codec(options, clip)
    with (
        atomic_write(options.out.resolve(), locked=True) as draft,
        closing(_cutouts(options, clip)) as cutouts,
    ):
        write_movie(draft, container, kind, source, frames, cutouts, is_whole=is_whole)


def write_exr_frames(options: ExportOptions, clip: ExportedClip) -> None:
    if len(clip.objects) > _MAX_LAYERS:
        raise InputError(f"EXR gets up to {_MAX_LAYERS} layers; choose some with --objects")
    names, aspect = exr.layer_names(clip.objects), float(clip.source.pixel_aspect)
    with destination.folder(options.out, options.overwrite) as files:
        for frame, picture in clip.frames_with_pictures():
            masks = {x: frame.mask(x) for x in frame.ids(clip.objects)}
            mattes = {x: options.edges.matte(picture.rgb, [mask]) for x, mask in masks.items()}
            union = options.edges.matte(picture.rgb, [*masks.values()])
            layers = {name: mattes.get(x) for x, name in names.items()}
            files.write(f"{frame.name}.exr", exr.as_exr(union, layers, aspect))
