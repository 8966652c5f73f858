"""Image files as a clip."""

import functools
import unicodedata
import zlib
from collections.abc import Generator, Sequence
from contextlib import suppress
from fractions import Fraction
from pathlib import Path

import av
import numpy as np

from trt_vos.runtime.masks.labels import rgb_of
from trt_vos.runtime.media.deep import read_deep
from trt_vos.runtime.media.images import last_number, open_image
from trt_vos.runtime.media.sources.reading import Reading
from trt_vos.runtime.media.sources.stills import Still, Stills, still_of
from trt_vos.storage import digest


def _pixel_aspect(path: Path, size: tuple[int, int]) -> Fraction:
    """The shape of an image's pixels when it is upright. They are square unless FFmpeg knows."""
    with (
        suppress(av.FFmpegError),
        av.open(f"file:{path}", options={"pattern_type": "none"}) as file,
    ):
        for stream in file.streams.video[:1]:
            aspect = Fraction(stream.sample_aspect_ratio or 1).limit_denominator(1000)
            return (
                aspect if not stream.height or (stream.height, stream.width) == size else 1 / aspect
            )
    return Fraction(1)


class FrameFolder(Stills):
    def __init__(self, paths: list[Path], reading: Reading | None = None) -> None:
        self.paths = paths
        self._watch(paths)
        self._indices = {unicodedata.normalize("NFC", x.stem): n for n, x in enumerate(paths)}
        numbers = {last_number(x.stem): n for n, x in enumerate(paths)}
        self._numbers = numbers if len(numbers) == len(paths) else {}
        super().__init__(paths[0].parent if len(paths) > 1 else paths[0], len(paths), reading)
        self.pixel_aspect = _pixel_aspect(paths[0], self.size)

    def _stills(self, indices: Sequence[int]) -> Generator[Still, None, None]:
        for path in (self.paths[index] for index in indices):
            if self.reading.is_first:
                yield rgb_of(open_image(path))
            elif deep := read_deep(path):
                yield np.ascontiguousarray(deep.values) if deep.values.dtype == np.uint8 else deep
            else:
                yield still_of(open_image(path))

    def name_of(self, index: int) -> str:
        return self.paths[index].stem

    def file_of(self, index: int) -> Path:
        return self.paths[index]

    def index_of(self, name: str) -> int | None:
        return self._indices.get(unicodedata.normalize("NFC", name))

    def numbered(self, number: int) -> int | None:
        return self._numbers.get(number)

    @functools.cached_property
    def _checksums(self) -> list[tuple[str, int]]:
        return [(path.name, zlib.crc32(path.read_bytes())) for path in self.paths]

    @functools.cached_property
    def fingerprint(self) -> str:
        return digest(self._checksums)

    def fingerprint_of(self, frames: range) -> str:
        return digest(self._checksums[frames.start : frames.stop])
