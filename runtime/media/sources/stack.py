"""One image file of several frames as a clip: a TIFF stack, or an animation."""

import functools
import logging
import math
from collections.abc import Generator, Sequence
from fractions import Fraction
from pathlib import Path

from PIL import ImageOps

from trt_vos.runtime.media.deep import is_tiff, of_page, open_tiff
from trt_vos.runtime.media.images import FFMPEG_SUFFIXES, opened_image
from trt_vos.runtime.media.sources.contract import Frames
from trt_vos.runtime.media.sources.reading import Reading
from trt_vos.runtime.media.sources.stills import Still, Stills, still_of
from trt_vos.storage import sampled_sha256

_log = logging.getLogger(__name__)
_ANIMATIONS = ("PNG", "WEBP", "AVIF", "GIF")  # a phone's JPEG or HEIC has other pictures, no frames
_HELD_FRAMES = 32


def pages_in(path: Path) -> list[int]:
    """The numbers of a file's pictures that are frames. A TIFF's smaller ones are thumbnails."""
    if path.suffix.lower() in FFMPEG_SUFFIXES:
        return [0]
    if not is_tiff(path):
        with opened_image(path) as image:
            return list(range(getattr(image, "n_frames", 1) if image.format in _ANIMATIONS else 1))
    with open_tiff(path) as tiff:
        shapes, series = [page.shape for page in tiff.pages], tiff.series[0]
        largest = max(shapes, key=math.prod)
        pages = [number for number, shape in enumerate(shapes) if shape == largest]
        if len(pages) < len(shapes):
            _log.warning("skipping %d smaller pictures in %s", len(shapes) - len(pages), path)
        if len(axes := [x for x in series.axes if x not in "YXS"]) > 1:
            _log.warning(
                "%s has the axes %s, and each of its planes is a frame", path, "".join(axes)
            )
        return pages


class Stack(Stills):
    def __init__(self, path: Path, pages: list[int], reading: Reading | None = None) -> None:
        self._path, self._pages, self._is_tiff = path, pages, is_tiff(path)
        self._watch([path])
        super().__init__(path, len(pages), reading)
        if not self._is_tiff:
            with opened_image(path) as image:
                image.load()
                if milliseconds := image.info.get("duration"):
                    self.rate = (1000 / Fraction(milliseconds)).limit_denominator(1001)

    def _stills(self, indices: Sequence[int]) -> Generator[Still, None, None]:
        pages = [self._pages[index] for index in indices]
        if self._is_tiff:
            with open_tiff(self._path) as tiff:
                while pages and (deep := of_page(tiff.pages[pages[0]], self._path)):
                    yield deep
                    pages.pop(0)
        if pages:
            with opened_image(self._path) as image:
                for page in pages:
                    image.seek(page)
                    yield still_of(ImageOps.exif_transpose(image))

    def backward(self, first: int, last: int) -> Frames:
        """An animation decodes only forward."""
        for end in range(last, first - 1, -_HELD_FRAMES):
            yield from reversed(list(self.frames(max(first, end + 1 - _HELD_FRAMES), end)))

    @functools.cached_property
    def fingerprint(self) -> str:
        return sampled_sha256(self._path)
