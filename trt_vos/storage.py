"""Files and folders that appear whole or not at all, their checksums, and the user's cache."""

import hashlib
import json
import logging
import os
import secrets
import shutil
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from trt_vos.errors import Busy, InputError

_log = logging.getLogger(__name__)
_HASHED_BLOCKS, _BLOCK_BYTES = 1024, 1 << 20
_UNICODE = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32")
# With more of Windows' code pages to choose from, short Western names are often misread.
_CODE_PAGES = ("cp1252", "cp1251", "cp932", "gb18030", "cp949")


# A draft folder lies beside what it replaces. It holds a lock, and the new and the old version.
_DRAFT_FOLDER, _LOCK, _NEW, _OLD, _KEPT = ".trt-vos-draft", "lock", "new", "old", "kept.json"
_LOCKING_SECONDS = 60


def draft_of(path: Path) -> Path:
    return path.with_name(f".{path.name}.draft")


def _clear(work: Path) -> None:
    """Delete a draft folder's content, after finishing or undoing a swap that was cut off."""
    old, target = work / _OLD, work.with_name(work.name[1:].removesuffix(_DRAFT_FOLDER))
    if old.exists() and not target.exists():
        old.rename(target)
    elif old.exists():
        for name in json.loads((work / _KEPT).read_text()):
            if os.path.lexists(old / name):
                (old / name).rename(target / name)
    for path in sorted(work.iterdir(), reverse=True):  # `old` must go before `kept.json`
        if path.name != _LOCK:
            shutil.rmtree(path) if path.is_dir() else path.unlink()


@contextmanager
def _locked(work: Path, seconds: float = 0) -> Iterator[None]:
    """Own an empty draft folder for the length of a block. Raises `Busy` if it is in use."""
    from filelock import FileLock, Timeout  # `make gpu-check` runs without it

    try:
        # The wait is for `clear_drafts`, which may be at work on what a killed command left here.
        held = FileLock(work / _LOCK, timeout=seconds).acquire()
    except Timeout as error:
        name = work.name[1:].removesuffix(_DRAFT_FOLDER)
        raise Busy(f"another command is writing {work.with_name(name)}; wait for it") from error
    with held:
        _clear(work)
        try:
            yield
        finally:
            _clear(work)
            with suppress(OSError):  # Windows deletes no open file
                shutil.rmtree(work)


def clear_drafts(parent: Path) -> None:
    """Remove the draft folders that killed commands left, and restore what they had moved."""
    for work in parent.glob(f".*{_DRAFT_FOLDER}"):
        with suppress(Busy, OSError):
            # A new folder with no draft in it yet may be waiting for its maker to lock it.
            is_begun = any(x.name != _LOCK for x in work.iterdir())
            if is_begun or time.time() - work.stat().st_mtime > _LOCKING_SECONDS:
                with _locked(work):
                    pass


@contextmanager
def draft_folder(path: Path) -> Iterator[Path]:
    """Yield a hidden path beside `path`. What is made there is deleted, even after a kill."""
    clear_drafts(path.parent)
    with _locked(work := path.with_name(f".{path.name}{_DRAFT_FOLDER}"), seconds=1):
        yield work / _NEW


@contextmanager
def atomic_write(path: Path, *, durable: bool = False, locked: bool = False) -> Iterator[Path]:
    """Yield a hidden path to write, and give it the name `path` if the block succeeds.

    `durable` also waits for the disk, so that the file survives a power cut. `locked` is for a file
    that no other lock guards: a second writer is refused.
    """
    with ExitStack() as stack:
        draft = stack.enter_context(draft_folder(path)) if locked else draft_of(path)
        stack.callback(draft.unlink, missing_ok=True)
        yield draft
        if durable:
            with draft.open("rb+") as file:
                os.fsync(file.fileno())
        draft.replace(path)


@contextmanager
def atomic_folder(path: Path, others: Callable[[], Iterable[Path]]) -> Iterator[Path]:
    """Yield an empty folder that takes the place of `path` if the block succeeds.

    `others` is called last. It returns the entries of `path` that are not ours, which are kept.
    """
    with draft_folder(path := path.resolve()) as new:
        new.mkdir()
        yield new
        if path.exists():
            kept = [x.name for x in others()]
            for name in filter(lambda x: (new / x).exists(), kept):
                raise InputError(f"{path / name} is not ours; move it away, or write elsewhere")
            write_text(new.with_name(_KEPT), json.dumps(kept))
            path.rename(new.with_name(_OLD))
        new.rename(path)


def write_text(path: Path, text: str) -> None:
    with atomic_write(path) as draft:
        draft.write_text(text, encoding="utf-8")


def sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def sampled_sha256(path: Path) -> str:
    """The checksum of a file up to 1 GB, or of its length and evenly spaced blocks beyond that."""
    size = path.stat().st_size
    total = hashlib.sha256(str(size).encode())
    with path.open("rb") as file:
        for offset in range(0, size, max(_BLOCK_BYTES, size // _HASHED_BLOCKS)):
            file.seek(offset)
            total.update(file.read(_BLOCK_BYTES))
    return total.hexdigest()


def cache_folder(name: str) -> Path:
    from platformdirs import user_cache_path

    folder = Path(os.environ.get("TRT_VOS_CACHE") or user_cache_path("trt-vos")) / name
    folder.mkdir(parents=True, exist_ok=True)
    return folder


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """A private folder in the cache, since the system's temporary one may be in memory."""
    with draft_folder(cache_folder("scratch") / secrets.token_hex(8)) as folder:
        folder.mkdir(0o700)
        yield folder


def digest(value: object) -> str:
    """A checksum of anything that JSON can hold."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def read_text(path: Path, max_bytes: int) -> str:
    """A file that a person saved, in Unicode or in one of Windows' code pages."""
    import chardet  # `make gpu-check` runs without it

    try:
        with path.open("rb") as file:
            data = file.read(max_bytes + 1)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    if len(data) > max_bytes:
        raise InputError(f"{path} is larger than the limit of {max_bytes >> 20} MB")
    found = chardet.detect(data, max_bytes=max_bytes, include_encodings=[*_UNICODE, *_CODE_PAGES])
    encoding = found["encoding"] or "utf-8"
    if not encoding.lower().startswith(("utf", "ascii")):
        _log.warning("%s is read as %s; if its names look wrong, save it as UTF-8", path, encoding)
    return data.decode(encoding, errors="replace")
