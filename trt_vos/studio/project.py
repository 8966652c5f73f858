"""One open clip with its result folder. Its methods may be called from any thread."""

import logging
import secrets
import threading
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from functools import partial
from itertools import count
from pathlib import Path
from typing import Literal

from trt_vos.errors import ClipClosed, InputError
from trt_vos.progress import collecting_warnings
from trt_vos.runtime.detection.search import SearchOptions, known_classes
from trt_vos.runtime.engine import Engine, check_takes_clicks, takes_clicks
from trt_vos.runtime.prompts.prompt_set import PromptSet
from trt_vos.runtime.propagation.plan import BACKWARD, FORWARD
from trt_vos.runtime.propagation.ranges import frame_count, gaps, joined
from trt_vos.studio.background import BackgroundWorker, Job
from trt_vos.studio.cut_survey import CutSurvey
from trt_vos.studio.doubts import doubts
from trt_vos.studio.editor import Editor, Outcome
from trt_vos.studio.edits import Edit, FrameEdit, Span, Split, check_in_range
from trt_vos.studio.exports import Export, deliver, export_path, finished_exports
from trt_vos.studio.frame_cache import FrameCache
from trt_vos.studio.opening import opened
from trt_vos.studio.prefetcher import Prefetcher
from trt_vos.studio.previews import Previews
from trt_vos.studio.project_state import ClipFacts, Exported, Notice, ProjectState
from trt_vos.studio.tasks import Tasks
from trt_vos.studio.timeline import lanes

_log = logging.getLogger(__name__)
Direction = Literal["both", "forward", "backward"]
_DIRECTIONS = {"both": (FORWARD, BACKWARD), "forward": (FORWARD,), "backward": (BACKWARD,)}
_DRAFT_SECONDS = 0.3  # the cores are left to the page until it has drawn a draft
_NO_PART = "no part was found at that click, so it changed only a speck; paint, or drag a box"


class Project:
    def __init__(self, engine: Engine, clip: Path, out: Path, prompts: Path | None = None) -> None:
        self.clip, self.out, self.key, self.is_closed = clip, out, secrets.token_hex(4), False
        self._engine, self._warnings = engine, list[str]()
        self._numbers, self.revision, self._masks_revision, self._edit_number = count(1), 0, 0, 0
        self._editing, self._starting = threading.Lock(), threading.Lock()
        self._exported: Exported | None = None
        self._notice: Notice | None = None
        self._settling: tuple[int, int] | None = None  # the latest such job's frame and edit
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
            prefetcher = own(closing(Prefetcher(self.source, self.pictures, self._is_idle)))

            def is_all_idle() -> bool:
                return self._is_idle() and not prefetcher.is_busy

            self._survey = own(closing(CutSurvey(self.source, is_all_idle, self._note_survey)))
            self._owned = owned.pop_all()
        self.editor = Editor(self._session, self.previews, self._note_masks)
        self._tasks = Tasks(result, self.pictures, self._note_masks, self._say)
        self._highest_id = (
            max((x.id for x in result.record.objects), default=0) if result.record else 0
        )

    def close(self) -> None:
        self.is_closed = True
        with self._editing:
            self._owned.close()

    def _check_open(self) -> None:
        if self.is_closed:
            raise ClipClosed

    def _is_idle(self) -> bool:
        return not (self._worker.job or self.previews.is_busy or self.pictures.is_busy)

    def _note_change(self) -> None:
        self.revision = next(self._numbers)

    def _note_masks(self) -> None:
        self._masks_revision = next(self._numbers)
        self._note_change()

    def _note_survey(self) -> None:
        self.pictures.recount()
        self._note_change()

    def _say(self, text: str, edit_number: int | None = None) -> None:
        self._notice = Notice(next(self._numbers), text, edit_number)
        self._note_change()

    @property
    def prompts(self) -> PromptSet:
        return self._history.prompts

    @property
    def length(self) -> int:
        return self._tasks.length

    def _next_id(self) -> int:
        """No id is given twice, so that a new object never shows a removed one's masks."""
        self._highest_id = max([self._highest_id, *self.prompts.ids])
        return self._highest_id + 1

    def check_frame(self, index: int) -> int:
        if not 0 <= index < self.length:
            raise InputError(f"the clip has no frame {index}; it has {self.length}, from 0")
        return index

    def _spare_ids(self) -> None:
        """Keep a search that has frames left from giving the ids of the person's own objects."""
        with self._history.lock:
            state, next_id = self._history.search, self._next_id()
            if self._tasks.searching and state.next_id < next_id:
                self._history.search = replace(state, next_id=next_id)

    def _after_edit(self, edit: Edit, old: PromptSet, revision: int) -> None:
        history = self._history
        self._edit_number += 1
        if isinstance(edit, Span) and edit.start < old.start and history.search_options:
            # A search only goes forward, so it begins again to take in the earlier frames.
            history.begin_search(history.search_options, self._next_id(), amends=True)
        if history.revision != revision:
            self._worker.stop(lambda job: job.phase != "exporting")
        self._spare_ids()

    def edit(self, edit: Edit, key: str | None = None) -> tuple[Outcome, list[str]]:
        """Make and save an edit, unless one with this key is saved. Any warnings come with it."""
        if isinstance(edit, FrameEdit | Split | Span):
            self.check_frame(edit.end or edit.start if isinstance(edit, Span) else edit.frame)
        history, warnings = self._history, list[str]()
        with self._editing, collecting_warnings(warnings):
            self._check_open()
            if key in history.file.edit_keys:
                return Outcome(), []
            old, revision, undoing = self.prompts, history.revision, history.undoing
            history.edit_key = key
            try:
                outcome = self.editor.apply(edit, self._next_id())
            finally:
                history.edit_key = None
            if history.undoing is not undoing:
                self._after_edit(edit, old, revision)
            self._note_masks()
        if outcome.frame is not None:
            self._settle(outcome)
        return outcome, warnings

    def _settle(self, edited: Outcome) -> None:
        """Replace a frame's drafts with the exact masks, where tracking has come that far."""
        prompts, session = self.prompts, self._session
        index, number = edited.frame or 0, self._edit_number
        statuses = self.previews.shown(prompts, index).statuses
        inexact = (x for x, status in statuses.items() if status not in ("marked", "tracked"))
        drafts = {x for x in inexact if prompts.annotation_of(index, x)}
        passes = session.plan_of(prompts).passes_on(index)

        def check_click() -> None:
            if self.editor.found_no_part(edited):
                self._say(_NO_PART, number)

        def settle(job: Job) -> None:
            job.stop.wait(_DRAFT_SECONDS)
            masks = self._tasks.exact_masks(prompts, index, job)
            self.previews.keep(prompts, index, masks, is_exact=True)
            self._note_masks()
            if number == self._edit_number:
                check_click()

        can_settle = any(x.at(index).ids & drafts and session.is_next(x, index) for x in passes)
        with self._starting:
            if not can_settle or self._worker.is_busy or self.is_closed:
                check_click()
            elif self._settling != (index, number) or not self._worker.job:
                self._settling = index, number
                self._worker.start(settle, is_asked=False)

    def prepare(self, index: int) -> None:
        """The person has come to rest on a frame."""
        if self.editor.shown(self.check_frame(index)).status == "draft":
            self._settle(Outcome(index))
        if takes_clicks(self._engine):
            self.previews.encode(index)

    @contextmanager
    def _starting_work(self, *, needs_objects: bool = True) -> Iterator[None]:
        """Within this block, the worker is free for a job that the person has asked for."""
        with self._editing, self._starting:
            self._check_open()
            if needs_objects and not (self.prompts.first_frames or self._tasks.searching):
                raise InputError("no object is marked; click on one first")
            if self._worker.is_busy:
                raise InputError("the studio is busy; wait for it, or stop it")
            self._spare_ids()
            yield

    def _start_tracking(self, direction: Direction) -> None:
        self._worker.start(partial(self._tasks.track, _DIRECTIONS[direction]), is_asked=True)

    def track(self, direction: Direction) -> None:
        with self._starting_work():
            self._start_tracking(direction)

    def find_main_objects(self, index: int) -> None:
        """Mark the main objects of a frame, and track them."""

        def work(job: Job) -> None:
            if self._tasks.mark_main_objects(index, self._next_id, job):
                self._edit_number += 1
                self._tasks.track(_DIRECTIONS["both"], job)

        check_takes_clicks(self._engine)
        check_in_range(self.prompts, self.check_frame(index))
        with self._starting_work(needs_objects=False):
            self._worker.start(work, is_asked=True)

    def find_classes(self, names: list[str]) -> None:
        """Find and track all objects of some classes. Those that have masks are not found again."""
        classes = known_classes(self._engine.manifest, names)
        with self._starting_work(needs_objects=False):
            if (unfinished := self._tasks.searching) not in ((), classes):
                raise InputError(
                    f"the search for {' and '.join(unfinished)} is not finished; "
                    "press Track to finish it, or undo it"
                )
            if not unfinished:
                self._history.begin_search(SearchOptions(classes), self._next_id())
                self._edit_number += 1
            self._start_tracking("both")

    def export(self, export: Export) -> None:
        """Whatever is out of date is tracked first."""
        name = export_path(self.out, export.format, export.ending).name

        def work(job: Job) -> None:
            self._tasks.track(_DIRECTIONS["both"], job)
            warnings: list[str] = []
            with collecting_warnings(warnings):
                deliver(self.out, self.clip, export, job)
            self._exported = Exported(export.ticket, export.format, name, warnings)

        with self._starting_work():
            self._worker.start(work, is_asked=True, ticket=export.ticket)

    def stop(self) -> None:
        self._worker.stop()

    def state(self) -> ProjectState:
        # Each of these is read before what it stands for.
        revision, masks_revision = self.revision, self._masks_revision
        tickets, job = self._worker.tickets, self._worker.job
        source, prompts, missing = self.source, self.prompts, self._tasks.missing
        plan, store = self._session.plan_of(prompts), self._session.store
        frames = range(prompts.start, min(plan.frames.stop, self.length))
        cuts = sorted(x for x in {*self._result.cuts, *self._survey.cuts} if x in frames[1:])
        coverage = store.coverage(plan, frames)
        objects = lanes(prompts, plan, store, coverage, frames)
        left = [frame_count(missing(plan, x)) for x in (FORWARD, BACKWARD)]
        (height, width), is_complete = source.size, self._result.is_complete and not any(left)
        return ProjectState(
            clip=ClipFacts(
                *(self.key, self.clip.name, str(self.out), width, height),
                *(float(source.pixel_aspect), self.length, float(source.rate), bool(source.file)),
            ),
            revision=revision,
            masks_revision=masks_revision,
            edit_number=self._edit_number,
            objects=objects,
            next_id=self._next_id(),
            start=prompts.start,
            end=prompts.end,
            tracked=gaps(missing(plan), frames) if prompts.first_frames else [],
            stored=joined(x for lane in objects for x in lane.stored),
            cuts=cuts,
            doubts=doubts(plan, cuts, coverage, frames),
            searching=self._tasks.searching,
            left_forward=left[0],
            left_backward=left[1],
            is_complete=is_complete,
            can_undo=bool(self._history.undoing),
            can_redo=bool(self._history.redoing),
            activity=job.activity() if job else None,
            failure=self._worker.failure,
            warnings=self._warnings + ([source.problem] if source.problem else []),
            notice=self._notice,
            exporting=tickets,
            exported=self._exported,
            exports=finished_exports(self.out, is_complete),
        )
