"""Files that appear whole or not at all, their checksums, and the user's cache."""

import hashlib
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from platformdirs import user_cache_path


@contextmanager
def whole_file(path: Path, *, durable: bool = False) -> Iterator[Path]:
    """Yield a hidden path to write, and give it the name `path` if the block succeeds.

    `durable` also waits for the disk, so that the file survives a power cut.
    """
    draft = path.with_name(f".{path.name}.draft")
    try:
        yield draft
        if durable:
            with draft.open("rb+") as file:
                os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with whole_file(path) as draft:
        draft.write_text(text, encoding="utf-8")


def sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def cache_folder(name: str) -> Path:
    folder = Path(os.environ.get("TRT_VOS_CACHE") or user_cache_path("trt-vos")) / name
    folder.mkdir(parents=True, exist_ok=True)
    return folder
