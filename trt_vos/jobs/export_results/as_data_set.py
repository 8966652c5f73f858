"""The exports that are data sets: the images and labels of one clip, or of several merged."""

import json
import logging
from collections.abc import Iterator, Sequence
from contextlib import closing
from pathlib import PurePosixPath

from PIL import Image

from trt_vos.errors import InputError
from trt_vos.jobs.export_results import destination
from trt_vos.jobs.export_results.options import ExportedClip, ExportOptions
from trt_vos.ownership import OwnedFiles
from trt_vos.runtime.masks.labels import ids_in
from trt_vos.runtime.media.images import as_png
from trt_vos.runtime.media.writers.data_sets import DATA_SETS
from trt_vos.runtime.media.writers.samples import CREDIT, Contents, Sample, as_jpeg

_log = logging.getLogger(__name__)
_INDEX = "clips.json"


def _samples(
    clip: ExportedClip, title: str, prefix: str, first: int, image_path: str, files: OwnedFiles
) -> Iterator[Sample]:
    """A clip's samples, numbered from `first`. It writes each one's image."""
    frames = clip.result.frames
    with (
        clip.result.locked(),
        closing(clip.source.frames(frames.start, frames.stop - 1)) as pictures,
    ):
        for number, frame in enumerate(clip.frames(), first):
            if (picture := next(pictures, None)) is None:
                raise InputError(f"the source of {title} ends before frame {frame.index}")
            name, rgb = prefix + frame.name, picture.rgb
            path = image_path.format(name=name, clip=title, number=number, frame=frame.index)
            files.write(
                path, as_png(Image.fromarray(rgb)) if path.endswith(".png") else as_jpeg(rgb)
            )
            objects = {x: clip.objects[x] for x in ids_in(frame.labels) if x in clip.objects}
            image, scores = PurePosixPath(path).name, frame.metadata.scores
            yield Sample(number, title, frame.index, image, frame.labels, objects, scores)


def write_data_set(
    options: ExportOptions, clips: Sequence[ExportedClip], classes: Sequence[str]
) -> None:
    kind, is_merged = DATA_SETS[options.format], len(clips) > 1
    contents = Contents(classes, max((x for clip in clips for x in clip.objects), default=0))
    index, first = [], 0
    with (
        destination.folder(options.out, options.overwrite) as files,
        kind.writer(files, contents) as write,
    ):
        for clip in clips:
            folder, frames = clip.result.folder, clip.result.frames
            if clip.reader.metadata.read(frames.start) is None:
                _log.warning("%s has no scores, as it is old or lacks its hidden folder", folder)
            name = folder.name if is_merged else folder.resolve().name
            title = name if is_merged else name.removesuffix("-vos") or "clip"
            for sample in _samples(clip, title, f"{title}-" * is_merged, first, kind.image, files):
                write(sample)
            about = {"clip": title, "first_image": first, "first_frame": frames.start}
            index.append(about | {"frames": len(frames), "track_offset": clip.track_offset})
            first += len(frames)
        files.write(_INDEX, json.dumps({"credit": CREDIT, "clips": index}, indent=1).encode())
