"""Where an export goes. It appears whole or not at all, and replaces only an earlier export."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from trt_vos.errors import InputError
from trt_vos.ownership import OwnedFiles
from trt_vos.results.record import RUN
from trt_vos.runtime.media.writers.movie import is_our_movie
from trt_vos.storage import atomic_folder


def _check_overwrites(out: Path, overwrite: bool) -> None:
    if not overwrite:
        raise InputError(f"{out} exists; pass --overwrite, or choose another --out")


def check_video(out: Path, overwrite: bool) -> None:
    if out.exists():
        if not (out.is_file() and is_our_movie(out)):
            raise InputError(
                f"{out} is not an export of ours; move it away, or choose another --out"
            )
        _check_overwrites(out, overwrite)


def check_folder(out: Path, overwrite: bool) -> None:
    if out.exists() and not out.is_dir():
        raise InputError(f"{out} is a file; for this format, --out must be a folder")
    if out.resolve() in (Path.cwd(), *Path.cwd().parents) or (out / RUN).exists():
        raise InputError(f"an export needs a folder of its own; try --out {out / 'export'}")
    if out.is_dir() and any(out.iterdir()):
        files = OwnedFiles(out)
        for path in out.rglob("*"):
            if (path.is_symlink() or not path.is_dir()) and path != files.record:
                files.check_free(path.relative_to(out).as_posix())
        _check_overwrites(out, overwrite)


@contextmanager
def folder(out: Path, overwrite: bool) -> Iterator[OwnedFiles]:
    def nothing_else() -> list[Path]:
        check_folder(out, overwrite)  # the user may have put files there meanwhile
        return []

    with atomic_folder(out, nothing_else) as draft:
        yield OwnedFiles(draft)
