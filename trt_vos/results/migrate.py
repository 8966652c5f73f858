"""Takes over result folders of the first release, which had no record of files and one state."""

import mmap
from dataclasses import dataclass, replace
from pathlib import Path

from trt_vos import formats
from trt_vos.errors import Damaged
from trt_vos.ownership import OwnedFiles
from trt_vos.results.record import Progress, Record, read_record
from trt_vos.runtime.inference.state_file import read_state
from trt_vos.runtime.media.images import is_our_png
from trt_vos.runtime.media.writers.coco import OPENING
from trt_vos.runtime.media.writers.layout import COCO, CUTOUTS, FOUND, MASKS, MATTES, OVERLAY
from trt_vos.runtime.propagation.plan import Route
from trt_vos.runtime.propagation.ranges import Ranges
from trt_vos.runtime.propagation.snapshots import Snapshots
from trt_vos.storage import draft_of

STATE = ".state.npz"
RESULTS = (MASKS, MATTES, CUTOUTS, OVERLAY, COCO, FOUND)
_NEXT, _READY = ".next", ".ready"  # a run that replaces the result, before and during the swap
_EMPTY_MP4_BYTES = 2000


@dataclass
class _Ledger:
    low: int
    high: int
    absent: dict[int, Ranges]
    uncertain: dict[int, Ranges]


def _holds_run(folder: Path) -> bool:
    try:
        return read_record(folder) is not None
    except Damaged:
        return False


def replacement_in(out: Path) -> Path | None:
    """The subfolder of an `--overwrite` that did not finish."""
    return next((out / x for x in (_READY, _NEXT) if _holds_run(out / x)), None)


def undo_half_swap(replacement: Path) -> None:
    """By the time that the subfolder was `.ready`, all results beside it had come out of it."""
    for name in RESULTS if replacement.name == _READY else ():
        if (replacement.parent / name).exists() and not (replacement / name).exists():
            (replacement.parent / name).rename(replacement / name)


def _is_our_overlay(path: Path) -> bool:
    """x264 writes its settings into the stream, and an editor would hardly export with ours."""
    if path.stat().st_size < _EMPTY_MP4_BYTES:
        return b"Lavf" in path.read_bytes()
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        return all(data.find(x) >= 0 for x in (b"Lavf", b" subme=0 ", b" crf=23.0 "))


def _is_our_coco(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(len(OPENING.rstrip())) == OPENING.rstrip().encode()


def adopt(files: OwnedFiles) -> None:
    """Record as ours the files that bear the marks of our own encoders."""
    folder = files.folder
    patterns = (f"{MASKS}/*.png", f"{MATTES}/*/*.png", f"{CUTOUTS}/*/*.png", FOUND)
    checks = [(path, is_our_png) for pattern in patterns for path in folder.glob(pattern)]
    checks += [(folder / OVERLAY, _is_our_overlay), (folder / COCO, _is_our_coco)]
    ours = [path for path, is_ours in checks if path.is_file() and is_ours(path)]
    files.adopt([path.relative_to(folder).as_posix() for path in ours])


def drop_state(folder: Path) -> None:
    for path in (folder / STATE, draft_of(folder / STATE)):
        path.unlink(missing_ok=True)


def upgraded(
    record: Record, folder: Path, route: Route, end: int | None, snapshots: Snapshots
) -> Record:
    """The record with its `progress`, and its state as a snapshot. The marks must be the same."""
    low, high, length = record.first_frame, record.first_frame + record.frames, None
    if record.status == "complete":
        length = high if end is None or high <= end else None
    elif (folder / STATE).exists():
        state = read_state(folder / STATE)
        ledger = formats.typed(_Ledger, state.header.notes)
        low, high = ledger.low, ledger.high
        objects = [
            replace(x, absent=ledger.absent.get(x.id, []), uncertain=ledger.uncertain.get(x.id, []))
            for x in record.objects
        ]
        record, state.header.notes = replace(record, objects=objects), {}
        snapshots.save(route, high - 1 if high > route.origin else low, state)
    else:
        return record
    return replace(record, progress=Progress(route.origin, low, high, route.checksums, length))
