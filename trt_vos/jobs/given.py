"""Turns the masks, outlines and clicks that were given for one frame into its marks."""

import logging
import zlib
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from trt_vos.errors import InputError
from trt_vos.jobs.request import Request
from trt_vos.runtime.masks.labels import compact, ids_in
from trt_vos.runtime.masks.packed import PackedMask
from trt_vos.runtime.media.sources.contract import Source
from trt_vos.runtime.prompts.mask_reader import MaskReader
from trt_vos.runtime.prompts.prompt import Annotation, Annotations, Prompt, checked, in_order
from trt_vos.runtime.prompts.prompt_file import PromptEntry
from trt_vos.runtime.prompts.shapes import filled

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class MaskFile:
    path: Path
    object_id: int | None = None  # the one that it stands for
    corrects: bool = False
    is_whole: bool = False  # all that it marks is that object


@dataclass
class Given:
    """What the flags and files say of one frame."""

    masks: list[MaskFile] = field(default_factory=list)
    outlines: list[PromptEntry] = field(default_factory=list)  # with polygons or run lengths
    prompts: list[Prompt] = field(default_factory=list)
    removed: list[int] = field(default_factory=list)
    corrected: set[int] = field(default_factory=set)


class MarkReader:
    def __init__(self, request: Request, source: Source) -> None:
        self._request, self._source = request, source
        self._reader = MaskReader(
            source.size,
            request.mask_kind,
            void=request.void,
            inverts=request.inverts_masks,
            pixel_aspect=source.pixel_aspect,
        )
        self.first_release_checks: list[object] = []  # what that release noted of each frame

    def _read(self, file: MaskFile, known: Collection[int]) -> np.ndarray:
        labels = self._reader.read(file.path)
        if file.is_whole and len(ids := ids_in(labels)) != 1:
            raise InputError(f"{file.path} must hold one object of several, but it has {len(ids)}")
        if file.object_id is not None and (labels.any() or file.object_id not in known):
            own = labels == file.object_id if len(ids_in(labels)) > 1 else labels > 0
            if not own.any():
                raise InputError(f"the mask {file.path} does not hold object {file.object_id}")
            labels = compact(own * np.uint16(file.object_id))
        if self._request.first_appearances:
            labels = np.where(np.isin(labels, list(known)), 0, labels)
        return labels

    def _outlined(self, entry: PromptEntry, index: int) -> np.ndarray:
        size = self._source.size
        mask = filled(entry.polygons, size) if entry.polygons else np.zeros(size, bool)
        if entry.rle:
            mask |= self._reader.fit(entry.rle.mask(), Path(self._request.prompts_file or "")) > 0
        if not mask.any():
            raise InputError(
                f"frame {self._source.name_of(index)}: the outline of object {entry.id} holds no "
                f"pixel of the {size[1]}x{size[0]} frame; its coordinates must be pixels"
            )
        return mask

    def marks(self, index: int, given: Given, known: Collection[int]) -> Annotations:
        """`known` are the objects that were marked on earlier frames."""
        size, marks = self._source.size, dict[int, Annotation]()

        def add(object_id: int, mask: np.ndarray) -> None:
            earlier = marks.get(object_id, Annotation(object_id)).mask
            whole = mask | (earlier.mask(size) if earlier else False)
            marks[object_id] = Annotation(object_id, mask=PackedMask.of(whole))

        for entry in given.outlines:
            add(entry.id or 0, self._outlined(entry, index))
        merged, absent = np.zeros(size if given.masks else 0, np.uint8), dict[int, Annotation]()
        for file in given.masks:
            labels = self._read(file, known)
            merged = np.where(labels > 0, labels, merged)
            if known and not labels.any() and not self._request.first_appearances:
                gone = [file.object_id] if file.object_id else sorted(known)
                absent |= {x: Annotation(x, absent=True) for x in gone}
                _log.warning(
                    "%s is empty, so its frame is marked as having no object %s",
                    file.path,
                    ", ".join(map(str, gone)),
                )
            for x in ids_in(labels):
                add(x, labels == x)
                given.corrected |= {x} if file.corrects else set()
        marks = absent | marks
        prompts = _joined(given.prompts, f"frame {self._source.name_of(index)}")
        for mark in (checked(prompt, size) for prompt in prompts):
            marks[mark.id] = marks[mark.id].followed_by(mark) if mark.id in marks else mark
        for x in given.removed:
            marks[x] = replace(marks.get(x, Annotation(x)), removes=True)
        clicks = [{k: x for k, x in vars(prompt).items() if k != "absent"} for prompt in prompts]
        checksum = zlib.crc32(merged.tobytes()) if merged.any() else None
        self.first_release_checks.append([index, checksum, clicks, given.removed])
        return in_order(replace(x, corrects=x.id in given.corrected) for x in marks.values())


def _joined(prompts: list[Prompt], where: str) -> list[Prompt]:
    """One prompt for each object."""
    by_id: dict[int, list[Prompt]] = {}
    for prompt in prompts:
        by_id.setdefault(prompt.id, []).append(prompt)
    joined = []
    for object_id, own in by_id.items():
        if len(boxes := [x.box for x in own if x.box]) > 1:
            raise InputError(f"{where} has two boxes for object {object_id}; give each its own id")
        points = [point for x in own for point in x.points]
        negative = [point for x in own for point in x.negative_points]
        box, absent = next(iter(boxes), None), any(x.absent for x in own)
        joined.append(Prompt(object_id, points, negative, box, absent))
    return joined
