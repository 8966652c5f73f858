"""The files in a folder that trt-vos wrote. No others are ever replaced or deleted.

The record is a line of JSON for each file written, with its checksum, and is added to before the
file appears. A file that was edited since is no longer ours.
"""

import filecmp
import json
import mmap
import os
import shutil
import threading
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path, PurePosixPath

from trt_vos.errors import InputError
from trt_vos.storage import atomic_write, draft_of, write_text

FORMAT = 1
PRIVATE = ".trt-vos"  # the subfolder for all that is not a result
_HEADER = json.dumps({"format": FORMAT})
_BLOCK_BYTES = 1 << 20


def _checksum(path: Path) -> int:
    total = 0
    with path.open("rb") as file:
        while block := file.read(_BLOCK_BYTES):
            total = zlib.crc32(block, total)
    return total


def _line(name: str, checksum: int) -> str:
    return "\n" + json.dumps([name, checksum])  # so that a line cut short spoils no other


class OwnedFiles:
    """A file's name is its path from the folder, with forward slashes."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.record = folder, folder / PRIVATE / "files.jsonl"
        self._starting_record = threading.Lock()  # masks and images are written on two threads
        # What is written from now on is not held here, so that a long run's memory stays flat.
        self._known = self._read()

    def _read(self) -> dict[str, set[int]]:
        known: dict[str, set[int]] = {}
        for line in self.record.read_bytes().splitlines() if self.record.exists() else ():
            try:
                entry = json.loads(line)
            except ValueError:  # a full disk cut it short, before its file appeared
                continue
            match entry:
                case {"format": int(version)} if version > FORMAT:
                    raise InputError(f"{self.folder} is from a newer trt-vos; upgrade trt-vos")
                case [str(name), int(checksum)] if _is_inside(name):
                    known.setdefault(name, set()).add(checksum)
        return known

    def reload(self) -> None:
        """Take in what has been written since this object was made."""
        self._known = self._read()

    def names(self) -> list[str]:
        """The names of all recorded files, whether or not they are still there."""
        return list(self._known)

    def _is_noted(self, name: str, checksum: int) -> bool:
        """Whether the record has a line, also one that was added since it was read."""
        if checksum in self._known.get(name, ()):
            return True
        if not (self.record.exists() and self.record.stat().st_size):
            return False
        with (
            self.record.open("rb") as file,
            mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as lines,
        ):
            return lines.rfind(_line(name, checksum).encode()) >= 0

    def owns(self, name: str) -> bool:
        path = self.folder / name
        if path.is_symlink() or not path.is_file():
            return False
        is_emptied = name in self._known and not path.stat().st_size  # as a power cut can leave it
        return is_emptied or self._is_noted(name, _checksum(path))

    def check_free(self, name: str) -> None:
        """Raise if writing this file would destroy someone else's."""
        path = self.folder / name
        if os.path.lexists(path) and not self.owns(name):
            origin = "was changed after we wrote it" if name in self._known else "is not ours"
            raise InputError(f"{path} {origin}; move it away, or choose another --out")

    def _note(self, name: str, checksum: int) -> None:
        with self._starting_record:
            if not self.record.exists():
                self.record.parent.mkdir(parents=True, exist_ok=True)
                write_text(self.record, _HEADER)
        with self.record.open("a", encoding="ascii") as file:
            file.write(_line(name, checksum))

    def adopt(self, names: list[str]) -> None:
        """Begin the record, with files that are ours by other evidence."""
        self._known = {name: {_checksum(self.folder / name)} for name in names}
        self._rewrite()

    def _rewrite(self) -> None:
        lines = (_line(name, x) for name in sorted(self._known) for x in sorted(self._known[name]))
        self.record.parent.mkdir(parents=True, exist_ok=True)
        write_text(self.record, _HEADER + "".join(lines))

    def move_in(self, source: Path, name: str) -> None:
        """Give a file of ours this name. An equal file that is there already is not touched."""
        path, checksum = self.folder / name, _checksum(source)
        if path.is_file() and filecmp.cmp(source, path, shallow=False):
            source.unlink()
            return
        self.check_free(name)
        self._note(name, checksum)
        path.parent.mkdir(parents=True, exist_ok=True)
        shutil.move(source, path)

    @contextmanager
    def writing(self, name: str) -> Iterator[Path]:
        """Yield a hidden path to write, which becomes the file if the block succeeds."""
        draft = draft_of(self.folder / name)
        draft.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield draft
            self.move_in(draft, name)
        finally:
            draft.unlink(missing_ok=True)

    def write(self, name: str, content: bytes) -> None:
        path = self.folder / name
        if not path.is_file() or path.read_bytes() != content:
            self.check_free(name)
            self._note(name, zlib.crc32(content))
            path.parent.mkdir(parents=True, exist_ok=True)
            with atomic_write(path) as draft:
                draft.write_bytes(content)

    def discard(self, name: str) -> None:
        """Delete one file, if it is ours."""
        if self.owns(name):
            (self.folder / name).unlink()

    def delete(self, is_unwanted: Callable[[str], bool]) -> None:
        """Delete those of our files that are unwanted, and the subfolders that this empties."""
        self.reload()
        unwanted = list(filter(is_unwanted, self._known))
        for name in unwanted:
            self.discard(name)
            draft_of(self.folder / name).unlink(missing_ok=True)
            del self._known[name]
        parents = {parent for name in unwanted for parent in PurePosixPath(name).parents[:-1]}
        for parent in sorted(parents, reverse=True):
            with suppress(OSError):
                (self.folder / parent).rmdir()
        if unwanted:
            self._rewrite()


def _is_inside(name: str) -> bool:
    path = PurePosixPath(name)
    return not path.is_absolute() and ".." not in path.parts
