"""The output folder of a run, in which no result is ever half replaced by another."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path, PurePosixPath

from trt_vos.errors import Damaged, InputError, explaining_damage
from trt_vos.ownership import PRIVATE, OwnedFiles
from trt_vos.results.metadata import METADATA
from trt_vos.results.record import RUN, Record, read_record
from trt_vos.runtime.media.writers.layout import (
    COCO,
    CUTOUTS,
    FOUND,
    IMAGES,
    MASKS,
    MATTES,
    OVERLAY,
    PREVIEW,
    Layout,
)
from trt_vos.runtime.propagation.snapshots import Snapshots
from trt_vos.storage import draft_of

PROJECT, STORE = f"{PRIVATE}/project.json", f"{PRIVATE}/masks.sqlite"
FILES_LOCK = f"{PRIVATE}/.files-lock"
NEXT = f"{PRIVATE}/next"  # where a result that replaces the folder's is made
_STORE_LOG = f"{STORE}-wal"  # SQLite's, which a killed run leaves
_HIDDEN_FILES = (METADATA, PROJECT, STORE, _STORE_LOG)


class ResultFolder:
    def __init__(self, path: Path) -> None:
        self.path, self.files = path, OwnedFiles(path)
        self.snapshots = path / PRIVATE / "snapshots"
        self._next = path / NEXT

    def record(self) -> Record | None:
        with explaining_damage(self.path / RUN, "restore it, or choose another --out"):
            return read_record(self.path)

    def is_complete(self) -> bool:
        with suppress(Damaged):
            record = read_record(self.path)
            return record is not None and record.status == "complete"
        return False

    def holds_results(self) -> bool:
        names = (x for x in self.files.names() if x not in (FOUND, PREVIEW))
        return any((self.path / name).exists() for name in names) or self.is_complete()

    def has_replacement(self) -> bool:
        """Whether an `--overwrite` is under way."""
        return ResultFolder(self._next).holds_results()

    def _drop_run(self) -> None:
        (self.path / RUN).unlink(missing_ok=True)

    def _drop_next(self) -> None:
        if self._next.exists():
            coming = ResultFolder(self._next)
            coming.files.delete(lambda _: True)
            Snapshots(coming.snapshots).keep_only(())
            coming._drop_run()
            for path in (
                coming.files.record,
                *(coming.path / x for x in (*_HIDDEN_FILES, FILES_LOCK)),
            ):
                path.unlink(missing_ok=True)
            for folder in (coming.snapshots, coming.files.record.parent, self._next):
                with suppress(OSError):
                    folder.rmdir()

    def drop_unbegun_replacement(self) -> None:
        if not (self._next / RUN).exists():
            self._drop_next()

    def finish_swap(self) -> None:
        """Put a complete replacement in the old result's place. It can be cut off and run again."""
        coming = ResultFolder(self._next)
        if not coming.is_complete():
            return
        names = set(coming.files.names())
        waiting = sorted(filter(coming.files.owns, names))
        for name in waiting:
            self.files.check_free(name)
        self._drop_run()
        self.files.delete(lambda name: name not in names)
        for name in waiting:
            self.files.move_in(coming.path / name, name)
        if coming.snapshots.exists():
            Snapshots(self.snapshots).keep_only(())
            self.snapshots.mkdir(exist_ok=True)
            for path in coming.snapshots.glob("*.npz"):
                path.rename(self.snapshots / path.name)
        if (coming.path / STORE).exists():
            (self.path / _STORE_LOG).unlink(missing_ok=True)
        for name in _HIDDEN_FILES:
            if (coming.path / name).exists():
                (coming.path / name).replace(self.path / name)
        (coming.path / RUN).rename(self.path / RUN)
        self._drop_next()
        self.files.reload()

    def working_folder(self, *, overwrite: bool, goes_on: bool) -> "ResultFolder":
        """Where to track: here, or in a subfolder while an earlier result must stay whole."""
        if goes_on and self.has_replacement():
            return ResultFolder(self._next)
        has_results = self.holds_results()
        if has_results and not (overwrite or goes_on):
            raise InputError(
                f"{self.path} already holds results; "
                "pass --update, --resume, --overwrite or another --out"
            )
        self._drop_next()
        if not has_results:
            self._drop_run()
        if has_results and overwrite:
            self._next.mkdir(exist_ok=True)
            return ResultFolder(self._next)
        return self

    def clear_drafts(self) -> None:
        """Delete the half-written files that a killed run left."""
        names = (f"{x}/*.png" for x in (MASKS, f"{MATTES}/*", f"{CUTOUTS}/*"))
        for name in (*names, f"{IMAGES}/*.jpg", f"{PRIVATE}/snapshots/*.npz", OVERLAY, COCO):
            for path in self.path.glob(str(draft_of(Path(name)))):
                path.unlink()

    def check_spares(self, inputs: Iterable[Path]) -> None:
        """Refuse inputs that are files of the result, which the run may replace or delete."""
        # A subfolder may be a link to another disk.
        subfolders = {name.rpartition("/")[0] for name in self.files.names()}
        by_place = {(self.path / name).resolve(): PurePosixPath(name) for name in subfolders}
        for path in inputs:
            real = path.resolve()
            if real.parent in by_place and self.files.owns(str(by_place[real.parent] / real.name)):
                raise InputError(
                    f"{path} is an input, and part of the result in {self.path} that this run "
                    "may replace; copy it elsewhere, or choose another --out"
                )

    def check_room(self, layout: Layout, is_written: Callable[[str], bool]) -> None:
        """Refuse before any work if a file of the user's has the name of one to be written."""
        for name in layout.single_files:
            self.files.check_free(name)
        for folder in (MASKS, IMAGES, *layout.kinds):
            for path in (self.path / folder).glob("*/*" if folder in layout.kinds else "*"):
                file = path.relative_to(self.path).as_posix()
                if (frame := layout.frame_of(file)) is not None and is_written(frame):
                    self.files.check_free(file)
