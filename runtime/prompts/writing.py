"""Marks as a prompts file, from which `infer` reads the very same marks."""

import functools
import json
from collections.abc import Iterable, Iterator
from typing import Any

from trt_vos.runtime.masks import rle
from trt_vos.runtime.masks.packed import PackedMask
from trt_vos.runtime.prompts.prompt_file import FORMAT
from trt_vos.runtime.prompts.prompt_set import AnnotationsByFrame

Fields = dict[str, Any]  # of one entry


@functools.lru_cache(4096)  # the studio writes all masks again after each edit
def _run_lengths(region: PackedMask, size: tuple[int, int]) -> rle.Rle:
    return rle.encode(region.mask(size))


def annotation_entries(marks: AnnotationsByFrame, size: tuple[int, int]) -> Iterator[Fields]:
    for index in sorted(marks):
        for mark in marks[index]:
            where = {"frame": index, "id": mark.id}
            said = {
                "points": mark.points,
                "negative_points": mark.negative_points,
                "box": mark.box,
                "rle": mark.mask and _run_lengths(mark.mask, size),
                "absent": mark.absent,
            }
            correction = {"correction": True} if mark.corrects else {}
            if mark.removes:
                yield where | {"remove": True} | correction
            if any(said.values()):
                yield where | {name: x for name, x in said.items() if x} | correction


def prompts_text(entries: Iterable[Fields]) -> str:
    """One entry on each line, with no empty fields."""
    filled = ({name: x for name, x in entry.items() if x or name == "frame"} for entry in entries)
    lines = ",".join(f"\n  {json.dumps(entry)}" for entry in filled)
    return f'{{"format": {FORMAT}, "prompts": [{lines}\n]}}\n'
