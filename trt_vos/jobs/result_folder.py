"""The output folder of a run: one writer at a time, and no result half replaced by another."""

import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from trt_vos.errors import InputError
from trt_vos.runtime.media.outputs import COCO, CUTOUTS, MASKS, MATTES, OVERLAY
from trt_vos.storage import write_text

FORMAT = 1
RUN, PICTURE, STATE = "run.json", "objects.png", ".state.npz"
_OURS = (MASKS, MATTES, CUTOUTS, OVERLAY, COCO, PICTURE, STATE, RUN)
_NEXT, _READY = ".next", ".ready"  # a run that replaces the result, before and during the swap


class Busy(InputError):
    pass


def read_run(folder: Path) -> dict[str, Any] | None:
    path = folder / RUN
    if not path.exists():
        return None
    try:
        run = json.loads(path.read_bytes())
        is_newer = run["format"] > FORMAT
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"{path} is damaged; pass --overwrite to start again") from error
    if is_newer:
        raise InputError(f"{path} has format {run['format']}, from a newer trt-vos; upgrade it")
    return run


def write_run(folder: Path, run: dict[str, Any]) -> None:
    write_text(folder / RUN, json.dumps({"format": FORMAT, **run}, indent=1) + "\n")


def _remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def _finish_swap(out: Path) -> None:
    """Put a complete `.next` in the old result's place. It can be cut off and run again."""
    coming, ready = out / _NEXT, out / _READY
    if (read_run(coming) or {}).get("status") == "complete":
        for name in reversed(_OURS):
            _remove(out / name)
        coming.rename(ready)
    if ready.exists():
        for name in _OURS:
            if (ready / name).exists():
                (ready / name).rename(out / name)
        shutil.rmtree(ready)


def _holds_results(folder: Path) -> bool:
    return next((folder / MASKS).glob("*.png"), None) is not None


def _working_folder(out: Path, overwrite: bool, resume: bool) -> Path:
    coming = out / _NEXT
    if not (out / RUN).exists() and (foreign := [x for x in _OURS if (out / x).exists()]):
        raise InputError(f"{out} holds {foreign[0]}, but no {RUN} of ours; choose another --out")
    if resume and _holds_results(coming):
        return coming
    has_results = _holds_results(out)
    if has_results and not (overwrite or resume):
        raise InputError(
            f"{out} already holds results; pass --overwrite, --resume or another --out"
        )
    _remove(coming)
    if not has_results:
        for name in _OURS:
            _remove(out / name)
    elif overwrite:
        coming.mkdir()
        return coming
    return out


@contextmanager
def claim(out: Path, *, overwrite: bool, resume: bool) -> Iterator[Path]:
    """Lock `out`, and yield the folder to write in."""
    if out.exists() and not out.is_dir():
        raise InputError(f"{out} is a file; --out must be a folder")
    out.mkdir(parents=True, exist_ok=True)
    lock = FileLock(out / ".lock", timeout=0)
    try:
        lock.acquire()
    except Timeout as error:
        raise Busy(
            f"another run is writing to {out}; wait for it, or choose another --out"
        ) from error
    try:
        _finish_swap(out)
        yield _working_folder(out, overwrite, resume)
        _finish_swap(out)
    finally:
        lock.release()
