"""Gathers a request's prompts by frame, and checks them all before any tracking starts."""

import logging
from collections import defaultdict
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import numpy as np

from trt_vos.errors import InputError
from trt_vos.jobs import mask_files
from trt_vos.jobs.given import Given, MarkReader, MaskFile
from trt_vos.jobs.request import Request
from trt_vos.runtime.masks.packed import PackedMask
from trt_vos.runtime.media.sources.contract import Source
from trt_vos.runtime.media.sources.positions import position
from trt_vos.runtime.prompts.label_files import read_any_prompts
from trt_vos.runtime.prompts.prompt import Annotation, Annotations, annotations_of
from trt_vos.runtime.prompts.prompt_file import PromptEntry
from trt_vos.runtime.prompts.writing import annotation_entries, prompts_text
from trt_vos.runtime.propagation.plan import Route
from trt_vos.storage import digest

_log = logging.getLogger(__name__)
_LABELS = (".json", ".txt")  # `--mask` takes such a file as `--prompts` would


class Schedule:
    def __init__(self, request: Request, source: Source, *, is_draft: bool = False) -> None:
        """A draft need not mark any object yet."""
        if request.mask and request.mask.suffix.lower() in _LABELS and not request.prompts_file:
            request = replace(request, mask=None, prompts_file=request.mask)
        self._request, self._source = request, source
        self._reader = MarkReader(request, source)
        self.start = position(source, request.start, "--start") if request.start else 0
        self.end = position(source, request.end, "--end", may_exceed=True) if request.end else None
        if self.end is not None and self.end < self.start:
            raise InputError(f"--end {request.end} comes before --start {request.start}")
        self.names: dict[int, str] = {}
        self.classes: dict[int, str] = {}
        self.marks: dict[int, Annotations] = {}
        self.paths = [request.prompts_file] if request.prompts_file else []  # all that are read
        self._given: dict[int, Given] = defaultdict(Given)

        chosen = position(source, request.frame, "--frame") if request.frame else self.start
        self._add_masks(chosen)
        if request.prompts:
            self._given[chosen].prompts += request.prompts
        self.entries = entries = list(request.entries)
        if request.prompts_file:
            clip, frame = Path(request.video).stem, chosen if request.frame else None
            entries += read_any_prompts(request.prompts_file, source, clip, frame, self.start)
        for entry in entries:
            self._add_entry(entry, chosen)
        self.paths += [file.path for given in self._given.values() for file in given.masks]
        self.detects = request.detect is not None
        given_any = request.mask or request.prompts or request.entries or request.prompts_file
        self.is_unprompted = not (given_any or request.object_masks or self.detects)
        self._drop_outside()
        self.first_marks: dict[int, tuple[int, PackedMask | None]] = {}  # id: frame and mask
        for index, given in sorted(self._given.items()):
            self._set(index, self._reader.marks(index, given, self.first_marks))
        self._warn_of_files_for_objects()
        self.anchor = min((frame for frame, _ in self.first_marks.values()), default=chosen)
        if self.detects:  # any id may turn out to be that of an object which the detector finds
            self.anchor = self.start
            return
        if is_draft:
            return
        self._check_tracked()
        if not self.is_unprompted and not self.first_marks:
            origin = request.mask or request.prompts_file or "the prompt"
            raise InputError(f"{origin} marks no object: it is empty on the frames to be tracked")
        if not self.covers(self.anchor):
            raise InputError(f"--frame {request.frame} is not between --start and --end")

    def covers(self, index: int) -> bool:
        return self.start <= index and (self.end is None or index <= self.end)

    def _add_masks(self, chosen: int) -> None:
        request = self._request
        found = mask_files.one_for_each_object(request.object_masks, chosen)
        if request.mask:
            found += mask_files.placed(request.mask, self._source, chosen, bool(request.frame))
        for index, file in found:
            self._given[index].masks.append(file)

    def _warn_of_files_for_objects(self) -> None:
        """Files such as obj_1.png and obj_2.png look like frames with one object that leaps."""
        if not self._request.mask or len(self.first_marks) != 1:
            return
        stems = (file.path.stem for given in self._given.values() for file in given.masks)
        if any(self._source.index_of(x) is not None for x in stems):
            return
        regions = (x.mask for marks in self.marks.values() for x in marks if x.mask)
        if any(a.shared_area(b) < min(a.area, b.area) / 10 for a, b in pairwise(regions)):
            _log.warning(
                "%s is read as one object on the frames that its files' numbers name; %s",
                *(self._request.mask, mask_files.PER_OBJECT),
            )

    def _add_entry(self, entry: PromptEntry, chosen: int) -> None:
        where = str(self._request.prompts_file)
        given = self._given[
            chosen if entry.frame is None else position(self._source, entry.frame, where)
        ]
        if entry.mask:
            given.masks.append(MaskFile(Path(entry.mask), entry.id, entry.correction))
        if entry.id is None:
            return
        if entry.name:
            self.names[entry.id] = entry.name
        if (
            entry.class_name
            and self.classes.setdefault(entry.id, entry.class_name) != entry.class_name
        ):
            both = f"{self.classes[entry.id]!r} and {entry.class_name!r}"
            raise InputError(f"{where} gives object {entry.id} two classes, {both}")
        if entry.polygons or entry.rle:
            given.outlines.append(entry)
        if entry.remove:
            given.removed.append(entry.id)
        if entry.correction:
            given.corrected.add(entry.id)
        if prompt := entry.prompt:
            given.prompts.append(prompt)

    def _drop_outside(self) -> None:
        outside = [index for index in self._given if not self.covers(index)]
        for index in outside:
            del self._given[index]
        if outside:
            _log.warning(
                "ignoring the prompts of %d frames outside --start and --end", len(outside)
            )

    def _set(self, index: int, marks: Annotations) -> None:
        if marks:
            self.marks[index] = marks
        for mark in marks:
            if mark.starts:
                self.first_marks.setdefault(mark.id, (index, mark.mask))

    def _check_tracked(self) -> None:
        """Find corrections and removals of objects that are not being tracked."""
        origin = self.route().origin
        for step in (1, -1):
            tracked: set[int] = set()
            for index in (x for x in sorted(self.marks)[::step] if (x - origin) * step >= 0):
                for mark in self.marks[index]:
                    is_checked = step < 0 and index == origin
                    if not (mark.starts or mark.id in tracked or is_checked):
                        self._report_untracked(index, mark)
                    tracked -= {mark.id} if mark.removes else set()
                    tracked |= {mark.id} if mark.starts else set()

    def _report_untracked(self, index: int, mark: Annotation) -> None:
        where = f"frame {self._source.name_of(index)}"
        if mark.id in self.first_marks:
            _log.warning(
                "%s: object %d is not tracked there, so its prompt is idle", where, mark.id
            )
        elif mark.removes:
            raise InputError(f"{where} removes object {mark.id}, which is not tracked")
        else:
            raise InputError(f"{where}: object {mark.id} needs a box or a positive point")

    def mark_found(self, labels: np.ndarray, classes: dict[int, str]) -> None:
        """Where the user marked nothing, the objects found on the anchor are its mask."""
        self.classes = classes
        self._set(self.anchor, annotations_of(self._source.size, labels, (), void=False))

    def route(self) -> Route:
        return Route(self.marks, self.start, self._request.forward_only or self.detects)

    @property
    def tried_frame(self) -> int:
        """The one whose marks are tried before anything is written. A stream cannot skip ahead."""
        return self.start if self._source.is_live else self.anchor

    @property
    def mentioned_ids(self) -> set[int]:
        return {*self.names, *self.classes, *(x.id for xs in self.marks.values() for x in xs)}

    @property
    def has_clicks(self) -> bool:
        return any(mark.has_clicks for marks in self.marks.values() for mark in marks)

    def as_prompts(self) -> str:
        """A prompts file of all marks, names and classes, which refers to no other file."""
        described = (
            {"id": x, "name": self.names.get(x), "class": self.classes.get(x)}
            for x in sorted({*self.names, *self.classes})
        )
        return prompts_text([*described, *annotation_entries(self.marks, self._source.size)])

    def fingerprint(self) -> str:
        return digest([self.start, self.end, self.anchor, Route(self.marks).checksums])

    def first_release_fingerprint(self) -> str:
        """That release's run.json has only this one."""
        return digest([[self.start, self.end, *self._reader.first_release_checks], self.anchor])
