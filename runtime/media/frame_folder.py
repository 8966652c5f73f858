"""A folder of images as a clip."""

import logging
import re
import unicodedata
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator
from fractions import Fraction
from pathlib import Path

import numpy as np

from trt_vos.errors import InputError
from trt_vos.runtime.media.images import image_files, last_number, open_image
from trt_vos.runtime.media.source import Frame
from trt_vos.storage import digest

_log = logging.getLogger(__name__)


def _pattern(path: Path) -> str:
    return re.sub(r"\d+", "#", path.stem.casefold())


def _frame_files(folder: Path) -> list[Path]:
    paths = image_files(folder)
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
    image = open_image(path)
    if image.mode.startswith("I"):  # 16-bit grey, which Pillow would clip
        return np.repeat((np.asarray(image) >> 8).astype(np.uint8)[..., None], 3, axis=2)
    return np.asarray(image if image.mode == "RGB" else image.convert("RGBA").convert("RGB"))


class FrameFolder:
    rate = Fraction(24)
    pixel_aspect = Fraction(1)
    is_live = False
    problem: str | None = None

    def __init__(self, path: Path) -> None:
        """`path` is a folder, or one image."""
        self._paths = _frame_files(path) if path.is_dir() else [path]
        self._indices = {unicodedata.normalize("NFC", x.stem): n for n, x in enumerate(self._paths)}
        numbers = {last_number(x.stem): n for n, x in enumerate(self._paths)}
        self._numbers = numbers if len(numbers) == len(self._paths) else {}
        self.count: int | None = len(self._paths)
        self.size: tuple[int, int] = _rgb(self._paths[0]).shape[:2]

    def _read(self, indices: Iterable[int]) -> Iterator[Frame]:
        for index in indices:
            path = self._paths[index]
            rgb = _rgb(path)
            if rgb.shape[:2] != self.size:
                raise InputError(
                    f"{path} is {rgb.shape[1]}x{rgb.shape[0]}, but {self._paths[0].name} is "
                    f"{self.size[1]}x{self.size[0]}; all frames must be of one size"
                )
            yield Frame(index, path.stem, rgb, index / self.rate)

    def frames(self, start: int = 0) -> Iterator[Frame]:
        return self._read(range(start, len(self._paths)))

    def backward(self, first: int, last: int) -> Iterator[Frame]:
        return self._read(range(last, first - 1, -1))

    def name_of(self, index: int) -> str:
        return self._paths[index].stem

    def index_of(self, name: str) -> int | None:
        return self._indices.get(unicodedata.normalize("NFC", name))

    def numbered(self, number: int) -> int | None:
        return self._numbers.get(number)

    def fingerprint(self) -> str:
        return digest([(path.name, zlib.crc32(path.read_bytes())) for path in self._paths])
