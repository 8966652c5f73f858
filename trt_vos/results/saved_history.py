"""A result's prompts and their history, which `infer` and the studio both keep in project.json.

The studio also writes them to prompts.json, for people and other tools. That file is a copy, and
is read only where someone else has changed it.
"""

import functools
import logging
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import count
from pathlib import Path

from pydantic import ConfigDict, with_config

from trt_vos import formats
from trt_vos.errors import explaining_damage
from trt_vos.results.folder import PROJECT
from trt_vos.results.record import RunOptions
from trt_vos.runtime.detection.search import SearchOptions, SearchState
from trt_vos.runtime.media.sources.contract import Source
from trt_vos.runtime.prompts.history import Change, History, Search
from trt_vos.runtime.prompts.prompt_set import Layer, PromptSet
from trt_vos.runtime.prompts.writing import prompts_text
from trt_vos.storage import atomic_write

FORMAT = 1
PROMPTS = "prompts.json"
# The origins of prompts that the user did not give.
DETECTED, FIRST_MASKS, UNKNOWN = "the detector", "the first masks", "an earlier run"
_MAX_CHANGES, _MAX_KEYS = 500, 64
_log = logging.getLogger(__name__)


@with_config(ConfigDict(ser_json_bytes="base64", val_json_bytes="base64"))
@dataclass(frozen=True, kw_only=True)
class ProjectFile:
    format: int = FORMAT
    video_path: str = ""
    video: str = ""  # its fingerprint
    layers: Sequence[Layer] = ()
    span: PromptSet = field(default_factory=PromptSet)  # the range, and no prompts
    first_origins: Sequence[str] = (UNKNOWN,)  # of the prompts that the result began with
    search: SearchState = field(default_factory=SearchState)
    search_options: SearchOptions | None = None
    undo: list[Change] = field(default_factory=list)
    redo: list[Change] = field(default_factory=list)
    edit_keys: Sequence[str] = ()  # of the latest edits, so that one that comes again is known
    # Checksums of prompts.json: our last two versions, and the one found at the last save.
    written: Sequence[int] = ()
    seen: int | None = None

    @property
    def prompts(self) -> PromptSet:
        parts = [*(x.prompts for x in self.layers), self.span]
        return functools.reduce(PromptSet.followed_by, parts)

    def options(self, recorded: RunOptions) -> RunOptions:
        """The options of run.json, with any search that has since been begun or undone."""
        earlier = recorded.search if self.search.searched else None
        return replace(recorded, search=self.search_options or earlier)


def read_project(folder: Path) -> ProjectFile | None:
    path = folder / PROJECT
    with explaining_damage(path, "delete it, and each object starts from its first mask"):
        return formats.load(ProjectFile, path.read_bytes(), path, FORMAT) if path.exists() else None


def _write(path: Path, content: bytes) -> None:
    with atomic_write(path, durable=True) as draft:
        draft.write_bytes(content)


def write_project(folder: Path, project: ProjectFile) -> None:
    (folder / PROJECT).parent.mkdir(exist_ok=True)
    _write(folder / PROJECT, formats.dump(ProjectFile, project).encode())


def span_of(prompts: PromptSet) -> PromptSet:
    return replace(prompts, objects={}, annotations={})


class SavedHistory(History):
    """An edit is on the disk before it takes effect. Anything else waits for `save`.

    `out` is the folder with prompts.json, which holds `folder` while a result is being replaced.
    """

    def __init__(
        self, folder: Path, out: Path, video: str, source: Source, file: ProjectFile
    ) -> None:
        super().__init__(file.prompts)
        self._folder, self._video, self._source, self.file = folder, video, source, file
        self.prompts_path = out / PROMPTS
        self.undoing, self.redoing = file.undo, file.redo
        self.search_options, self.search = file.search_options, file.search
        self.edit_key: str | None = None  # it is saved with the next edit

    def _copy_checksum(self) -> int | None:
        return zlib.crc32(self.prompts_path.read_bytes()) if self.prompts_path.is_file() else None

    @property
    def has_outside_edit(self) -> bool:
        """Whether someone else has written prompts.json since the last save."""
        return self._copy_checksum() not in (None, self.file.seen, *self.file.written)

    def give(self, layers: Sequence[Layer], span: PromptSet) -> None:
        """Take the prompts of a command. The studio can undo that, if there were others before."""
        earlier, self.file = self.prompts, replace(self.file, layers=layers, span=span)
        self.prompts = self.file.prompts
        if earlier.ids and earlier != self.prompts:
            self.undoing = [*self.undoing, Change.between(self.prompts, earlier, None)]
            self.redoing = []

    def add_found(self, found: PromptSet) -> None:
        with self.lock:
            super().add_found(found)
            earlier = [x.prompts for x in self.file.layers if x.origins == (DETECTED,)]
            others = [x for x in self.file.layers if x.origins != (DETECTED,)]
            own = Layer((DETECTED,), functools.reduce(PromptSet.followed_by, [*earlier, found]))
            self.file = replace(self.file, layers=[own, *others])

    def _spare(self) -> None:
        """Keep a prompts.json that we did not write under another name."""
        path = self.prompts_path
        names = (path.with_stem(f"prompts-earlier-{number}") for number in count(1))
        _write(copy := next(x for x in names if not x.exists()), path.read_bytes())
        _log.warning("%s was written outside the studio, and is kept as %s", path, copy.name)

    def _save(self, file: ProjectFile, prompts: PromptSet, *, takes_copy: bool) -> None:
        """Write project.json, and then prompts.json if that is ours or if it `takes_copy`."""
        found, content = self._copy_checksum(), None
        if takes_copy or found in file.written:
            content = prompts_text(prompts, self._source.size).encode()
            if found not in (None, zlib.crc32(content), *file.written):
                self._spare()
            file = replace(file, written=[*filter(None, [found]), zlib.crc32(content)])
        file = replace(
            file,
            video_path=str(Path(self._video).absolute()),
            video=self._source.fingerprint,
            seen=found,
        )
        write_project(self._folder, file)
        self.file = file
        if content is not None and zlib.crc32(content) != found:
            try:
                _write(self.prompts_path, content)
            except OSError as error:
                _log.warning("the edit is saved, but not yet in %s: %s", PROMPTS, error.strerror)

    def save(self) -> None:
        with self.lock:
            file = replace(self.file, undo=self.undoing[-_MAX_CHANGES:], redo=self.redoing)
            file = replace(file, search_options=self.search_options, search=self.search)
            self._save(file, self.prompts, takes_copy=False)

    def _edit(
        self,
        prompts: PromptSet,
        undoing: list[Change],
        redoing: list[Change],
        search: Search | None,
    ) -> None:
        options, state = search or (self.search_options, self.search)
        file = replace(
            self.file,
            layers=[Layer((str(self.prompts_path.resolve()),), prompts)],
            span=span_of(prompts),
            search_options=options,
            search=state,
            undo=undoing[-_MAX_CHANGES:],
            redo=redoing,
            edit_keys=[*self.file.edit_keys, *filter(None, [self.edit_key])][-_MAX_KEYS:],
        )
        self._save(file, prompts, takes_copy=True)
        super()._edit(prompts, file.undo, redoing, search)
