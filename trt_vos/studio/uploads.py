"""A video that was dropped on the page. It is kept in its result folder."""

import filecmp
import re
import secrets
import shutil
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from itertools import chain, count
from pathlib import Path

import av
from anyio import open_file

from trt_vos.errors import InputError
from trt_vos.storage import draft_folder

# FFmpeg's other formats include playlists, which would make it read other files and URLs.
_FORMATS = "mov,matroska,avi,mpegts,mpeg,mxf,flv,ogg,asf,gif,dv,ivf,yuv4mpegpipe,h264,hevc"


def _file_name(given: str) -> str:
    """What the browser sends is only a title, never a place."""
    stem, _, ending = re.sub(r"[^\w .()+-]", "_", given).rpartition(".")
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


def check_is_video(path: Path) -> None:
    try:
        av.open(
            f"file:{path}", options={"format_whitelist": _FORMATS}, metadata_errors="replace"
        ).close()
    except (av.FFmpegError, ValueError) as error:
        raise InputError(
            f"{path.name} is not a video that can be dropped here, such as MP4, MOV, MKV or WebM; "
            "give a folder of frames to `trt-vos studio`"
        ) from error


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
