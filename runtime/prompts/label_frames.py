"""Which of a data set's labelled images are this clip's, and on which of its frames they lie."""

import logging
import re
from collections.abc import Callable
from pathlib import Path

from trt_vos.errors import InputError
from trt_vos.runtime.media.images import last_number
from trt_vos.runtime.media.sources.contract import Source
from trt_vos.runtime.prompts.labelled_image import LabelledImage

_log = logging.getLogger(__name__)
SPLITS = ("train", "val", "valid", "test")
ROBOFLOW = re.compile(r"(_(jpe?g|png|bmp|webp))?\.rf\.\w+$", re.I)  # what it adds to a name
_VIDEO_ENDING = r"[\W_](mp4|m4v|mov|mkv|webm|avi|mpe?g|mts|wmv)"
# What may stand between the name of a video and the number of its frame.
_FILLER = re.compile(rf"({_VIDEO_ENDING})?([\W_]+(frame|image|img|f))?[\W_]*$", re.I)


def _name(image: LabelledImage) -> str:
    return ROBOFLOW.sub("", image.image)


def _plain(name: str) -> str:
    """A video's name as tools pass it on: they change its punctuation, and may keep its ending."""
    return re.sub(r"[\W_]+", "-", _FILLER.sub("", name)).casefold()


def _prefix(image: LabelledImage) -> str:
    """What an image's name has before its number."""
    return _plain(re.sub(r"\d+\D*$", "", _name(image)))


def _position(image: LabelledImage, source: Source) -> int | None:
    index, number = source.index_of(_name(image)), last_number(_name(image))
    return source.numbered(number) if index is None and number is not None else index


def lone_frame(
    image: LabelledImage, source: Source, clip: str, frame: int | None, start: int
) -> int:
    """The frame of one image's labels. As for a mask, its name counts only among image files."""
    named = None if image.image == clip else _position(image, source)
    if frame is not None or named is None:
        return start if frame is None else frame
    if source.file_of(0) is None and named != start:  # tools number the first frame 0 or 1
        _log.warning("%s is put on frame %d; --frame chooses another", image.file, start)
    return named if source.file_of(0) else start


def _is_a_file_of(source: Source, image: LabelledImage) -> bool:
    return bool(source.file_of(0)) and source.index_of(_name(image)) is not None


def _own(path: Path, images: list[LabelledImage], source: Source, clip: str) -> list[LabelledImage]:
    """The images that are named after the clip or its frames, or else all, if of one clip."""
    tests: list[Callable[[LabelledImage], bool]] = [
        lambda x: _plain(clip) in map(_plain, x.folders),
        lambda x: _is_a_file_of(source, x),
        lambda x: _prefix(x) == _plain(clip),
    ]
    images = [x for x in images if tests[1](x) or last_number(_name(x)) is not None]
    for test in tests:
        images = list(filter(test, images)) or images
    folders = {"/".join(y for y in x.folders if y not in SPLITS) for x in images} - {""}
    prefixes = {_prefix(x) for x in images if not _is_a_file_of(source, x)}
    if len(clips := sorted(folders if len(folders) > 1 else prefixes)) > 1:
        raise InputError(
            f"{path} labels several clips ({', '.join(map(repr, clips[:5]))}), and their names do "
            f"not say which is {clip!r}; give the clip its name in the set, or keep only its labels"
        )
    names_video = clips and re.search(rf"{_VIDEO_ENDING}[\W_]", _name(images[0]), re.I)
    if names_video and not folders and clips != [_plain(clip)]:
        _log.warning("%s labels a video called %r, and this one is %r", path, clips[0], clip)
    return images


def _first_number(path: Path, numbers: set[int], example: str, source: Source, clip: str) -> int:
    """Whether a set's numbers for the frames begin at 0 or at 1."""
    if 0 in numbers:
        return 0
    is_from_ultralytics = re.fullmatch(rf"{re.escape(clip)}_[1-9]\d*\.txt", example)
    if is_from_ultralytics or max(numbers) == source.listed_count():
        return 1
    if 1 in numbers and not source.file_of(0) and not ROBOFLOW.search(Path(example).stem):
        _log.warning(
            "%s has no image 0, and its image 1 is put on the clip's second frame; if it is of the "
            "first, number the images from 0",
            path,
        )
    return 0


def _positions(
    path: Path, images: list[LabelledImage], source: Source, clip: str
) -> list[int | None]:
    if not images or _is_a_file_of(source, images[0]):
        return [_position(x, source) for x in images]
    numbers = [last_number(_name(x)) or 0 for x in images]
    if source.numbered(0) != 0 and 0 not in numbers:  # both go by the numbers of the same files
        return [source.numbered(x) for x in numbers]
    example = images[numbers.index(min(numbers))].image + images[0].file.suffix
    first = _first_number(path, {*numbers}, example, source, clip)
    if source.numbered(0) == 0:
        return [source.numbered(x - first) for x in numbers]
    return [x if x < (source.count or 0) else None for x in numbers]


def by_frame(
    path: Path, images: list[LabelledImage], source: Source, clip: str
) -> dict[int, LabelledImage]:
    """This clip's images that have labels, in the order of their frames."""
    images = _own(path, images, source, clip)
    found: dict[int, LabelledImage] = {}
    unplaced = []
    for index, image in zip(_positions(path, images, source, clip), images, strict=True):
        if index in found:
            raise InputError(
                f"{path}: the images {found[index].image} and {image.image} are both named "
                f"after frame {source.name_of(index)}; keep only this clip's"
            )
        if image.shapes and index is None:
            unplaced.append(image.image)
        elif image.shapes and index is not None:
            found[index] = image
    if not found:
        raise InputError(f"{path} labels no image named after a frame, such as {source.name_of(0)}")
    if unplaced:
        message = "%s: skipping %d images that are named after no frame, such as %s"
        _log.warning(message, path, len(unplaced), unplaced[0])
    return dict(sorted(found.items()))
