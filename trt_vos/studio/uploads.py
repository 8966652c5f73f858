"""A video that was dropped on the page. It is kept in its result folder."""

import filecmp
import secrets
import shutil
import time
import unicodedata
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, closing, contextmanager
from itertools import chain, count
from pathlib import Path

import av
from anyio import open_file

from trt_vos.errors import InputError
from trt_vos.runtime.media.sources.contract import Source
from trt_vos.runtime.media.sources.opening import open_source
from trt_vos.storage import draft_folder

# FFmpeg's other formats include playlists, which would make it read other files and URLs.
_FORMATS = "mov,matroska,avi,mpegts,mpeg,mxf,flv,ogg,asf,gif,dv,ivf,yuv4mpegpipe,h264,hevc"
_CHECKING_SECONDS = 2


def _file_name(given: str) -> str:
    """What the browser sends is only a title, never a place."""
    letters = unicodedata.normalize("NFC", given)
    # Letters, their accents and numbers stay, in any script.
    safe = (x if unicodedata.category(x)[0] in "LMN" or x in " .()+-" else "_" for x in letters)
    stem, _, ending = "".join(safe).rpartition(".")
    return f"{(stem or ending).strip(' .')[:50] or 'clip'}.{ending[:8] if stem else 'video'}"


@asynccontextmanager
async def received(name: str, body: AsyncIterator[bytes], folder: Path) -> AsyncIterator[Path]:
    """The video, in a hidden subfolder that goes away with the block."""
    with draft_folder(folder / f"upload-{secrets.token_hex(4)}") as work:
        work.mkdir()
        path = work / _file_name(name)
        async with await open_file(path, "wb") as file:
            async for chunk in body:
                await file.write(chunk)
        yield path


def _container(path: Path) -> av.container.InputContainer:
    return av.open(
        f"file:{path}", options={"format_whitelist": _FORMATS}, metadata_errors="replace"
    )


@contextmanager
def checked_video(path: Path) -> Iterator[Source]:
    """The upload as a clip. Errors name the file as its sender knows it."""
    try:
        with _container(path) as container:
            has_picture = bool(container.streams.video)
    except (av.FFmpegError, ValueError) as error:
        raise InputError(
            f"{path.name} is not a video, or was not copied or recorded to its end; "
            "drop a whole MP4, MOV, MKV or WebM file"
        ) from error
    if not has_picture:
        raise InputError(f"{path.name} has no picture; drop a video")
    try:
        with closing(open_source(path)) as source:
            yield source
    except InputError as error:
        raise InputError(str(error).replace(str(path), path.name)) from error


def is_damaged(source: Source) -> bool:
    """Whether its index reaches beyond the file's end, or some seconds of decoding fail."""
    assert source.file is not None
    with _container(source.file) as container:
        index = container.streams.video[0].index_entries
        if len(index) and index[-1].pos + index[-1].size > source.file.stat().st_size:
            return True
    deadline = time.monotonic() + _CHECKING_SECONDS
    with closing(source.count_to(None)) as frames:
        for _ in frames:
            if time.monotonic() > deadline:
                break
    return source.problem is not None


def placed(upload: Path, parent: Path, first_choice: Path | None) -> Path:
    """Move it into a result folder of its own, or find the one that holds it already."""
    names = chain([upload.stem], (f"{upload.stem}-{number}" for number in count(2)))
    folders = chain(filter(None, [first_choice]), (parent / f"{name}-vos" for name in names))
    while True:
        path = next(folders) / upload.name
        if path.is_file() and filecmp.cmp(upload, path, shallow=False):
            return path
        if not path.parent.exists() or (path.parent.is_dir() and not any(path.parent.iterdir())):
            path.parent.mkdir(exist_ok=True)
            return Path(shutil.move(upload, path))
