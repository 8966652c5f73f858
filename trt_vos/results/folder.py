"""The output folder of a run: one writer at a time, and no result half replaced by another."""

import json
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path, PurePosixPath

from filelock import FileLock, Timeout

from trt_vos.errors import Damaged, InputError, explaining_damage
from trt_vos.ownership import PRIVATE, OwnedFiles
from trt_vos.results import migrate as first_release
from trt_vos.results.metadata import METADATA
from trt_vos.results.record import RUN, Record, read_record
from trt_vos.runtime.media.writers.layout import FOUND, IMAGES, PREVIEW, Layout
from trt_vos.runtime.propagation.snapshots import Snapshots
from trt_vos.storage import write_text

MARKS = f"{PRIVATE}/prompts.json"  # what the latest run was given, for the studio
_NEXT = f"{PRIVATE}/next"  # where `--overwrite` tracks


class Busy(InputError):
    pass


class ResultFolder:
    def __init__(self, path: Path) -> None:
        self.path, self.files = path, OwnedFiles(path)
        self.snapshots = path / PRIVATE / "snapshots"
        self._next = path / _NEXT

    def record(self) -> Record | None:
        with explaining_damage(self.path / RUN, "pass --overwrite to start again"):
            return read_record(self.path)

    def keep_marks(self, prompts: str) -> None:
        (self.path / PRIVATE).mkdir(exist_ok=True)
        write_text(self.path / MARKS, prompts)

    def _is_complete(self) -> bool:
        with suppress(Damaged):
            record = read_record(self.path)
            return record is not None and record.status == "complete"
        return False

    def holds_results(self) -> bool:
        names = (x for x in self.files.names() if x not in (FOUND, PREVIEW))
        return any((self.path / name).exists() for name in names) or self._is_complete()

    def has_replacement(self) -> bool:
        """Whether an `--overwrite` is under way."""
        return ResultFolder(self._next).holds_results()

    def check_is_ours(self) -> None:
        """Refuse a folder in which another tool, or the user, keeps results of the same names."""
        is_recorded, path = self.files.record.exists(), self.path / RUN
        try:
            has_run = read_record(self.path) is not None
        except Damaged as error:
            if is_recorded and not _is_foreign_json(path):
                return
            raise InputError(
                f"{path} is damaged or is not trt-vos's; move it away, or choose another --out"
            ) from error
        if not (has_run or is_recorded or first_release.replacement_in(self.path)):
            for name in first_release.RESULTS:
                if (self.path / name).exists():
                    raise InputError(
                        f"{self.path} holds {name}, but no {RUN} of ours; choose another --out"
                    )

    def take_over(self) -> None:
        """Bring a folder of the first release into today's form, and finish any swap."""
        replacement = first_release.replacement_in(self.path)
        if not self.files.record.exists() and (replacement or (self.path / RUN).exists()):
            first_release.adopt(self.files)
        if replacement and not self._next.exists():
            first_release.undo_half_swap(replacement)
            first_release.adopt(OwnedFiles(replacement))
            replacement.rename(self._next)
        self.finish_swap()

    def _drop_run(self) -> None:
        if (self.path / RUN).exists():
            first_release.drop_state(self.path)
            (self.path / RUN).unlink()

    def _drop_next(self) -> None:
        if self._next.exists():
            coming = ResultFolder(self._next)
            coming.files.delete(lambda _: True)
            Snapshots(coming.snapshots).clear()
            coming._drop_run()
            for path in (coming.files.record, coming.path / METADATA, coming.path / MARKS):
                path.unlink(missing_ok=True)
            for folder in (coming.snapshots, coming.files.record.parent, self._next):
                with suppress(OSError):
                    folder.rmdir()

    def finish_swap(self) -> None:
        """Put a complete replacement in the old result's place. It can be cut off and run again."""
        coming = ResultFolder(self._next)
        if not coming._is_complete():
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
            Snapshots(self.snapshots).clear()
            self.snapshots.mkdir(exist_ok=True)
            for path in coming.snapshots.glob("*.npz"):
                path.rename(self.snapshots / path.name)
        for name in (METADATA, MARKS):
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
        patterns = dict.fromkeys(layout.folders, "*.png") | (
            {IMAGES: "*.jpg"} if layout.has_images else {}
        )
        for folder, pattern in patterns.items():
            for path in (self.path / folder).glob(pattern):
                if is_written(path.stem):
                    self.files.check_free(f"{folder}/{path.name}")


def latest_record(out: Path) -> Record | None:
    """That of an unfinished `--overwrite`, or else the folder's own. It needs no lock."""
    with suppress(Damaged):  # `claim` explains it
        return read_record(first_release.replacement_in(out) or out / _NEXT) or read_record(out)
    return None


def _is_foreign_json(path: Path) -> bool:
    try:
        return "fingerprints" not in json.loads(path.read_bytes())
    except (ValueError, TypeError):
        return False


@contextmanager
def claim(out: Path) -> Iterator[ResultFolder]:
    """Lock `out`. It is made if need be, and goes again if nothing is put in it."""
    if out.exists() and not out.is_dir():
        raise InputError(f"{out} is a file; --out must be a folder")
    ResultFolder(out).check_is_ours()
    made = [x for x in (out / PRIVATE, out) if not x.exists()]
    (out / PRIVATE).mkdir(parents=True, exist_ok=True)
    lock = FileLock(out / PRIVATE / ".lock", timeout=0)
    try:
        lock.acquire()
    except Timeout as error:
        raise Busy(
            f"another run is writing to {out}; wait for it, or choose another --out"
        ) from error
    try:
        folder = ResultFolder(out)
        folder.take_over()
        yield folder
    finally:
        with suppress(OSError):  # a folder is not empty
            if made and {x.name for x in (out / PRIVATE).iterdir()} <= {".lock"}:
                (out / PRIVATE / ".lock").unlink(missing_ok=True)
                for path in made:
                    path.rmdir()
        lock.release()
