"""One tracking run, from a request to a folder of results."""

import logging
import threading
from collections.abc import Callable
from contextlib import closing, nullcontext, suppress
from dataclasses import replace

from trt_vos.errors import InputError
from trt_vos.jobs.choosing import announce_objects, choose_objects
from trt_vos.jobs.earlier import is_finished, ledger_after
from trt_vos.jobs.filling import Filling
from trt_vos.jobs.inputs import Inputs
from trt_vos.jobs.ledger import Ledger
from trt_vos.jobs.report import Report
from trt_vos.jobs.request import Request
from trt_vos.progress import collecting_warnings
from trt_vos.results import migrate as first_release
from trt_vos.results.folder import ResultFolder, claim
from trt_vos.results.metadata import MetadataFile
from trt_vos.results.record import Record, Status, write_record
from trt_vos.runtime.engine import Engine, check_takes_clicks
from trt_vos.runtime.inference.core import Core
from trt_vos.runtime.media.sources.contract import Source
from trt_vos.runtime.media.sources.live import Live
from trt_vos.runtime.media.writers.layout import FOUND, PREVIEW
from trt_vos.runtime.propagation.propagator import Walker
from trt_vos.runtime.propagation.snapshots import Snapshots

_log = logging.getLogger(__name__)


class Run:
    """Making one checks the request; nothing is written before `execute`."""

    _core: Core  # open during `execute`

    def __init__(self, engine: Engine, request: Request, source: Source | None = None) -> None:
        self._engine, self._request = engine, request
        self._warnings: list[str] = []
        with collecting_warnings(self._warnings):
            self._inputs = Inputs(engine, request, source)
        self.source, self._schedule = source, schedule = self._inputs.source, self._inputs.schedule
        self.was_complete = False
        if schedule.is_unprompted:
            check_takes_clicks(engine)
        if source.is_live and request.goes_on:
            flag = "--update" if request.update else "--resume"
            raise InputError(f"a camera or stream cannot be read again, so it cannot {flag}")
        rereads = schedule.is_unprompted or not request.forward_only
        if source.is_live and schedule.anchor > schedule.start and rereads:
            raise InputError("a stream cannot be tracked backward; use --start, not --frame")
        if request.latest and not source.is_live:
            raise InputError("--latest drops frames of a camera or stream, and this is a file")

    @property
    def expected_frames(self) -> int | None:
        end = self._schedule.end
        stops = [stop for stop in (self.source.count, None if end is None else end + 1) if stop]
        return min(stops) - self._schedule.start if stops else None

    @property
    def stage_seconds(self) -> dict[str, float]:
        return self._core.stage_seconds

    def _warn_of_what_was_missed(self, ledger: Ledger) -> None:
        schedule, search = self._schedule, self._inputs.search
        if self.source.problem:
            _log.warning("%s", self.source.problem)
        if (last := max(schedule.marks, default=0)) >= ledger.done.stop:
            _log.warning("the video ended before the prompts of frame %d", last)
        if search:
            if not ledger.detected:
                classes = " or ".join(search.classes)
                _log.warning("the detector found no %s; try a lower --detect-score", classes)
            for x in sorted(schedule.mentioned_ids - {*schedule.first_marks, *ledger.detected}):
                _log.warning("the prompts speak of object %d, which was never marked or found", x)

    def _fill(
        self,
        folder: ResultFolder,
        filling: Filling,
        report: Report,
        snapshots: Snapshots,
        stop: threading.Event,
    ) -> bool:
        """Returns False if it was stopped."""
        noted: Record

        def note(status: Status) -> None:
            nonlocal noted
            filling.outputs.flush_frames()  # the record must never be ahead of the masks
            noted = report.record(status)
            write_record(folder.path, noted)

        note("running")
        first_release.drop_state(folder.path)
        walker = Walker(
            self._core,
            self.source,
            None if self.source.is_live else snapshots,
            search=self._inputs.search,
            is_soft=self._request.products.mattes == "soft",
            on_save=lambda: note("running"),
        )
        try:
            is_complete = filling.run(walker) or self.source.is_live
            anchor = self._schedule.anchor
            if is_complete and filling.ledger.done.stop <= anchor and not stop.is_set():
                raise InputError(f"the video ends before frame {anchor}, the first marked")
        except BaseException:
            with suppress(OSError):
                write_record(folder.path, replace(noted, status="interrupted"))
            raise
        if not is_complete:
            note("interrupted")
        return is_complete

    def _track(
        self,
        result: ResultFolder,
        folder: ResultFolder,
        earlier: Record | None,
        on_frame: Callable[[int], object],
        stop: threading.Event,
    ) -> Record:
        request, schedule, source = self._request, self._schedule, self.source
        had_files = bool(folder.files.names())
        picture = (
            choose_objects(self._core, self._inputs, earlier) if schedule.is_unprompted else None
        )
        announce_objects(self._core, self._inputs)
        route = schedule.route()
        snapshots = self._inputs.snapshots_in(folder)
        ledger = ledger_after(earlier, folder, self._inputs, route, snapshots)
        if ledger.frames:
            _log.info(
                "%s %d frames", "keeping" if request.update else "resuming after", ledger.frames
            )
        layout = self._inputs.layout(sorted(schedule.first_marks))

        def go_on() -> bool:
            on_frame(ledger.frames)
            return not stop.is_set()

        filling = Filling(self._inputs, route, ledger, folder.files, layout, go_on)
        kept = ledger.done if folder is result else range(0)

        def is_written(name: str) -> bool:
            index = source.index_of(name)
            is_covered = index is not None and schedule.covers(index)
            return is_covered and (index not in kept or index in filling.lost)

        def is_stale(file: str) -> bool:
            if (name := layout.frame_of(file)) is None:
                return "/" in file
            return layout.is_of_passing_object(file) and source.index_of(name) not in ledger.done

        result.check_room(layout, is_written)
        # The files of an object that is gone must not pass for those of a later one with its id.
        folder.files.delete(is_stale)
        if not ledger.frames:
            MetadataFile(folder.path).path.unlink(missing_ok=True)
        if not source.is_live:
            folder.keep_marks(schedule.as_prompts())
        if picture:
            folder.files.write(FOUND, picture)
            _log.info("%s shows them; --point, --box or --mask chooses others", request.out / FOUND)
        if request.latest and isinstance(source, Live):
            source.drop_late_frames(kept=route.checksums)
        report = Report(self._core, self._inputs, filling, self._warnings)
        if not self._fill(folder, filling, report, snapshots, stop):
            raise KeyboardInterrupt(f"{ledger.frames} frames are done, and --resume goes on")

        self._warn_of_what_was_missed(ledger)
        record = report.record("complete")

        def is_outdated(file: str) -> bool:
            name = layout.frame_of(file)
            is_current = name is not None and source.index_of(name) in ledger.done
            return not is_current and file not in (*layout.single_files, PREVIEW)

        if had_files:  # reading the record back takes memory for each file
            folder.files.delete(is_outdated)
        if not request.snapshots:
            snapshots.clear()
        write_record(folder.path, record)
        return record

    def execute(
        self,
        *,
        on_frame: Callable[[int], object] = lambda _: None,
        stop: threading.Event | None = None,
        claimed: ResultFolder | None = None,
    ) -> Record:
        """Track, and return what run.json holds. `on_frame` gets the number of frames done.

        Once `stop` is set, the frame at hand is finished and saved. That completes a live run, and
        raises `KeyboardInterrupt` in any other. `claimed` is the folder, if already locked.
        """
        request, stop = self._request, stop or threading.Event()
        if isinstance(self.source, Live):
            self.source.stop = stop
        with (
            closing(self.source),
            nullcontext(claimed) if claimed else claim(request.out) as result,
            collecting_warnings(self._warnings),
        ):
            folder = result.working_folder(overwrite=request.overwrite, goes_on=request.goes_on)
            if earlier := folder.record():
                self._inputs.check_follows(earlier)
                if is_finished(earlier, folder, self._inputs):
                    _log.info("%s is already complete", request.out)
                    self.was_complete = True
                    return earlier
            for each in {result, folder}:
                each.check_spares(self._inputs.paths())
            with closing(Core(self._engine, self.source.size)) as self._core:
                record = self._track(result, folder, earlier, on_frame, stop)
            result.finish_swap()
            return record
