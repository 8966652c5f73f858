"""Gathers a request's prompts by frame, and checks them all before any tracking starts."""

import logging
import zlib
from collections import defaultdict
from dataclasses import asdict, dataclass, field
from pathlib import Path

import numpy as np

from trt_vos.errors import InputError
from trt_vos.jobs.request import Request
from trt_vos.runtime.labels import areas, ids_in
from trt_vos.runtime.media.frame_folder import FrameFolder
from trt_vos.runtime.media.images import image_files, last_number
from trt_vos.runtime.media.masks import MaskReader
from trt_vos.runtime.media.prompt_file import Entry, read_prompts
from trt_vos.runtime.media.source import Source
from trt_vos.runtime.prompter import Prompt, tokens
from trt_vos.storage import digest

_log = logging.getLogger(__name__)


@dataclass
class Marks:
    """What the user did on one frame. Masks stay on disk until their frame comes."""

    masks: list[tuple[Path, int | None]] = field(default_factory=list)  # and the id each stands for
    prompts: list[Prompt] = field(default_factory=list)
    removed: list[int] = field(default_factory=list)
    ignored: list[int] = field(default_factory=list)  # ids that the masks hold but do not mark


class Schedule:
    def __init__(self, request: Request, source: Source) -> None:
        self._request, self._source = request, source
        self._reader = MaskReader(source.size, request.mask_kind, void=request.void)
        self.start = self._position(request.start, "--start") if request.start else 0
        self.end = self._position(request.end, "--end", may_exceed=True) if request.end else None
        if self.end is not None and self.end < self.start:
            raise InputError(f"--end {request.end} comes before --start {request.start}")
        self.names: dict[int, str] = {}
        self.first_marks: dict[int, tuple[int, int | None]] = {}  # id: frame and area
        self._marks: dict[int, Marks] = defaultdict(Marks)
        self._found: np.ndarray | None = None
        self._checks: list[object] = [self.start, self.end]

        chosen = self._position(request.frame, "--frame") if request.frame else self.start
        if request.mask:
            self._add_masks(request.mask, chosen)
        if request.prompts:
            self._marks[chosen].prompts += request.prompts
        for entry in read_prompts(request.prompts_file) if request.prompts_file else ():
            self._add_entry(entry, chosen)
        self.is_unprompted = not (request.mask or request.prompts or request.prompts_file)
        self._drop_outside()
        self._check()
        self.anchor = min((frame for frame, _ in self.first_marks.values()), default=chosen)
        if not self.is_unprompted and not self.first_marks:
            origin = request.mask or request.prompts_file or "the prompt"
            raise InputError(f"{origin} marks no object: it is empty on the frames to be tracked")
        if not self.covers(self.anchor):
            raise InputError(f"--frame {request.frame} is not between --start and --end")

    def covers(self, index: int) -> bool:
        return self.start <= index and (self.end is None or index <= self.end)

    def _position(self, frame: str | int, what: str, *, may_exceed: bool = False) -> int:
        source = self._source
        index = frame if isinstance(frame, int) else source.index_of(frame)
        if index is None and str(frame).isdecimal():
            index = int(frame)
        if index is None or (source.count and index >= source.count and not may_exceed):
            span = (
                f"{source.name_of(0)} to {source.name_of(source.count - 1)}" if source.count else ""
            )
            known = f"; it has {source.count}, named {span}" if span else "; give a number from 0"
            raise InputError(f"{what}: the video has no frame {frame}{known}")
        return index

    def _add_masks(self, path: Path, chosen: int) -> None:
        source = self._source
        if not path.is_dir():
            named = None if self._request.frame else source.index_of(path.stem)
            if named not in (None, chosen) and isinstance(source, FrameFolder):
                chosen = named or 0
            elif named not in (None, chosen):  # tools number a video's first frame 0 or 1
                _log.warning("%s is put on frame %d; --frame chooses another", path, chosen)
            self._marks[chosen].masks.append((path, None))
            return
        for file in image_files(path):
            index, number = source.index_of(file.stem), last_number(file.stem)
            if index is None and number is None:
                _log.warning("skipping %s: it is not named after a frame", file)
                continue
            if index is None and (index := source.numbered(number or 0)) is None:
                raise InputError(
                    f"{file} is named after no frame; the first is {source.name_of(0)}"
                )
            if self._marks[self._position(index, str(file))].masks:
                raise InputError(f"{path} holds two masks for frame {source.name_of(index)}")
            self._marks[index].masks.append((file, None))

    def _add_entry(self, entry: Entry, chosen: int) -> None:
        where = str(self._request.prompts_file)
        marks = self._marks[chosen if entry.frame is None else self._position(entry.frame, where)]
        if entry.mask:
            marks.masks.append((Path(entry.mask), entry.id))
        if entry.id is None:
            return
        if entry.name:
            self.names[entry.id] = entry.name
        if entry.remove:
            marks.removed.append(entry.id)
        if entry.has_clicks:
            marks.prompts.append(Prompt(entry.id, entry.points, entry.negative_points, entry.box))

    def _drop_outside(self) -> None:
        outside = [index for index in self._marks if not self.covers(index)]
        for index in outside:
            del self._marks[index]
        if outside:
            _log.warning(
                "ignoring the prompts of %d frames outside --start and --end", len(outside)
            )

    def _check(self) -> None:
        tracked: set[int] = set()
        for index, marks in sorted(self._marks.items()):
            where = f"frame {self._source.name_of(index)}"
            for object_id in marks.removed:
                if object_id not in tracked:
                    raise InputError(f"{where} removes object {object_id}, which is not tracked")
                tracked.remove(object_id)
            if self._request.first_appearances:
                marks.ignored = sorted(tracked)
            mask = self.mask(index)
            if mask is None and marks.masks and self.first_marks and not marks.ignored:
                _log.warning("skipping %s: it is empty", marks.masks[0][0])
            elif mask is None:
                marks.masks.clear()
            for object_id in [] if mask is None else ids_in(mask):
                tracked.add(object_id)
                self.first_marks.setdefault(
                    object_id, (index, int(np.count_nonzero(mask == object_id)))
                )
            marks.prompts = _joined(marks.prompts, where)
            for prompt in marks.prompts:
                tokens(prompt, *self._source.size)
                if not (prompt.points or prompt.box or prompt.id in tracked):
                    raise InputError(f"{where}: object {prompt.id} needs a box or a positive point")
                tracked.add(prompt.id)
                self.first_marks.setdefault(prompt.id, (index, None))
            check = None if mask is None else zlib.crc32(mask.tobytes())
            self._checks.append([index, check, list(map(asdict, marks.prompts)), marks.removed])

    def mark_found(self, labels: np.ndarray) -> None:
        """Where the user marked nothing, the objects found on the anchor are its mask."""
        self._found, pixels = labels, areas(labels)
        self.first_marks = {x: (self.anchor, int(pixels[x])) for x in ids_in(labels)}

    def marks(self, index: int) -> Marks:
        return self._marks.get(index) or Marks()

    def mask(self, index: int) -> np.ndarray | None:
        if self._found is not None and index == self.anchor:
            return self._found
        marks, merged = self.marks(index), None
        for path, object_id in marks.masks:
            labels = self._reader.read(path)
            if object_id is not None:
                is_label_map = len(ids_in(labels)) > 1
                labels = (labels == object_id if is_label_map else labels > 0) * np.uint8(object_id)
                if not labels.any():
                    raise InputError(f"the mask {path} does not hold object {object_id}")
            merged = labels if merged is None else np.where(labels > 0, labels, merged)
        if merged is not None and marks.ignored:
            merged = np.where(np.isin(merged, marks.ignored), 0, merged)
        return merged if merged is not None and merged.any() else None

    @property
    def last_marked(self) -> int:
        return max(self._marks, default=self.anchor)

    @property
    def has_clicks(self) -> bool:
        return any(marks.prompts for marks in self._marks.values())

    def fingerprint(self) -> str:
        return digest([self._checks, self.anchor])


def _joined(prompts: list[Prompt], where: str) -> list[Prompt]:
    """One prompt for each object."""
    by_id: dict[int, Prompt] = {}
    for prompt in prompts:
        earlier = by_id.get(prompt.id, Prompt(prompt.id))
        if earlier.box and prompt.box:
            raise InputError(f"{where} has two boxes for object {prompt.id}; give each its own id")
        points = [*earlier.points, *prompt.points]
        negative = [*earlier.negative_points, *prompt.negative_points]
        by_id[prompt.id] = Prompt(prompt.id, points, negative, earlier.box or prompt.box)
    return list(by_id.values())
