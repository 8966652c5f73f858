"""`trt-vos export`: from finished results to a video, EXR frames or a data set."""

import json
import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from fractions import Fraction
from itertools import count
from pathlib import Path, PurePosixPath

import numpy as np
from PIL import Image

from trt_vos.errors import InputError
from trt_vos.jobs import destination
from trt_vos.jobs.finished import Finished, StoredFrame, class_of, result_folders
from trt_vos.ownership import OwnedFiles
from trt_vos.runtime.labels import ids_in
from trt_vos.runtime.media.deliverables import codecs, exr
from trt_vos.runtime.media.deliverables.data_sets import DATA_SETS
from trt_vos.runtime.media.deliverables.edges import Edges
from trt_vos.runtime.media.deliverables.movie import write_movie
from trt_vos.runtime.media.images import as_png
from trt_vos.runtime.media.sinks.samples import CREDIT, Contents, Identity, Sample, as_jpeg
from trt_vos.runtime.media.sources.contract import Source

_log = logging.getLogger(__name__)
# Each kind of video, and the endings that its file may have. The first is the default.
VIDEOS: dict[str, tuple[Callable[[codecs.Setting], codecs.Codec], tuple[str, ...]]] = {
    "prores": (codecs.ProRes, (".mov",)),
    "webm": (codecs.WebM, (".webm",)),
    "matte": (codecs.Matte, (".mov", ".mp4")),
    "blur": (codecs.Blur, (".mp4", ".mov")),
}
FORMATS = (*VIDEOS, "exr", *DATA_SETS)
_MOST_LAYERS = 1000  # Nuke holds 1023 channels
_INDEX = "clips.json"


@dataclass(frozen=True)
class Order:
    result: Path
    format: str
    out: Path
    objects: Sequence[str] = ()  # ids, names or classes; none means all
    classes: Sequence[str] = ()  # the first categories, in this order
    video: Path | None = None
    accepts_changes: bool = False
    edges: Edges = field(default_factory=Edges)
    soft: bool = False
    blur: float | None = None
    rate: Fraction | None = None  # for a folder of frames
    overwrite: bool = False


@dataclass
class _Clip:
    result: Finished
    source: Source
    objects: dict[int, Identity] = field(default_factory=dict)
    track_offset: int = 0


def _is_meant(words: Sequence[str], *names: object) -> bool:
    return bool({str(x).casefold() for x in names if x} & {x.casefold() for x in words})


class Delivery:
    """Making one checks the order; nothing is written before `execute`."""

    def __init__(self, order: Order) -> None:
        self._order = order
        results = [Finished(folder) for folder in result_folders(order.result)]
        if len(results) > 1 and order.format not in DATA_SETS:
            raise InputError(
                f"{order.result} holds {len(results)} clips, and only data sets can merge them; "
                f"export one at a time, such as {results[0].folder}"
            )
        self._check_objects(results)
        self._check_out()
        self._clips = [_Clip(x, x.open_source(order.video, order.accepts_changes)) for x in results]
        for clip in self._clips:
            clip.result.check_whole(clip.source)
            if order.rate and clip.source.file:
                raise InputError("--fps is for a folder of frames; a video keeps its own timing")
            clip.source.rate = order.rate or clip.source.rate
        self.classes = list(dict.fromkeys(order.classes))
        self._identify()
        self.frames = sum(len(x.frames) for x in results)
        self.objects = sum(len(x.objects) for x in self._clips)

    def _check_objects(self, results: list[Finished]) -> None:
        found = [x for result in results for x in result.record.objects]
        for word in self._order.objects:
            if not any(_is_meant([word], x.id, x.name, x.class_name) for x in found):
                words = (y for x in found for y in (x.name, x.class_name) if y)
                known = [*dict.fromkeys(words), *sorted({x.id for x in found})[:20]]
                raise InputError(
                    f"{self._order.result} has no object {word!r}; "
                    f"it has {', '.join(map(str, known)) or 'none'}"
                )

    def _check_out(self) -> None:
        order = self._order
        if order.format not in VIDEOS:
            destination.check_folder(order.out, order.overwrite)
            return
        if order.out.suffix.lower() not in (endings := VIDEOS[order.format][1]):
            raise InputError(f"for {order.format}, --out must end in {' or '.join(endings)}")
        destination.check_video(order.out, order.overwrite)

    def _identify(self) -> None:
        """Ids stay as they are in the first clip, and each later clip's follow the last."""
        offset, wanted = 0, self._order.objects
        for clip in self._clips:
            clip.track_offset, found = offset, clip.result.record.objects
            for x in found:
                if not wanted or _is_meant(wanted, x.id, x.name, x.class_name):
                    self.classes += [class_of(x)] * (class_of(x) not in self.classes)
                    category = self.classes.index(class_of(x)) + 1
                    clip.objects[x.id] = Identity(offset + x.id, category, class_of(x), x.name)
            offset += max((x.id for x in found), default=0)

    def _stored(self, clip: _Clip) -> Iterator[StoredFrame]:
        for frame in clip.result.stored_frames(clip.source):
            yield frame
            self._on_frame()

    def _mattes(self, clip: _Clip, frame: StoredFrame) -> Iterator[tuple[int, np.ndarray]]:
        for x in frame.ids(clip.objects):
            yield x, clip.result.matte(frame, x, soft=self._order.soft)

    def _union(self, clip: _Clip, frame: StoredFrame) -> np.ndarray:
        total = np.zeros(frame.labels.shape, np.uint16)
        for _, matte in self._mattes(clip, frame):
            total += matte  # two soft edges that meet leave no seam
        return self._order.edges.applied(np.minimum(total, 255).astype(np.uint8))

    def _write_video(self, clip: _Clip) -> None:
        order, result = self._order, clip.result
        if clip.source.file and clip.source.file.resolve() == order.out.resolve():
            raise InputError(f"{order.out} is the source; choose another --out")
        reaches_end = result.reaches_end or result.frames.stop == clip.source.count
        with destination.video(order.out) as draft:
            write_movie(
                draft,
                order.out.suffix[1:].lower(),
                VIDEOS[order.format][0],
                clip.source,
                result.frames,
                (self._union(clip, frame) for frame in self._stored(clip)),
                is_whole=reaches_end and not result.frames.start,
                blur=order.blur,
            )

    def _write_exr(self, clip: _Clip, files: OwnedFiles) -> None:
        if len(clip.objects) > _MOST_LAYERS:
            raise InputError(f"EXR gets up to {_MOST_LAYERS} layers; choose some with --objects")
        names = exr.layer_names(clip.objects)
        for frame in self._stored(clip):
            mattes = {x: self._order.edges.applied(y) for x, y in self._mattes(clip, frame)}
            layers = {name: mattes.get(x) for x, name in names.items()}
            with files.writing(f"{frame.name}.exr") as draft:
                aspect = float(clip.source.pixel_aspect)
                exr.write_exr(draft, self._union(clip, frame), layers, aspect)

    def _samples(self, clip: _Clip, files: OwnedFiles, numbers: Iterator[int]) -> Iterator[Sample]:
        """Writes each one's image."""
        frames, title = clip.result.frames, clip.result.folder.resolve().name
        if len(self._clips) == 1:
            title = title.removesuffix("-vos") or title
        with closing(clip.source.frames(frames.start, frames.stop - 1)) as pictures:
            for frame in self._stored(clip):
                if (picture := next(pictures, None)) is None:
                    raise InputError(f"the source of {title} ends before frame {frame.index}")
                number = next(numbers)
                name = frame.name if len(self._clips) == 1 else f"{title}-{frame.name}"
                pattern = DATA_SETS[self._order.format].image
                path = pattern.format(name=name, clip=title, number=number, frame=frame.index)
                is_png = path.endswith(".png")
                files.write(
                    path, as_png(Image.fromarray(picture.rgb)) if is_png else as_jpeg(picture.rgb)
                )
                objects = {x: clip.objects[x] for x in ids_in(frame.labels) if x in clip.objects}
                image, scores = PurePosixPath(path).name, frame.details.scores
                yield Sample(number, title, frame.index, image, frame.labels, objects, scores)

    def _write_data_set(self, files: OwnedFiles) -> None:
        largest_id = max((x for clip in self._clips for x in clip.objects), default=0)
        index, first, numbers = [], 0, count()
        with DATA_SETS[self._order.format].writer(
            files, Contents(self.classes, largest_id)
        ) as write:
            for clip in self._clips:
                folder, frames = clip.result.folder, clip.result.frames
                if not clip.result.has_scores:
                    _log.warning(
                        "%s has no scores, as it is old or lacks its hidden folder", folder
                    )
                for sample in self._samples(clip, files, numbers):
                    write(sample)
                about = {
                    "result": folder.resolve().name,
                    "first_image": first,
                    "frames": len(frames),
                }
                index.append(
                    about | {"first_frame": frames.start, "track_offset": clip.track_offset}
                )
                first += len(frames)
        files.write(_INDEX, json.dumps({"credit": CREDIT, "clips": index}, indent=1).encode())

    def execute(self, on_frame: Callable[[], object] = lambda: None) -> None:
        self._on_frame, order = on_frame, self._order
        if order.format in VIDEOS:
            self._write_video(self._clips[0])
            return
        with destination.folder(order.out, order.overwrite) as files:
            if order.format == "exr":
                self._write_exr(self._clips[0], files)
            else:
                self._write_data_set(files)
