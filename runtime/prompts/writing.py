"""A `PromptSet` as a prompts file that refers to no other file, and reads back the same."""

import functools
import json
from collections.abc import Iterator
from typing import Any

from trt_vos.runtime.masks import rle
from trt_vos.runtime.masks.packed import PackedMask
from trt_vos.runtime.prompts.prompt_file import FORMAT
from trt_vos.runtime.prompts.prompt_set import PromptSet


@functools.lru_cache(4096)  # the studio writes all masks again after each edit
def _run_lengths(packed: PackedMask, size: tuple[int, int]) -> rle.Rle:
    return rle.encode(packed.mask(size))


def _filled(fields: dict[str, Any]) -> dict[str, Any]:
    return {name: x for name, x in fields.items() if x}


def _entries(prompts: PromptSet, size: tuple[int, int]) -> Iterator[dict[str, Any]]:
    for _, info in sorted(prompts.objects.items()):
        said = {"name": info.name, "class": info.class_name, "colour": info.colour}
        frames = {"absent_frames": info.absent_frames, "reviewed_frames": info.reviewed_frames}
        if said := _filled(said | {"hidden": info.hidden} | frames):
            yield {"id": info.id} | said
    for index in sorted(prompts.annotations):
        for x in prompts.annotations[index]:
            where, how = {"frame": index, "id": x.id}, _filled({"correction": x.corrects})
            clicks = {"points": x.points, "negative_points": x.negative_points, "box": x.box}
            rest = {"rle": x.mask and _run_lengths(x.mask, size), "absent": x.absent}
            if x.removes:
                yield where | {"remove": True} | how | _filled({"found": x.score})
            if said := _filled(clicks | rest):
                since = {} if x.since is None else {"since": x.since}
                yield where | said | how | _filled({"found": x.score}) | since


def prompts_text(prompts: PromptSet, size: tuple[int, int]) -> str:
    """The file's text, with one entry on each line."""
    lines = ",".join(f"\n  {json.dumps(entry)}" for entry in _entries(prompts, size))
    return f'{{"format": {FORMAT}, "prompts": [{lines}\n]}}\n'
