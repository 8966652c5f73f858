"""Chooses the kind of source for what a user names as a clip."""

import logging
import os
import sys
from collections.abc import Iterable, Sized
from pathlib import Path
from typing import Any

from trt_vos.errors import InputError
from trt_vos.runtime.masks.labels import Picture
from trt_vos.runtime.media.images import FIRST_SUFFIXES, SUFFIXES
from trt_vos.runtime.media.sources.contract import Source
from trt_vos.runtime.media.sources.frame_files import (
    files_by_first_rules,
    files_matching,
    frame_files,
    is_pattern,
)
from trt_vos.runtime.media.sources.frame_folder import FrameFolder
from trt_vos.runtime.media.sources.live import Live, LiveVideo
from trt_vos.runtime.media.sources.reading import Reading
from trt_vos.runtime.media.sources.sequence import PictureSequence, frames_of
from trt_vos.runtime.media.sources.stack import Stack, pages_in
from trt_vos.runtime.media.sources.video import Video
from trt_vos.urls import without_credentials

_log = logging.getLogger(__name__)
Clip = str | os.PathLike[str] | Iterable[Picture]


def _camera(name: str) -> LiveVideo:
    device = name.removeprefix("camera:")
    driver, url = {
        "darwin": ("avfoundation", f"{device}:none"),
        "win32": ("dshow", f"video={device}"),
    }.get(sys.platform, ("v4l2", f"/dev/video{device}"))
    return LiveVideo(name, url, driver)


def _images(paths: list[Path], reading: Reading | None) -> Source:
    pages = [0] if reading and reading.is_first else pages_in(paths[0])
    if len(paths) == 1 and pages != [0]:
        return Stack(paths[0], pages, reading)
    if len(pages) > 1:
        _log.warning(
            "%s has %d frames, but in a folder each file gives its first; pass one file for all",
            *(paths[0], len(pages)),
        )
    return FrameFolder(paths, reading)


def is_on_disk(path: Path) -> bool:
    """Whether it names a clip that can be read again."""
    return path.is_file() or path.is_dir() or is_pattern(path)


def _named(name: str, gpu: int | None, reading: Reading | None) -> Source:
    if "://" in name:
        return LiveVideo(without_credentials(name), name)
    path, is_first = Path(name), reading is not None and reading.is_first
    if path.is_dir():
        return _images((files_by_first_rules if is_first else frame_files)(path), reading)
    if path.is_file():
        is_image = path.suffix.lower() in (FIRST_SUFFIXES if is_first else SUFFIXES) - {".gif"}
        return _images([path], reading) if is_image else Video(name, gpu, reading)
    if path.exists():
        is_camera = name.startswith("/dev/video")
        return LiveVideo(name, name, "v4l2") if is_camera else LiveVideo(name, f"file:{name}")
    if name.startswith("camera:"):
        return _camera(name)
    if name == "-":
        return LiveVideo(name, "pipe:0")
    if is_pattern(path):
        return _images(files_matching(path), reading)
    raise InputError(f"the video {name} does not exist")


def open_source(clip: Clip, gpu: int | None = None, reading: Reading | None = None) -> Source:
    """A file, a folder of frames, a pipe or device, `-` (stdin), `camera:N`, a URL or pictures.

    A `gpu` may decode a video file. `reading` is that of an earlier run, to go on with.
    """
    if isinstance(clip, str | os.PathLike):
        return _named(os.fspath(clip), gpu, reading)
    pictures: Any = clip
    if isinstance(clip, Sized) and hasattr(clip, "__getitem__"):
        return PictureSequence(pictures)
    if not isinstance(clip, Iterable):
        raise InputError(f"a clip must be a path, a URL or frames, not a {type(clip).__name__}")
    return Live("the iterator", frames_of(pictures), on_thread=False)
