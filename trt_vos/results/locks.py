"""A result folder's two locks: one for the command that owns it, and one for its files."""

import json
import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from trt_vos.errors import Busy, Damaged, InputError
from trt_vos.ownership import PRIVATE, OwnedFiles
from trt_vos.results import migrate
from trt_vos.results.folder import FILES_LOCK, NEXT, ResultFolder
from trt_vos.results.record import RUN, Record, read_record
from trt_vos.runtime.media.writers.layout import RESULTS

_log = logging.getLogger(__name__)
_OWNER_LOCK = f"{PRIVATE}/.lock"


def latest_record(out: Path) -> Record | None:
    """The record of an unfinished replacement, or else the folder's own. It needs no lock."""
    with suppress(Damaged):  # `claim` explains it
        return read_record(migrate.replacement_in(out) or out / NEXT) or read_record(out)
    return None


def _is_foreign_json(path: Path) -> bool:
    try:
        return "fingerprints" not in json.loads(path.read_bytes())
    except (ValueError, TypeError):
        return False


def _check_is_ours(out: Path) -> None:
    """Refuse a folder in which another tool, or the user, keeps results of the same names."""
    is_recorded = OwnedFiles(out).record.exists()
    try:
        has_run = read_record(out) is not None
    except Damaged as error:
        if is_recorded and not _is_foreign_json(out / RUN):
            return
        raise InputError(
            f"{out / RUN} is damaged or is not trt-vos's; move it away, or choose another --out"
        ) from error
    if not (has_run or is_recorded or migrate.replacement_in(out)):
        for name in filter(lambda x: (out / x).exists(), RESULTS):
            raise InputError(f"{out} holds {name}, but no {RUN} of ours; choose another --out")


@contextmanager
def files_lock(out: Path) -> Iterator[None]:
    """Held while a result's files are written or exported. It waits for another holder."""
    if not os.access(out / PRIVATE if (out / PRIVATE).exists() else out, os.W_OK):
        yield  # no run can change a read-only result
        return
    lock = FileLock(out / FILES_LOCK)
    try:
        lock.acquire(timeout=0)
    except Timeout:
        _log.info("waiting for another command that is using %s", out)
        lock.acquire()
    try:
        yield
    finally:
        lock.release()


def finish_swap(folder: ResultFolder) -> None:
    """Put a replacement that is complete in the place of the folder's result."""
    if ResultFolder(folder.path / NEXT).is_complete():
        with files_lock(folder.path):
            folder.finish_swap()


@contextmanager
def claim(out: Path) -> Iterator[ResultFolder]:
    """Own `out`. It is made if need be, and goes again if nothing is put in it."""
    if out.exists() and not out.is_dir():
        raise InputError(f"{out} is a file; --out must be a folder")
    _check_is_ours(out)
    made = [x for x in (out / PRIVATE, out) if not x.exists()]
    try:
        held = FileLock(out / _OWNER_LOCK, timeout=0).acquire()
    except Timeout as error:
        raise Busy(
            f"another run is writing to {out}; wait for it, or choose another --out"
        ) from error
    with held:
        try:
            folder = ResultFolder(out)
            migrate.take_over_files(folder)
            finish_swap(folder)
            yield folder
        finally:
            with suppress(OSError):  # a folder is not empty
                left = [*(out / PRIVATE).iterdir()] if made else []
                if {*left} <= {out / _OWNER_LOCK, out / FILES_LOCK}:
                    for path in left:
                        path.unlink()
                    for path in made:
                        path.rmdir()
