"""The exports that are data sets: the images and labels of one clip, or of several merged."""

import json
import logging
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import PurePosixPath

from PIL import Image

from trt_vos.jobs.export_results import destination
from trt_vos.jobs.export_results.options import ExportedClip, ExportOptions
from trt_vos.jobs.export_results.split import training_counts
from trt_vos.ownership import OwnedFiles
from trt_vos.runtime.masks.labels import ids_in
from trt_vos.runtime.media.images import as_png
from trt_vos.runtime.media.writers.data_sets import DATA_SETS
from trt_vos.runtime.media.writers.samples import CREDIT, TRAIN, VAL, Contents, Sample, as_jpeg

_log = logging.getLogger(__name__)
_INDEX = "clips.json"


def _subsets(options: ExportOptions, clips: Sequence[ExportedClip]) -> list[list[str]]:
    """The subset of each clip's each frame. In a set that is not split, it has no name."""
    lengths = [len(clip.chosen) for clip in clips]
    default = DATA_SETS[options.format].val
    share = default if options.val is None else options.val
    if share is None or not (share or default):
        return [[""] * length for length in lengths]
    classes = [{x.class_name for x in clip.objects.values()} for clip in clips]
    counts = training_counts(lengths, classes, share)
    if counts != lengths:
        _log.info(
            "%d images are for training, and %d for validation",
            sum(counts),
            sum(lengths) - sum(counts),
        )
    elif share:
        _log.warning("the set has one image, so none is kept back for validation")
    return [[TRAIN] * x + [VAL] * (length - x) for x, length in zip(counts, lengths, strict=True)]


def _samples(
    clip: ExportedClip,
    title: str,
    prefix: str,
    first: int,
    subsets: Sequence[str],
    image_path: str,
    files: OwnedFiles,
) -> Iterator[Sample]:
    """A clip's samples, numbered from `first`. It writes each one's image."""
    with clip.result.locked():
        for number, (frame, picture) in enumerate(clip.frames_with_pictures(), first):
            name, rgb, subset = prefix + frame.name, picture.rgb, subsets[number - first]
            parts = {"name": name, "clip": title, "number": number, "frame": frame.index}
            path = PurePosixPath(image_path.format(subset=subset, **parts))
            content = as_png(Image.fromarray(rgb)) if path.suffix == ".png" else as_jpeg(rgb)
            files.write(str(path), content)
            objects = {x: clip.objects[x] for x in ids_in(frame.labels) if x in clip.objects}
            scores = frame.metadata.scores
            yield Sample(
                number, title, frame.index, path.name, frame.labels, objects, scores, subset
            )


def _index_entry(clip: ExportedClip, title: str, first: int) -> dict[str, object]:
    entry: dict[str, object] = {"clip": title, "first_image": first, "first_frame": clip.chosen[0]}
    entry |= {"frames": len(clip.chosen), "track_offset": clip.track_offset}
    is_thinned = len(clip.chosen) < len(clip.result.frames)
    return entry | ({"frame_indices": clip.chosen} if is_thinned else {})


def write_data_set(
    options: ExportOptions, clips: Sequence[ExportedClip], classes: Sequence[str]
) -> None:
    kind, is_merged = DATA_SETS[options.format], len(clips) > 1
    clips = [clip for clip in clips if clip.chosen]
    subsets = _subsets(options, clips)
    largest_id = max((x for clip in clips for x in clip.objects), default=0)
    contents = Contents(classes, largest_id, sorted({x for own in subsets for x in own}))
    index, first, shown = [], 0, defaultdict[str, set[str]](set)
    with (
        destination.folder(options.out, options.overwrite) as files,
        kind.writer(files, contents) as write,
    ):
        for clip, own in zip(clips, subsets, strict=True):
            folder = clip.result.folder
            if clip.reader.metadata.read(clip.chosen[0]) is None:
                _log.warning("%s has no scores, as it is old or lacks its hidden folder", folder)
            name = folder.name if is_merged else folder.resolve().name
            title = name if is_merged else name.removesuffix("-vos") or "clip"
            prefix = f"{title}-" * is_merged
            for sample in _samples(clip, title, prefix, first, own, kind.image, files):
                write(sample)
                shown[sample.subset].update(x.class_name for x in sample.objects.values())
            index.append(_index_entry(clip, title, first))
            first += len(clip.chosen)
        files.write(_INDEX, json.dumps({"credit": CREDIT, "clips": index}, indent=1).encode())
    if untrained := sorted(shown[VAL] - shown[TRAIN]):
        _log.warning("no training image shows %s; add clips, or lower --val", ", ".join(untrained))
