"""The finished results that an export is made from, and where their sources are."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from trt_vos.errors import InputError, explaining_damage
from trt_vos.jobs.batch.job import clips_in_summary
from trt_vos.results.locks import files_lock
from trt_vos.results.reader import ResultReader
from trt_vos.results.record import RUN, ObjectRecord, Record, read_record
from trt_vos.runtime.masks.labels import UNCLASSED
from trt_vos.runtime.media.sources.contract import Source
from trt_vos.runtime.media.sources.opening import is_on_disk, open_source
from trt_vos.runtime.media.sources.reading import Reading

_log = logging.getLogger(__name__)


def result_folders(path: Path) -> list[Path]:
    """One clip's result, or those of a batch."""
    if (path / RUN).is_file():
        return [path]
    if not path.is_dir():
        raise InputError(f"{path} is not a folder; give the one that `infer` or `batch` wrote")
    clips = clips_in_summary(path)
    for clip in clips:
        if clip.status == "failed":
            _log.warning("leaving out %s, which failed: %s", clip.clip, clip.error)
    failed = {clip.clip for clip in clips if clip.status == "failed"}
    folders = sorted(x.parent for x in path.glob(f"[!.]*/{RUN}") if x.parent.name not in failed)
    if not folders:
        raise InputError(f"{path} holds no {RUN}; give the folder that `infer` or `batch` wrote")
    return folders


def class_of(found: ObjectRecord) -> str:
    return found.class_name or found.name or UNCLASSED


class FinishedResult:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.record = record = self._read_record()
        self.frames = range(record.first_frame, record.first_frame + record.frames)
        self.reaches_end = record.progress.length == self.frames.stop

    def _read_record(self) -> Record:
        with explaining_damage(self.folder / RUN, "track the clip again with --overwrite"):
            record = read_record(self.folder)
        if record is None or record.status != "complete":
            raise InputError(
                f"the run in {self.folder} is unfinished; wait for it, or complete it with --resume"
            )
        return record

    @contextmanager
    def locked(self) -> Iterator[None]:
        """No run changes the result's files within this block."""
        with files_lock(self.folder):
            if self._read_record() != self.record:
                raise InputError(f"{self.folder} was updated during the export; export it again")
            yield

    def _places(self, named: Path | None) -> list[Path]:
        """Where the source may be. The user may name it, or the folder that now holds it."""
        record: Record = self.record
        name = Path(record.video_path or record.video).name
        if named:
            return [named / name] if (named / name).exists() else [named]
        recorded = filter(None, [record.video_path, record.video])
        near = self.folder.absolute().parent
        return [*map(Path, recorded), near / record.video, near / name]

    def open_source(self, named: Path | None, accepts_changes: bool) -> Source:
        record, places = self.record, self._places(named)
        if record.fingerprints.get("video") == "live" and not (named and accepts_changes):
            raise InputError(
                f"{self.folder} is of a camera or stream, which cannot be read again; "
                "pass a recording of it with --video and --accept-changed"
            )
        present = [x for x in dict.fromkeys(places) if is_on_disk(x)]
        if not present:
            raise InputError(
                f"the source of {self.folder} is not at {places[0]}; pass --video with its place"
            )
        # Tone mapping moves no mask, so the export of any result gets it.
        reading = (
            record.reading if record.reading.is_first else Reading(levels=record.reading.levels)
        )
        for path in present:
            source = open_source(path, reading=reading)
            if source.fingerprint == record.fingerprints.get("video"):
                return source
        source = open_source(present[0], reading=reading)
        if source.size != (record.height, record.width):
            raise InputError(
                f"{present[0]} is {source.size[1]}x{source.size[0]}, but {self.folder} is of a "
                f"clip of {record.width}x{record.height}; pass --video with that clip"
            )
        if not accepts_changes:
            raise InputError(
                f"{present[0]} differs from the clip that was tracked into {self.folder}; pass "
                "--video with that clip, or --accept-changed if this one has the same frames"
            )
        _log.warning("%s differs from the clip that was tracked; check the masks' fit", present[0])
        return source

    def check_whole(self, source: Source) -> None:
        if source.count is not None and source.count < self.frames.stop:
            raise InputError(f"the source has {source.count} frames, too few for {self.folder}")
        reader = ResultReader(self.folder, source)
        for index in self.frames:
            if not (path := reader.mask_file(index)).is_file():
                raise InputError(f"{path} is missing; `trt-vos infer --resume` writes it again")
