"""One export, from its options to its file or folder."""

from collections.abc import Callable, Sequence
from pathlib import Path

from trt_vos.errors import InputError
from trt_vos.jobs.export_results import destination
from trt_vos.jobs.export_results.as_blur import check_can_blur
from trt_vos.jobs.export_results.as_data_set import write_data_set
from trt_vos.jobs.export_results.as_mattes import VIDEOS, write_exr_frames, write_video
from trt_vos.jobs.export_results.finished import FinishedResult, class_of, result_folders
from trt_vos.jobs.export_results.options import ExportedClip, ExportOptions
from trt_vos.runtime.media.writers.data_sets import DATA_SETS
from trt_vos.runtime.media.writers.samples import Identity
from trt_vos.runtime.propagation.ranges import holds

FORMATS = (*VIDEOS, "exr", *DATA_SETS)


def default_name(result: Path, kind: str) -> str:
    """The default name of a result's export in a format."""
    ending = VIDEOS[kind][0] if kind in VIDEOS else ""
    return f"{result.resolve().name.removesuffix('-vos')}-{kind}{ending}"


def _is_meant(words: Sequence[str], *names: object) -> bool:
    return bool({str(x).casefold() for x in names if x} & {x.casefold() for x in words})


def check_out(kind: str, out: Path, overwrite: bool) -> None:
    if kind not in VIDEOS:
        destination.check_folder(out, overwrite)
        return
    if out.suffix.lower() not in VIDEOS[kind]:
        raise InputError(f"for {kind}, --out must end in {' or '.join(VIDEOS[kind])}")
    destination.check_video(out, overwrite)


def check_is_not_source(out: Path, source: Path | None) -> None:
    if source and source.resolve() == out.resolve():
        raise InputError(f"{out} is the source; choose another --out")


class ExportJob:
    """One export.

    Making one checks the options; nothing is written before `execute`.
    """

    def __init__(self, options: ExportOptions) -> None:
        self._options = options
        results = [FinishedResult(folder) for folder in result_folders(options.result)]
        if len(results) > 1 and options.format not in DATA_SETS:
            raise InputError(
                f"{options.result} holds {len(results)} clips, and only data sets can merge them; "
                f"export one at a time, such as {results[0].folder}"
            )
        self._check_objects(results)
        check_out(options.format, options.out, options.overwrite)
        self._clips = [
            ExportedClip(x, x.open_source(options.video, options.accepts_changes)) for x in results
        ]
        for clip in self._clips:
            clip.result.check_whole(clip.source)
            check_is_not_source(options.out, clip.source.file)
            if options.rate and clip.source.file:
                raise InputError("--fps is for a folder of frames; a video keeps its own timing")
            clip.source.rate = options.rate or clip.source.rate
        self.classes = list(dict.fromkeys(options.classes))
        self._identify()
        if options.format == "blur":
            check_can_blur(self._clips[0])
        for clip in self._clips:
            skipped = clip.doubtful if options.skips_doubtful else []
            clip.chosen = [x for x in clip.result.frames[:: options.every] if not holds(skipped, x)]
        self.frames = sum(len(x.chosen) for x in self._clips)
        if not self.frames:
            raise InputError("every frame is doubtful; review them in the studio, or keep them")
        # The number of exported frames that are worth a look, in each result that has any.
        self.flagged = {
            clip.result.folder: count
            for clip in self._clips
            if (count := sum(holds(clip.doubtful, x) for x in clip.chosen))
        }
        self.objects = sum(len(x.objects) for x in self._clips)

    def _check_objects(self, results: list[FinishedResult]) -> None:
        found = [x for result in results for x in result.record.objects]
        for word in self._options.objects:
            if not any(_is_meant([word], x.id, x.name, x.class_name) for x in found):
                words = (y for x in found for y in (x.name, x.class_name) if y)
                known = [*dict.fromkeys(words), *sorted({x.id for x in found})[:20]]
                raise InputError(
                    f"{self._options.result} has no object {word!r}; "
                    f"it has {', '.join(map(str, known)) or 'none'}"
                )

    def _identify(self) -> None:
        """Ids stay as they are in the first clip, and each later clip's follow the last."""
        offset, wanted = 0, self._options.objects
        for clip in self._clips:
            clip.track_offset, found = offset, clip.result.record.objects
            for x in found:
                if not wanted or _is_meant(wanted, x.id, x.name, x.class_name):
                    self.classes += [class_of(x)] * (class_of(x) not in self.classes)
                    category = self.classes.index(class_of(x)) + 1
                    clip.objects[x.id] = Identity(offset + x.id, category, class_of(x), x.name)
            offset += max((x.id for x in found), default=0)

    def execute(self, on_frame: Callable[[], object] = lambda: None) -> None:
        options = self._options
        for clip in self._clips:
            clip.on_frame = on_frame
        if options.format in DATA_SETS:
            write_data_set(options, self._clips, self.classes)
            return
        write = write_video if options.format in VIDEOS else write_exr_frames
        with self._clips[0].result.locked():
            write(options, self._clips[0])
