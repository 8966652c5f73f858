"""Keeps the document on disk after each edit: as a prompts file, and its history beside that."""

import logging
import zlib
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from itertools import count
from pathlib import Path
from typing import TypeVar

from pydantic import ConfigDict, with_config

from trt_vos import formats
from trt_vos.errors import Damaged
from trt_vos.ownership import PRIVATE
from trt_vos.runtime.media.sources.contract import Source
from trt_vos.runtime.prompts.prompt import Annotations
from trt_vos.runtime.prompts.writing import prompts_text
from trt_vos.storage import atomic_write
from trt_vos.studio.document import ObjectInfo, PromptSet

FORMAT = 1
PROMPTS, NOTES = "prompts.json", f"{PRIVATE}/studio.json"
_MAX_STEPS = 500
_log = logging.getLogger(__name__)
_Value = TypeVar("_Value")


def _changes(old: Mapping[int, _Value], new: Mapping[int, _Value]) -> dict[int, _Value | None]:
    return {x: new.get(x) for x in sorted({*old, *new}) if old.get(x) != new.get(x)}


def _changed(old: Mapping[int, _Value], changes: Mapping[int, _Value | None]) -> dict[int, _Value]:
    return {x: value for x, value in {**old, **changes}.items() if value is not None}


@dataclass(frozen=True)
class Step:
    """From one document to another."""

    frame: int | None  # the one that was edited
    objects: dict[int, ObjectInfo | None]
    marks: dict[int, Annotations | None]
    start: int
    end: int | None

    @classmethod
    def between(cls, old: PromptSet, new: PromptSet, frame: int | None) -> "Step":
        objects, marks = _changes(old.objects, new.objects), _changes(old.marks, new.marks)
        return cls(frame, objects, marks, new.start, new.end)

    def applied(self, old: PromptSet) -> PromptSet:
        objects, marks = _changed(old.objects, self.objects), _changed(old.marks, self.marks)
        return replace(old, objects=objects, marks=marks, start=self.start, end=self.end)


@with_config(ConfigDict(ser_json_bytes="base64", val_json_bytes="base64"))
@dataclass(kw_only=True)
class Notes:
    """What a prompts file has no place for."""

    format: int = FORMAT
    video_path: str
    video: str  # its fingerprint
    prompts: int  # the checksum of the prompts file that the history leads to
    start: int
    end: int | None
    undo: list[Step] = field(default_factory=list)
    redo: list[Step] = field(default_factory=list)


def read_notes(folder: Path) -> Notes | None:
    path = folder / NOTES
    try:
        return formats.load(Notes, path.read_bytes(), path, FORMAT) if path.exists() else None
    except Damaged as error:
        _log.warning("%s is damaged (%s), so earlier edits cannot be undone", path, error)
        return None


def _write(path: Path, content: bytes) -> None:
    with atomic_write(path, durable=True) as draft:
        draft.write_bytes(content)


class Journal:
    """A change that cannot be saved does not happen."""

    def __init__(
        self, folder: Path, video: Path, source: Source, document: PromptSet, notes: Notes | None
    ) -> None:
        self._folder, self._video, self._source, self.document = folder, video, source, document
        self._checksum = notes.prompts if notes else None  # of the file as we last wrote it
        if notes and notes.prompts != zlib.crc32(self._text(document)):
            notes = None
        self.undoing, self.redoing = (notes.undo, notes.redo) if notes else ([], [])

    def _text(self, document: PromptSet) -> bytes:
        return prompts_text(document.entries(self._source.size)).encode()

    def _spare_foreign_prompts(self, content: bytes) -> None:
        path = self._folder / PROMPTS
        found = path.read_bytes() if path.exists() else content
        if zlib.crc32(found) != self._checksum and found not in (
            content,
            self._text(self.document),
        ):
            names = (path.with_stem(f"prompts-earlier-{number}") for number in count(1))
            _write(copy := next(x for x in names if not x.exists()), found)
            _log.warning("%s was written outside the studio, and is kept as %s", path, copy.name)

    def _save(self, document: PromptSet, undoing: list[Step], redoing: list[Step]) -> None:
        content, undoing = self._text(document), undoing[-_MAX_STEPS:]
        notes = Notes(
            video_path=str(self._video),
            video=self._source.fingerprint,
            prompts=zlib.crc32(content),
            start=document.start,
            end=document.end,
            undo=undoing,
            redo=redoing,
        )
        self._spare_foreign_prompts(content)
        with atomic_write(self._folder / NOTES) as draft:  # a full disk then spoils neither file
            draft.write_text(formats.dump(Notes, notes), encoding="ascii")
            _write(self._folder / PROMPTS, content)
        self._checksum = notes.prompts
        self.document, self.undoing, self.redoing = document, undoing, redoing

    def record(self, document: PromptSet, frame: int | None = None) -> None:
        if document != self.document:
            self._save(document, [*self.undoing, Step.between(document, self.document, frame)], [])

    def travel(self, *, back: bool) -> int | None:
        """Undo or redo an edit, if there is one, and return its frame."""
        behind, ahead = (self.undoing, self.redoing) if back else (self.redoing, self.undoing)
        if not behind:
            return None
        step = behind[-1]
        document = step.applied(self.document)
        behind, ahead = behind[:-1], [*ahead, Step.between(document, self.document, step.frame)]
        self._save(document, *((behind, ahead) if back else (ahead, behind)))
        return step.frame
