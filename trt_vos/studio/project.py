"""One open clip with its result folder. Its methods may be called from any thread."""

import secrets
import threading
from collections.abc import Iterable
from contextlib import ExitStack, closing
from itertools import count
from pathlib import Path
from typing import Literal

from trt_vos.errors import InputError
from trt_vos.progress import collecting_warnings
from trt_vos.runtime.detection.search import known_classes
from trt_vos.runtime.engine import Engine, takes_clicks
from trt_vos.runtime.prompts.prompt_set import PromptSet
from trt_vos.runtime.propagation.plan import BACKWARD, FORWARD, Plan
from trt_vos.runtime.propagation.ranges import Ranges, frame_count, gaps, joined, within
from trt_vos.studio.background import BackgroundWorker, Job
from trt_vos.studio.editor import Editor
from trt_vos.studio.edits import Edit, FrameEdit, Span
from trt_vos.studio.exports import Export, deliver, export_path
from trt_vos.studio.frame_cache import FrameCache
from trt_vos.studio.opening import opened
from trt_vos.studio.prefetcher import Prefetcher
from trt_vos.studio.previews import Previews
from trt_vos.studio.project_state import ClipFacts, Exported, ProjectState
from trt_vos.studio.timeline import lanes

Direction = Literal["both", "forward", "backward"]
_DIRECTIONS = {"both": (FORWARD, BACKWARD), "forward": (FORWARD,), "backward": (BACKWARD,)}
_DRAFT_SECONDS = 0.3  # the cores are left to the page until it has drawn a draft


class Project:
    def __init__(self, engine: Engine, clip: Path, out: Path, prompts: Path | None = None) -> None:
        self.clip, self.out, self.key = clip, out, secrets.token_hex(4)
        self._takes_clicks, self._warnings = takes_clicks(engine), list[str]()
        self._numbers, self.revision, self._masks_revision = count(1), 0, 0
        self._editing, self._starting = threading.Lock(), threading.Lock()
        self._exported: Exported | None = None
        with ExitStack() as owned, collecting_warnings(self._warnings):
            own = owned.enter_context
            self._result = result = own(opened(engine, clip, out, prompts))
            self.source, self._session, self._history = (
                result.source,
                result.session,
                result.history,
            )
            self.pictures = own(closing(FrameCache(self.source, self._note_change)))
            self.previews = own(closing(Previews(result, self.pictures)))
            self._worker = own(closing(BackgroundWorker(self._note_change)))
            own(closing(Prefetcher(self.source, self.pictures, self._is_idle)))
            self._owned = owned.pop_all()
        self.editor = Editor(self._history, self.previews, self.source.size, self._note_masks)
        self._highest_id = (
            max((x.id for x in result.record.objects), default=0) if result.record else 0
        )

    def close(self) -> None:
        with self._editing:
            self._owned.close()

    def _is_idle(self) -> bool:
        return not (self._worker.job or self.previews.is_busy or self.pictures.is_busy)

    def _note_change(self) -> None:
        self.revision = next(self._numbers)

    def _note_masks(self) -> None:
        self._masks_revision = next(self._numbers)
        self._note_change()

    @property
    def prompts(self) -> PromptSet:
        return self._history.prompts

    @property
    def length(self) -> int:
        return self._session.propagator.frames.length or self.pictures.count

    def _missing(self, plan: Plan, direction: int | None = None) -> Ranges:
        return within(self._session.missing(plan, direction), range(self.length))

    def check_frame(self, index: int) -> int:
        if not 0 <= index < self.length:
            raise InputError(f"the clip has no frame {index}; it has {self.length}, from 0")
        return index

    def edit(self, edit: Edit) -> tuple[int | None, list[str]]:
        """Make and save an edit. Returns the frame that it changed, and any warnings."""
        if isinstance(edit, FrameEdit | Span):
            self.check_frame(edit.frame if isinstance(edit, FrameEdit) else edit.end or edit.start)
        warnings: list[str] = []
        with self._editing, collecting_warnings(warnings):
            revision, self._highest_id = (
                self._history.revision,
                max([self._highest_id, *self.prompts.ids]),
            )
            index = self.editor.apply(edit)
            if self._history.revision != revision:
                self._worker.stop(lambda job: job.phase != "exporting")
            self._note_masks()
        if index is not None:
            self._settle(index)
        return index, warnings

    def _read_up_to(self, index: int, job: Job) -> None:
        """Count the frames before one. In a long video that takes minutes, and can be stopped."""
        with closing(self.source.count_to(index)) as passed:
            for frame in passed:
                if job.phase != "reading":
                    job.begin("reading", index + 1 - frame)
                job.advance()

    def _settle(self, index: int) -> None:
        """Replace a frame's drafts with the exact masks, where tracking has come that far."""
        prompts, session = self.prompts, self._session
        statuses = self.previews.shown(prompts, index).statuses
        inexact = (x for x, status in statuses.items() if status not in ("marked", "tracked"))
        drafts = {x for x in inexact if prompts.annotation_of(index, x)}
        passes = session.plan_of(prompts).passes_on(index)
        if not any(x.at(index).ids & drafts and session.is_next(x, index) for x in passes):
            return

        def settle(job: Job) -> None:
            job.stop.wait(_DRAFT_SECONDS)
            self._read_up_to(index, job)
            job.begin("settling")
            self._session.propagator.on_frame = lambda *_: job.check()
            masks = self._session.preview(self.pictures.frame(index), prompts, is_quick=True)
            self.previews.keep(prompts, index, masks, is_exact=True)
            self._note_masks()

        with self._starting:
            if not self._worker.is_busy:
                self._worker.start(settle, is_asked=False)

    def prepare(self, index: int) -> None:
        """The person has come to rest on a frame."""
        if self.editor.shown(self.check_frame(index)).status == "draft":
            self._settle(index)
        if self._takes_clicks:
            self.previews.encode(index)

    def _track(self, directions: Iterable[int], job: Job) -> None:
        """Track what is out of date, and complete the result if nothing is then left."""
        result, session, plan = self._result, self._session, self._session.plan_of()
        if result.is_finished():
            return

        def after_frame(index: int, is_new: bool) -> None:
            if is_new:
                self._note_masks()
            job.advance(is_new or job.phase == "finishing", index if is_new else None)

        if (search := result.options.search) and self._history.search.searched < self.length:
            known_classes(session.engine.manifest, search.classes)
        missing = {x: self._missing(plan, x) for x in directions}
        firsts = [
            ranges[0][0] if x == FORWARD else ranges[-1][1]
            for x, ranges in missing.items()
            if ranges
        ]
        self._read_up_to(max(firsts, default=0), job)
        job.begin("tracking", sum(map(frame_count, missing.values())))
        result.check_room(result.folder)
        try:
            with result.writing(after_frame):
                for direction in missing:
                    session.track_outdated(direction)
                if not self._missing(session.plan_of()):
                    job.begin("finishing", len(plan.frames[: self.length - plan.frames.start]))
                    result.finish(prunes=False)
        finally:
            self._note_masks()

    def _start(self, direction: Direction, export: Export | None) -> None:
        def work(job: Job) -> None:
            self._track(_DIRECTIONS[direction], job)
            if export:
                warnings: list[str] = []
                with collecting_warnings(warnings):
                    deliver(self.out, self.clip, export, job)
                name = export_path(self.out, export.format).name
                self._exported = Exported(next(self._numbers), export.format, name, warnings)

        with self._editing, self._starting:
            if not self.prompts.first_frames:
                raise InputError("no object is marked; click on one first")
            if self._worker.is_busy:
                raise InputError("the studio is busy; wait for it, or stop it")
            self._worker.start(work, is_asked=True)

    def track(self, direction: Direction) -> None:
        self._start(direction, None)

    def export(self, export: Export) -> None:
        """Whatever is out of date is tracked first."""
        self._start("both", export)

    def stop(self) -> None:
        self._worker.stop()

    def state(self) -> ProjectState:
        revision, masks_revision = self.revision, self._masks_revision  # before all they stand for
        job, source, prompts = self._worker.job, self.source, self.prompts
        plan = self._session.plan_of(prompts)
        frames = range(prompts.start, min(plan.frames.stop, self.length))
        objects = lanes(prompts, plan, self._result, frames)
        tracked = gaps(self._missing(plan), frames) if prompts.first_frames else []
        left = [frame_count(self._missing(plan, x)) for x in (FORWARD, BACKWARD)]
        height, width = source.size
        return ProjectState(
            clip=ClipFacts(
                *(self.key, self.clip.name, str(self.out), width, height),
                *(float(source.pixel_aspect), self.length, float(source.rate), bool(source.file)),
            ),
            revision=revision,
            masks_revision=masks_revision,
            objects=objects,
            next_id=max([self._highest_id, *prompts.ids]) + 1,
            start=prompts.start,
            end=prompts.end,
            tracked=tracked,
            stored=joined(x for lane in objects for x in lane.stored),
            cuts=[x for x in self._result.cuts if x in frames],
            left_forward=left[0],
            left_backward=left[1],
            is_complete=self._result.is_complete and not any(left),
            can_undo=bool(self._history.undoing),
            can_redo=bool(self._history.redoing),
            activity=job.activity() if job else None,
            failure=self._worker.failure,
            warnings=self._warnings + ([source.problem] if source.problem else []),
            exported=self._exported,
        )
