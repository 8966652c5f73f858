"""What clips of still pictures share: folders of images, and files of several."""

from abc import abstractmethod
from collections.abc import Generator, Sequence
from contextlib import closing, suppress

import av
import numpy as np
from PIL import Image

from trt_vos.errors import InputError
from trt_vos.runtime.inference.pixels import Rgb
from trt_vos.runtime.masks.labels import rgb_of
from trt_vos.runtime.media.deep import Deep
from trt_vos.runtime.media.levels import SAMPLED_FRAMES, as_rgb, levels_of
from trt_vos.runtime.media.sources.contract import Frame, Frames, Pictures, Source
from trt_vos.runtime.media.sources.reading import Reading
from trt_vos.runtime.media.threads import read_ahead

Still = np.ndarray | Deep  # the former is uint8 [H, W, 3]
_SIXTEEN_BITS = (0, 65536)


def still_of(image: Image.Image) -> Still:
    return Deep(np.atleast_3d(np.asarray(image))) if image.mode[0] in "IF" else rgb_of(image)


class Stills(Source):
    count: int

    def __init__(self, name: object, count: int, reading: Reading | None) -> None:
        self.count, self.reading = count, reading or Reading()
        (first,) = self._stills([0])
        self.size = (first.values if isinstance(first, Deep) else first).shape[:2]
        if isinstance(first, Deep) and reading is None:
            self.reading = Reading(levels=levels_of(self._samples(), name))

    @abstractmethod
    def _stills(self, indices: Sequence[int]) -> Generator[Still, None, None]: ...

    def _samples(self) -> Generator[Deep, None, None]:
        for index in sorted({*np.linspace(0, self.count - 1, SAMPLED_FRAMES, dtype=int).tolist()}):
            with suppress(InputError):  # a faulty frame is named when tracking comes to it
                yield from (x for x in self._stills([index]) if isinstance(x, Deep))

    def _rgb(self, index: int, still: Still, dtype: type[np.uint8 | np.uint16]) -> np.ndarray:
        levels = self.reading.levels or _SIXTEEN_BITS
        rgb = as_rgb(still, levels, dtype) if isinstance(still, Deep) else still
        if rgb.shape[:2] != self.size:
            raise InputError(
                f"{self.file_of(index) or f'frame {index}'} is {rgb.shape[1]}x{rgb.shape[0]}, but "
                f"the first is {self.size[1]}x{self.size[0]}; all frames must be of one size"
            )
        return rgb

    def _read(self, indices: range) -> Frames:
        with closing(self._stills(indices)) as stills:
            for index, still in zip(indices, stills, strict=True):
                rgb = self._rgb(index, still, np.uint8)
                yield Frame(index, self.name_of(index), Rgb(rgb), index / self.rate)

    def frames(self, first: int = 0, last: int | None = None) -> Frames:
        return read_ahead(self._read(range(self.count)[first : None if last is None else last + 1]))

    def backward(self, first: int, last: int) -> Frames:
        return read_ahead(self._read(range(self.count)[first : last + 1][::-1]))

    def pictures(self, first: int, last: int) -> Pictures:
        indices = range(self.count)[first : last + 1]
        with closing(read_ahead(self._stills(indices))) as stills:
            for index, still in zip(indices, stills, strict=True):
                rgb = self._rgb(index, still, np.uint16)
                form = "rgb24" if rgb.dtype == np.uint8 else "rgb48le"
                yield av.VideoFrame.from_ndarray(rgb, form), index / self.rate
