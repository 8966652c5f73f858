"""Gathers clicks, mask files, prompt files and label files by frame, and makes them prompts."""

import logging
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np

from trt_vos.errors import InputError, naming_frame
from trt_vos.runtime.masks.labels import MAX_OBJECTS, compact, ids_in
from trt_vos.runtime.media.sources.contract import Source
from trt_vos.runtime.media.sources.positions import position
from trt_vos.runtime.prompts.label_files import read_any_prompts
from trt_vos.runtime.prompts.mask_files import MaskFile
from trt_vos.runtime.prompts.mask_reader import MaskReader
from trt_vos.runtime.prompts.prompt import Annotation, Prompt, checked, combined, from_labels
from trt_vos.runtime.prompts.prompt_file import PromptEntry
from trt_vos.runtime.prompts.prompt_set import Layer, ObjectInfo, PromptSet

_log = logging.getLogger(__name__)
_Input = Prompt | PromptEntry | MaskFile


class PromptGatherer:
    """Collects a command's inputs by frame.

    Each input has an origin: the name of the file or flag that it came from.

    With `first_appearances`, only each object's first mask counts, as in benchmarks.
    """

    def __init__(
        self, source: Source, masks: MaskReader | None = None, first_appearances: bool = False
    ) -> None:
        self._source, self._first_appearances = source, first_appearances
        self._masks = masks or MaskReader(source.size, pixel_aspect=source.pixel_aspect)
        self._inputs: dict[int, list[tuple[str, _Input]]] = defaultdict(list)
        self._objects: dict[str, dict[int, ObjectInfo]] = defaultdict(dict)
        self.paths: list[Path] = []  # of the files that are read

    def add(self, origin: str, index: int, given: _Input) -> None:
        self._inputs[index].append((origin, given))
        if isinstance(given, MaskFile):
            self.paths.append(given.path)

    def _describe(self, origin: str, info: ObjectInfo, where: Path) -> None:
        known = self._objects[origin].get(info.id, ObjectInfo(info.id))
        if info.class_name and known.class_name not in (None, info.class_name):
            both = f"{known.class_name!r} and {info.class_name!r}"
            raise InputError(f"{where} gives object {info.id} two classes, {both}")
        if (info := known.followed_by(info)) != known:
            self._objects[origin][info.id] = info

    def add_file(self, path: Path, clip: str, start: int, chosen: int | None = None) -> None:
        """Add a prompts file or labels. Entries with no frame are on `chosen`, or on `start`."""
        origin, default = str(path.resolve()), start if chosen is None else chosen
        self.paths.append(path)
        for x in read_any_prompts(path, self._source, clip, chosen, start):
            index = default if x.frame is None else position(self._source, x.frame, str(path))
            if x.mask:
                self.add(origin, index, MaskFile(Path(x.mask), x.id, x.correction))
            if x.id is not None:
                self._describe(origin, x.info, path)
            if x.has_clicks or x.polygons or x.rle or x.absent or x.remove:
                self.add(origin, index, x)

    def _mask_parts(self, file: MaskFile, known: set[int]) -> list[Annotation]:
        labels = self._masks.read(file.path)
        if file.is_whole and len(ids := ids_in(labels)) != 1:
            raise InputError(f"{file.path} must hold one object of several, but it has {len(ids)}")
        if file.object_id is not None and (labels.any() or file.object_id not in known):
            own = labels == file.object_id if len(ids_in(labels)) > 1 else labels > 0
            if not own.any():
                raise InputError(f"the mask {file.path} does not hold object {file.object_id}")
            labels = compact(own * np.uint16(file.object_id))
        if self._first_appearances:
            return [x for x in from_labels(labels) if x.id not in known]
        if known and not labels.any():
            gone = [file.object_id] if file.object_id else sorted(known)
            _log.warning(
                "%s is empty, so its frame is marked as having no object %s",
                *(file.path, ", ".join(map(str, gone))),
            )
            return [Annotation(x, absent=True) for x in gone]
        return [replace(x, corrects=file.corrects) for x in from_labels(labels)]

    def _check_count(self, index: int) -> None:
        """Refuse too many objects before the work of making their masks."""
        inputs = (x for _, x in self._inputs[index] if not isinstance(x, MaskFile))
        marks = (x for x in inputs if isinstance(x, Prompt) or x.has_clicks or x.has_mask)
        if (count := len({x.id for x in marks})) > MAX_OBJECTS:
            raise InputError(
                f"frame {self._source.name_of(index)} has prompts for {count} objects, and at most "
                f"{MAX_OBJECTS} can be tracked at one time"
            )

    def _parts(self, index: int, known: set[int]) -> list[tuple[str, Annotation]]:
        """All that is said of a frame, with its origin. The `known` objects started before it."""
        parts: list[tuple[str, Annotation]] = []
        emptied: list[tuple[str, Annotation]] = []
        for origin, given in self._inputs[index]:
            if isinstance(given, MaskFile):
                for x in self._mask_parts(given, known):
                    (emptied if x.absent else parts).append((origin, x))
                continue
            with naming_frame(self._source.name_of(index)):
                if isinstance(given, Prompt):
                    parts.append((origin, checked(given, self._source.size)))
                    continue
                path = Path(origin)
                found = given.parts(self._source.size, lambda x: self._masks.fit(x, path))  # noqa: B023
                parts += [(origin, x) for x in found]
        mentioned = {x.id for _, x in parts}
        return parts + [(origin, x) for origin, x in emptied if x.id not in mentioned]

    def layers(self, span: PromptSet, first_frames: Mapping[int, int]) -> list[Layer]:
        """The prompts on the frames that `span` covers, grouped by their origins.

        `first_frames` are those of the objects that a result holds already.
        """
        if outside := [index for index in self._inputs if not span.covers(index)]:
            _log.warning("ignoring the prompts of %d frames outside the range", len(outside))
        groups: dict[tuple[str, ...], dict[tuple[int, int], Annotation]] = defaultdict(dict)
        known: set[int] = set()
        for index in sorted(filter(span.covers, self._inputs)):
            if not self._first_appearances:
                known |= {x for x, first in first_frames.items() if first < index}
            self._check_count(index)
            parts = self._parts(index, known)
            with naming_frame(self._source.name_of(index)):
                annotations = combined((x for _, x in parts), self._source.size)
            for x in annotations:
                origins = sorted({origin for origin, part in parts if part.id == x.id})
                groups[tuple(origins)][index, x.id] = x
            known |= {x.id for x in annotations if x.starts}
        described: dict[tuple[str, ...], dict[int, ObjectInfo]]
        described = {(origin,): objects for origin, objects in self._objects.items()}
        return [
            Layer(origins, PromptSet(described.get(origins, {})).changed(groups[origins]))
            for origins in sorted({*groups, *described})
        ]


def read_prompt_set(path: Path, source: Source, clip: str = "") -> PromptSet:
    """All the prompts in one prompts file, or in a file or folder of labels."""
    gatherer = PromptGatherer(source)
    gatherer.add_file(path, clip, 0)
    return next((x.prompts for x in gatherer.layers(PromptSet(), {})), PromptSet())
