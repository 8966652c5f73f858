"""A folder of images as a clip."""

import functools
import logging
import re
import unicodedata
import zlib
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import av
import numpy as np

from trt_vos.errors import InputError
from trt_vos.ownership import PRIVATE
from trt_vos.runtime.labels import rgb_of
from trt_vos.runtime.media.images import image_files, last_number, open_image
from trt_vos.runtime.media.sinks.layout import FOUND, PREVIEW
from trt_vos.runtime.media.sources.contract import Frame, Frames, Pictures, Source
from trt_vos.runtime.media.threads import read_ahead
from trt_vos.storage import digest

_log = logging.getLogger(__name__)


def _pattern(path: Path) -> str:
    return re.sub(r"\d+", "#", path.stem.casefold())


def _frame_files(folder: Path) -> list[Path]:
    is_result = (folder / PRIVATE).is_dir()  # its pictures then lie beside the frames
    paths = [x for x in image_files(folder) if not (is_result and x.name in (FOUND, PREVIEW))]
    if not paths:
        raise InputError(f"{folder} holds no images; pass a video, or the folder with the frames")
    patterns = Counter(map(_pattern, paths))
    pattern, members = patterns.most_common(1)[0]
    # A lone image beside a numbered sequence, such as a mask or a poster, is not a frame.
    if "#" in pattern and members > max(1, len(paths) / 2):
        strays = {path for path in paths if patterns[_pattern(path)] == 1}
        if strays:
            names = ", ".join(sorted(path.name for path in strays)[:5])
            _log.warning("skipping %s in %s: not named like the frames", names, folder)
        paths = [path for path in paths if path not in strays]
    stem, copies = Counter(path.stem for path in paths).most_common(1)[0]
    if copies > 1:
        raise InputError(f"{folder} holds {copies} images named {stem}; keep one kind in it")
    return paths


def _rgb(path: Path) -> np.ndarray:
    return rgb_of(open_image(path))


def _deep_picture(path: Path) -> av.VideoFrame | None:
    """RGB of more than 8 bits, of which Pillow would keep 8."""
    with suppress(av.FFmpegError), path.open("rb") as file, av.open(file, "r") as container:
        for picture in container.decode(video=0):
            if picture.format.components[0].bits > 8:
                return picture.reformat(format="rgb48le")
    return None


class FrameFolder(Source):
    def __init__(self, path: Path) -> None:
        """`path` is a folder, or one image."""
        self.paths = _frame_files(path) if path.is_dir() else [path]
        self._indices = {unicodedata.normalize("NFC", x.stem): n for n, x in enumerate(self.paths)}
        numbers = {last_number(x.stem): n for n, x in enumerate(self.paths)}
        self._numbers = numbers if len(numbers) == len(self.paths) else {}
        self.count = len(self.paths)
        self.size = _rgb(self.paths[0]).shape[:2]

    def _read(self, indices: Iterable[int]) -> Frames:
        for index in indices:
            path = self.paths[index]
            rgb = _rgb(path)
            if rgb.shape[:2] != self.size:
                raise InputError(
                    f"{path} is {rgb.shape[1]}x{rgb.shape[0]}, but {self.paths[0].name} is "
                    f"{self.size[1]}x{self.size[0]}; all frames must be of one size"
                )
            yield Frame(index, path.stem, rgb, index / self.rate)

    def frames(self, first: int = 0, last: int | None = None) -> Frames:
        indices = range(len(self.paths))[first : None if last is None else last + 1]
        return read_ahead(self._read(indices))

    def backward(self, first: int, last: int) -> Frames:
        return read_ahead(self._read(range(len(self.paths))[first : last + 1][::-1]))

    def pictures(self, first: int, last: int) -> Pictures:
        deep = _deep_picture(self.paths[first])
        if deep is None or (deep.height, deep.width) != self.size:
            yield from super().pictures(first, last)
            return
        for index in range(first, last + 1):
            picture = _deep_picture(self.paths[index])
            yield from [(picture, index / self.rate)] if picture else super().pictures(index, index)

    def name_of(self, index: int) -> str:
        return self.paths[index].stem

    def file_of(self, index: int) -> Path:
        return self.paths[index]

    def index_of(self, name: str) -> int | None:
        return self._indices.get(unicodedata.normalize("NFC", name))

    def numbered(self, number: int) -> int | None:
        return self._numbers.get(number)

    @functools.cached_property
    def fingerprint(self) -> str:
        return digest([(path.name, zlib.crc32(path.read_bytes())) for path in self.paths])
