"""One open clip with its result folder. Its methods may be called from any thread."""

import secrets
import threading
from contextlib import ExitStack, closing
from dataclasses import replace
from itertools import count
from pathlib import Path

from trt_vos.errors import InputError
from trt_vos.progress import collecting_warnings
from trt_vos.runtime.engine import Engine, takes_clicks
from trt_vos.studio.background import BackgroundWorker, Job
from trt_vos.studio.document import PromptSet
from trt_vos.studio.editor import Editor
from trt_vos.studio.edits import Edit, FrameEdit, Span
from trt_vos.studio.exports import Export, deliver, export_path
from trt_vos.studio.frame_cache import FrameCache
from trt_vos.studio.opening import opened
from trt_vos.studio.prefetcher import Prefetcher
from trt_vos.studio.previews import Preview, Previews
from trt_vos.studio.project_state import ClipFacts, Exported, ProjectState
from trt_vos.studio.timeline import lanes
from trt_vos.studio.tracking import Direction, Tracking, frames_left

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
            self.source, request, stored, self._journal = own(opened(engine, clip, out, prompts))
            source, self._stored = self.source, stored
            self.pictures = own(closing(FrameCache(source, self._note_change)))
            self.previews = own(closing(Previews(engine, source.size, self.pictures, stored)))
            self._tracking = own(closing(Tracking(engine, source, request, stored, self._on_frame)))
            self._worker = own(closing(BackgroundWorker(self._note_change)))
            own(closing(Prefetcher(source, self.pictures, self._is_idle)))
            self._owned = owned.pop_all()
        self.editor = Editor(self._journal, self.previews, stored, source.size, self._note_masks)
        self._highest_id = (
            max((x.id for x in stored.record.objects), default=0) if stored.record else 0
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

    def _on_frame(self, index: int) -> None:
        self.previews.forget(index)
        self._note_masks()

    @property
    def document(self) -> PromptSet:
        return self._journal.document

    @property
    def length(self) -> int:
        record = self._stored.record
        return (record and record.progress and record.progress.length) or self.pictures.count

    def check_frame(self, index: int) -> int:
        if not 0 <= index < self.length:
            raise InputError(f"the clip has no frame {index}; it has {self.length}, from 0")
        return index

    def edit(self, edit: Edit) -> tuple[int | None, list[str]]:
        """Returns the frame that it changed, and any warnings. It is saved when this returns."""
        if isinstance(edit, FrameEdit | Span):
            self.check_frame(edit.frame if isinstance(edit, FrameEdit) else edit.end or edit.start)
        warnings: list[str] = []
        with self._editing, collecting_warnings(warnings):
            old = self.document
            index, new = self.editor.apply(edit), self.document
            self._highest_id = max([self._highest_id, *old.objects])
            if (old.marks, old.start, old.end) != (new.marks, new.start, new.end):
                self._worker.stop(lambda job: job.phase != "exporting")
            self._note_masks()
        if index is not None:
            self._settle(index)
        return index, warnings

    def _settle(self, index: int) -> None:
        """Replace a draft with the exact masks, if tracking has come as far as the frame."""
        document = self.document
        before, done = document.route.before(index), self._stored.ledger(document).done
        if before is None or before not in done:
            return
        if self.previews.shown(document, index)[0] in ("tracked", "marked"):
            return

        def settle(job: Job) -> None:
            job.stop.wait(_DRAFT_SECONDS)
            masks = self._tracking.exact_masks(document, self.pictures.frame(index), job)
            self.previews.keep(document, index, Preview.of(masks, document.route.lineage(index)))
            self._note_masks()

        with self._starting:
            if not self._worker.is_busy:
                self._worker.start(settle, is_asked=False)

    def prepare(self, index: int) -> None:
        """The person has come to rest on a frame."""
        if self.editor.shown(self.check_frame(index))[0] == "draft":
            self._settle(index)
        if self._takes_clicks:
            self.previews.encode(index)

    def _start(self, direction: Direction, export: Export | None) -> None:
        def work(job: Job) -> None:
            self._tracking.track(document, direction, self.length, job)
            if not any(frames_left(document, self._stored.ledger(document), self.length)):
                renamed = {**document.objects, **self.document.objects}  # while it was tracking
                self._tracking.finish(replace(document, objects=renamed), job)
            if export:
                warnings: list[str] = []
                with collecting_warnings(warnings):
                    deliver(self.out, self.clip, export, job)
                name = export_path(self.out, export.format).name
                self._exported = Exported(next(self._numbers), export.format, name, warnings)

        with self._editing, self._starting:
            document = self.document
            if not document.first_frames:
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
        job, source, record = self._worker.job, self.source, self._stored.record
        document = self.document
        ledger = self._stored.ledger(document)
        left, done = frames_left(document, ledger, self.length), ledger.done
        height, width = source.size
        return ProjectState(
            clip=ClipFacts(
                *(self.key, self.clip.name, str(self.out), width, height),
                *(float(source.pixel_aspect), self.length, float(source.rate), bool(source.file)),
            ),
            revision=revision,
            masks_revision=masks_revision,
            objects=lanes(document, ledger, record),
            next_id=max([self._highest_id, *document.objects]) + 1,
            start=document.start,
            end=document.end,
            tracked=[(done.start, done.stop - 1)] if done else [],
            stored=self._stored.frames,
            cuts=sorted(x for x in record.cuts if x in done) if record else [],
            left_forward=left[0],
            left_backward=left[1],
            is_complete=bool(done and record and record.status == "complete" and not any(left)),
            can_undo=bool(self._journal.undoing),
            can_redo=bool(self._journal.redoing),
            activity=job.activity() if job else None,
            failure=self._worker.failure,
            warnings=self._warnings + ([source.problem] if source.problem else []),
            exported=self._exported,
        )
