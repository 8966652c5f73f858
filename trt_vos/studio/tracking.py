"""Tracks a document into its result folder, in any direction and any number of goes.

The folder is at all times one that `infer --update` can go on from.
"""

from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import replace
from typing import Literal

from trt_vos.jobs.filling import Filling
from trt_vos.jobs.fingerprints import Fingerprints
from trt_vos.jobs.infer import Run
from trt_vos.jobs.inputs import Inputs
from trt_vos.jobs.ledger import Ledger
from trt_vos.jobs.report import Report
from trt_vos.jobs.request import Request
from trt_vos.results import migrate as first_release
from trt_vos.results.record import write_record
from trt_vos.runtime.engine import Engine
from trt_vos.runtime.inference.core import Core
from trt_vos.runtime.masks.frame_masks import Masks
from trt_vos.runtime.media.sources.contract import Frame, Source
from trt_vos.runtime.prompts.prompt_file import PromptEntry
from trt_vos.runtime.propagation.propagator import Walker
from trt_vos.runtime.propagation.ranges import within
from trt_vos.runtime.propagation.snapshots import Snapshots
from trt_vos.studio.background import Job
from trt_vos.studio.document import PromptSet
from trt_vos.studio.stored import StoredMasks

Direction = Literal["both", "forward", "backward"]
_SAVE_SECONDS = 1.0  # of tracking, which is the most that a killed server loses


def frames_left(document: PromptSet, ledger: Ledger, length: int) -> tuple[int, int]:
    """Those that are still to be tracked forward, and backward."""
    if not document.first_frames:
        return 0, 0
    stop = length if document.end is None else min(length, document.end + 1)
    return max(0, stop - ledger.done.stop), max(0, ledger.done.start - document.start)


class Tracking:
    """For the worker's thread. `on_frame` hears of each frame that has been written."""

    def __init__(
        self,
        engine: Engine,
        source: Source,
        request: Request,
        stored: StoredMasks,
        on_frame: Callable[[int], None],
    ) -> None:
        self._source, self._request, self._stored = source, request, stored
        self._folder, self._on_frame = stored.folder, on_frame
        self._core = Core(engine, source.size)
        self._walker: Walker | None = None

    def close(self) -> None:
        self._core.close()

    def _ready_walker(self) -> Walker:
        if self._walker is None:
            fingerprints = Fingerprints(
                self._core.engine, self._request, self._source, self._stored.record
            )
            snapshots = Snapshots(self._folder.snapshots, fingerprints.by_kind["snapshots"])
            if self._stored.record is None:  # they may be another back end's
                snapshots.clear()
            self._walker = Walker(
                self._core,
                self._source,
                snapshots,
                is_soft=self._request.products.mattes == "soft",
                save_seconds=_SAVE_SECONDS,
                on_save=self._write_record,
            )
        return self._walker

    def _write_record(self) -> None:
        if self._stored.record:
            write_record(self._folder.path, self._stored.record)

    def _request_for(self, document: PromptSet) -> Request:
        name_of, size = self._source.name_of, self._source.size
        return replace(
            self._request,
            entries=[PromptEntry.model_validate(x) for x in document.entries(size)],
            start=name_of(document.start),
            end=None if document.end is None else name_of(document.end),
            update=True,
        )

    def _read_up_to(self, index: int, job: Job) -> None:
        """In a long video this takes minutes, once, and must not keep a stop waiting."""
        with closing(self._source.count_to(index)) as passed:
            for frame in passed:
                if job.phase != "reading":
                    job.begin("reading", index + 1 - frame)
                job.advance()

    def exact_masks(self, document: PromptSet, frame: Frame, job: Job) -> Masks:
        """What tracking will make of a frame. Nothing is written but snapshots."""
        walker = self._ready_walker()
        self._read_up_to(max(frame.index, document.route.origin), job)
        job.begin("settling")
        with closing(walker.approach(document.route, frame.index)) as passed:
            for _ in passed:
                job.check()
        return walker.preview(document.route, frame)

    def _filling(self, inputs: Inputs, document: PromptSet, ledger: Ledger) -> Filling:
        self._folder.files.reload()
        layout = inputs.layout(sorted(document.first_frames))
        filling = Filling(inputs, document.route, ledger, self._folder.files, layout, lambda: True)
        if earlier := self._stored.record:
            compared = ledger.done[1:]  # with the frame before them
            filling.doubts.cuts += [x for x in earlier.cuts if x in compared]
            filling.doubts.jumps |= {x.id: within(x.jumps, compared) for x in earlier.objects}
        return filling

    def _compare_from(self, index: int, filling: Filling) -> None:
        """Doubts about a leg's first frame come from the frame next to it."""
        filling.doubts.start_afresh()
        if index in filling.ledger.done and (labels := self._stored.labels(index)) is not None:
            filling.doubts.see(self._source.frame_at(index), labels)

    def _leg(
        self, document: PromptSet, step: int, filling: Filling, report: Report, job: Job
    ) -> None:
        ledger, route, walker = filling.ledger, document.route, self._ready_walker()
        first, last = ledger.done.stop, document.end
        if step < 0:
            first, last = ledger.done.start - bool(ledger.done), document.start
        if first == ledger.length or (last is not None and (last - first) * step < 0):
            return
        self._compare_from(first - step, filling)
        try:
            with closing(walker.walk(route, first, last)) as tracked:
                for frame, masks in tracked:
                    is_new = frame.index not in ledger.done
                    filling.keep(frame, masks)
                    if is_new:
                        filling.doubts.see(frame, masks.labels)
                        filling.outputs.flush_frames()  # the record must not be ahead of the masks
                        self._stored.add(frame.index)
                        self._stored.record = report.record("running")
                        self._on_frame(frame.index)
                    job.advance(is_new, frame.index if is_new else None)
        finally:
            walker.save(route)
        if step > 0 and (last is None or ledger.done.stop <= last):
            ledger.length = ledger.done.stop

    def track(self, document: PromptSet, direction: Direction, length: int, job: Job) -> None:
        """Track the frames that are out of date. `length` is the clip's, as far as it is known."""
        self._ready_walker()
        ledger = self._stored.ledger(document)
        ahead, behind = frames_left(document, ledger, length)
        if not (ahead or behind) and (ledger.length or document.end is not None):
            return
        inputs = Inputs(self._core.engine, self._request_for(document), self._source)
        filling = self._filling(inputs, document, ledger)
        steps = {"both": (1, -1), "forward": (1,), "backward": (-1,)}[direction]
        self._read_up_to(ledger.done.stop if ahead and 1 in steps else document.route.origin, job)
        job.begin("tracking", ahead * (1 in steps) + behind * (-1 in steps))
        report = Report(self._core, inputs, filling, [])
        self._stored.record = report.record("running")
        self._write_record()
        first_release.drop_state(self._folder.path)
        try:
            with filling.outputs:
                for step in steps:
                    self._leg(document, step, filling, report, job)
            self._stored.record = report.record("running")
        finally:
            self._stored.record = replace(self._stored.record, status="interrupted")
            with suppress(OSError):  # the failure that led here is the one to tell
                self._write_record()

    def finish(self, document: PromptSet, job: Job) -> None:
        """Let `infer --update` write what goes through all frames, and complete the result."""
        job.begin("finishing", len(self._stored.ledger(document).done))
        self._folder.files.reload()
        run = Run(self._core.engine, self._request_for(document), self._source)
        try:
            self._stored.record = run.execute(
                on_frame=lambda _: job.note(), stop=job.stop, claimed=self._folder
            )
        except KeyboardInterrupt:  # how a run says that it was stopped
            assert self._stored.record is not None
            self._stored.record = replace(self._stored.record, status="interrupted")
            self._write_record()  # the run's own has only the doubts that it came to
        self._stored.list_files()
        job.check()
