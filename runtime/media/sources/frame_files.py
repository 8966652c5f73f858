"""Which of a folder's images are its frames, and in which order."""

import logging
import re
from collections import Counter, defaultdict
from pathlib import Path

from natsort import natsorted, ns

from trt_vos.errors import InputError
from trt_vos.ownership import PRIVATE
from trt_vos.runtime.media.images import FIRST_SUFFIXES, image_files
from trt_vos.runtime.media.writers.layout import FOUND, PREVIEW

_log = logging.getLogger(__name__)
_PLACEHOLDER = re.compile(r"%0?\d*d|#+")
_NOT_FRAMES = re.compile("mask|matte|alpha|label|depth|preview|thumb|overlay")


def _images(folder: Path) -> list[Path]:
    is_result = (folder / PRIVATE).is_dir()  # its pictures then lie beside the frames
    return [x for x in image_files(folder) if not (is_result and x.name in (FOUND, PREVIEW))]


def _in_order(paths: list[Path]) -> list[Path]:
    """A sequence's files in the order of their numbers.

    A dot is a decimal point, unless a number after one ends in 0, as a counter's soon does.
    """
    counts = any(re.search(r"\d\.\d+0(?!\d)", x.stem) for x in paths)
    if counts or not any(re.search(r"\d\.\d", x.stem) for x in paths):
        return paths
    return natsorted(paths, lambda x: x.stem, alg=ns.FLOAT | ns.NOEXP | ns.IGNORECASE)


def _sequences(paths: list[Path]) -> list[list[Path]]:
    """Files whose names differ only in their numbers. The ending counts if two share a name."""
    has_twins = len({x.stem for x in paths}) < len(paths)
    found = defaultdict(list)
    for path in paths:
        pattern = re.sub(r"\d+(\.\d+)?", "#", path.stem.casefold())
        found[pattern, path.suffix.lower() * has_twins].append(path)
    return list(found.values())


def frame_files(folder: Path) -> list[Path]:
    """The main sequence, or all images if most are in none."""
    if not (paths := _images(folder)):
        raise InputError(f"{folder} holds no images; pass a video, or the folder with the frames")
    sequences = _sequences(paths)
    if len(sequences) == 1 or len(paths) / 2 <= sum(len(x) == 1 for x in sequences):
        stem, copies = Counter(path.stem for path in paths).most_common(1)[0]
        if copies > 1:
            raise InputError(f"{folder} holds {copies} images named {stem}; keep one kind in it")
        return _in_order(paths)

    def rank(files: list[Path]) -> tuple[bool, bool, int, int]:
        is_plain = not _NOT_FRAMES.search(files[0].stem.casefold())
        return len(files) > 1, is_plain, len(files), sum(x.stat().st_size for x in files)

    main, *others = sorted(sequences, key=rank, reverse=True)
    main, *others = map(_in_order, [main, *others[:5]])
    _log.warning(
        "the frames of %s are %s; skipping %s. A pattern such as %%04d.png chooses others",
        *(folder, _span(main), ", ".join(map(_span, others))),
    )
    return main


def _span(files: list[Path]) -> str:
    return " to ".join(dict.fromkeys([files[0].name, files[-1].name]))


def is_pattern(path: Path) -> bool:
    """Such as frames/%05d.png or plate.####.exr."""
    return not path.exists() and bool(_PLACEHOLDER.search(path.name)) and path.parent.is_dir()


def files_matching(pattern: Path) -> list[Path]:
    name = re.compile(r"\d+".join(map(re.escape, _PLACEHOLDER.split(pattern.name))))
    if not (paths := [x for x in image_files(pattern.parent) if name.fullmatch(x.name)]):
        raise InputError(f"no image in {pattern.parent} is named like {pattern.name}")
    return paths


def files_by_first_rules(folder: Path) -> list[Path]:
    """A folder's frames by version 1 of the reading rules, which leaves out only lone images."""
    paths = [x for x in _images(folder) if x.suffix.lower() in FIRST_SUFFIXES]
    patterns = {x: re.sub(r"\d+", "#", x.stem.casefold()) for x in paths}
    members = Counter(patterns.values())
    if any("#" in pattern and n > max(1, len(paths) / 2) for pattern, n in members.items()):
        return [x for x in paths if members[patterns[x]] > 1]
    return paths or frame_files(folder)
