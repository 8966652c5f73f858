"""Files that appear whole or not at all, their checksums, and the user's cache."""

import hashlib
import json
import logging
import os
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from trt_vos.errors import InputError

_log = logging.getLogger(__name__)
_HASHED_BLOCKS, _BLOCK_BYTES = 1024, 1 << 20
_UNICODE = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32")
# With more of Windows' code pages to choose from, short Western names are often misread.
_CODE_PAGES = ("cp1252", "cp1251", "cp932", "gb18030", "cp949")


def draft_of(path: Path) -> Path:
    return path.with_name(f".{path.name}.draft")


@contextmanager
def atomic_write(path: Path, *, durable: bool = False) -> Iterator[Path]:
    """Yield a hidden path to write, and give it the name `path` if the block succeeds.

    `durable` also waits for the disk, so that the file survives a power cut.
    """
    draft = draft_of(path)
    try:
        yield draft
        if durable:
            with draft.open("rb+") as file:
                os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with atomic_write(path) as draft:
        draft.write_text(text, encoding="utf-8")


def sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def sampled_sha256(path: Path) -> str:
    """Of the whole file up to 1 GB, and of its length and evenly spaced blocks beyond that."""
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
    with tempfile.TemporaryDirectory(dir=cache_folder("scratch")) as folder:
        yield Path(folder)


def digest(value: object) -> str:
    """A checksum of anything that JSON can hold."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def read_text(path: Path, max_bytes: int, code_pages: Sequence[str] = _CODE_PAGES) -> str:
    """A file that a person saved, in Unicode or in one of Windows' code pages."""
    import chardet  # `make gpu-check` runs without it

    try:
        with path.open("rb") as file:
            data = file.read(max_bytes + 1)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    if len(data) > max_bytes:
        raise InputError(f"{path} is larger than the limit of {max_bytes >> 20} MB")
    found = chardet.detect(data, max_bytes=max_bytes, include_encodings=[*_UNICODE, *code_pages])
    encoding = found["encoding"] or "utf-8"
    if not encoding.lower().startswith(("utf", "ascii")):
        _log.warning("%s is read as %s; if its names look wrong, save it as UTF-8", path, encoding)
    return data.decode(encoding, errors="replace")
