"""One export, from an order to its file or folder."""

from collections.abc import Callable, Sequence
from pathlib import Path

from trt_vos.errors import InputError
from trt_vos.jobs.delivery import destination
from trt_vos.jobs.delivery.finished import Finished, class_of, result_folders
from trt_vos.jobs.delivery.labels import write_data_set
from trt_vos.jobs.delivery.mattes import VIDEOS, write_exr_frames, write_video
from trt_vos.jobs.delivery.order import Clip, Order
from trt_vos.runtime.media.deliverables.data_sets import DATA_SETS
from trt_vos.runtime.media.sinks.samples import Identity

FORMATS = (*VIDEOS, "exr", *DATA_SETS)


def default_name(result: Path, kind: str) -> str:
    """Of a result's export in a format."""
    ending = VIDEOS[kind].endings[0] if kind in VIDEOS else ""
    return f"{result.resolve().name.removesuffix('-vos')}-{kind}{ending}"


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
        self._clips = [Clip(x, x.open_source(order.video, order.accepts_changes)) for x in results]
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
        if order.out.suffix.lower() not in (endings := VIDEOS[order.format].endings):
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

    def execute(self, on_frame: Callable[[], object] = lambda: None) -> None:
        order = self._order
        for clip in self._clips:
            clip.on_frame = on_frame
        if order.format in DATA_SETS:
            write_data_set(order, self._clips, self.classes)
        else:
            (write_video if order.format in VIDEOS else write_exr_frames)(order, self._clips[0])
