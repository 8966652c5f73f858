"""Pictures that the caller holds, as a clip."""

from collections.abc import Iterable, Iterator, Sequence

from trt_vos.errors import InputError
from trt_vos.runtime.inference.pixels import Rgb
from trt_vos.runtime.masks.labels import Picture, as_frame
from trt_vos.runtime.media.sources.contract import Frame, Frames, Source, numeral


def _frame(index: int, picture: Picture, size: tuple[int, ...] | None) -> Frame:
    rgb = as_frame(picture)
    if size and rgb.shape[:2] != size:
        raise InputError(
            f"frame {index} is {rgb.shape[1]}x{rgb.shape[0]}, but the first is "
            f"{size[1]}x{size[0]}; all frames must be of one size"
        )
    return Frame(index, numeral(index), Rgb(rgb), index / Source.rate)


def frames_of(pictures: Iterable[Picture]) -> Iterator[Frame]:
    """Frames from a caller's pictures.

    Each is a copy, since a camera's library may fill one array again and again.
    """
    size = None
    for index, picture in enumerate(pictures):
        frame = _frame(index, as_frame(picture).copy(), size)
        size = frame.pixels.size
        yield frame


class PictureSequence(Source):
    def __init__(self, pictures: Sequence[Picture]) -> None:
        if not len(pictures):
            raise InputError("the clip holds no frames")
        self._pictures = pictures
        self.count = len(pictures)
        self.size = as_frame(pictures[0]).shape[:2]

    def _read(self, indices: range) -> Frames:
        return (_frame(index, self._pictures[index], self.size) for index in indices)

    def frames(self, first: int = 0, last: int | None = None) -> Frames:
        return self._read(range(len(self._pictures))[first : None if last is None else last + 1])

    def backward(self, first: int, last: int) -> Frames:
        return self._read(range(len(self._pictures))[first : last + 1][::-1])
