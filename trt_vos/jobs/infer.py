"""One tracking run, from a request to a folder of results."""

import logging
import threading
from collections.abc import Callable
from contextlib import closing

from trt_vos.errors import InputError, Stopped
from trt_vos.jobs.choosing import announce, announce_objects, choose_objects
from trt_vos.jobs.opening import OpenRequest, open_clip, open_request
from trt_vos.jobs.request import Request
from trt_vos.progress import collecting_warnings
from trt_vos.results.folder import ResultFolder
from trt_vos.results.locks import claim, finish_swap
from trt_vos.results.record import Record
from trt_vos.runtime.engine import Engine
from trt_vos.runtime.loop import Loop
from trt_vos.runtime.media.sources.live import Live
from trt_vos.runtime.media.writers.layout import FOUND
from trt_vos.runtime.propagation.plan import BACKWARD, FORWARD, NO_END
from trt_vos.runtime.propagation.ranges import frame_count, within

_log = logging.getLogger(__name__)


class Run:
    """One run of `infer`.

    Making one opens the clip; nothing is written before `execute`.
    """

    _session: Loop  # open during `execute`

    def __init__(self, engine: Engine, request: Request) -> None:
        self._engine, self._request = engine, request
        self._warnings: list[str] = []
        with collecting_warnings(self._warnings):
            self.source = source = open_clip(engine, request, goes_on=request.goes_on)
        self.was_complete = False
        self.expected_frames: int | None = None  # that it must track, once that is known
        if source.is_live and request.goes_on:
            flag = "--update" if request.update else "--resume"
            raise InputError(f"a camera or stream cannot be read again, so it cannot {flag}")
        if request.latest and not source.is_live:
            raise InputError("--latest drops frames of a camera or stream, and this is a file")

    @property
    def stage_seconds(self) -> dict[str, float]:
        return self._session.stage_seconds

    def _warn_of_what_was_missed(self, opened: OpenRequest) -> None:
        prompts, search = self._session.history.prompts, opened.result.options.search
        if self.source.problem:
            _log.warning("%s", self.source.problem)
        if (
            last := max(prompts.acting(None).annotations, default=0)
        ) >= self._session.store.extent.stop:
            _log.warning("the video ended before the prompts of frame %d", last)
        if search:
            if not any(map(prompts.is_found, prompts.first_frames)):
                classes = " or ".join(search.classes)
                _log.warning("the detector found no %s; try a lower --detect-score", classes)
            for x in sorted({*prompts.ids} - {*prompts.first_frames}):
                _log.warning("the prompts speak of object %d, which was never marked or found", x)

    def _prepare(self, opened: OpenRequest, out: ResultFolder) -> tuple[bytes | None, set[int]]:
        """Choose and check the objects. Returns any picture of them, and those not announced."""
        request, session, result = self._request, self._session, opened.result
        for folder in {out, result.folder}:
            folder.check_spares(opened.paths)
        plan, chosen = session.plan_of(), opened.prompts.chosen
        first = chosen if opened.is_unprompted else plan.first_start or 0
        rereads = opened.is_unprompted or not (request.forward_only or result.options.search)
        if self.source.is_live and first > plan.frames.start and rereads:
            raise InputError("a stream cannot be tracked backward; use --start, not --frame")
        picture = choose_objects(session, request, chosen) if opened.is_unprompted else None
        unannounced, plan = announce_objects(session), session.plan_of()
        result.check_room(out)
        if done := frame_count(result.done(plan)):
            _log.info("%s %d frames", "keeping" if request.update else "resuming after", done)
        if (stop := min(self.source.count or NO_END, plan.frames.stop)) < NO_END:
            missing = (session.missing(plan, x) for x in (FORWARD, BACKWARD))
            self.expected_frames = sum(frame_count(within(x, range(stop))) for x in missing)
        return picture, unannounced

    def _track(
        self,
        opened: OpenRequest,
        out: ResultFolder,
        on_frame: Callable[[int], object],
        stop: threading.Event,
    ) -> Record:
        request, session, result = self._request, self._session, opened.result
        (picture, unannounced), tracked = self._prepare(opened, out), 0

        def after_frame(index: int, is_new: bool) -> None:
            nonlocal tracked
            plan, tracked = session.plan_of(), tracked + is_new
            for x in unannounced.intersection(plan.starting_on(index)):
                if own := session.store.get(index, plan.hashes(index)).get(x):
                    announce(session, x, index, own.packed)
                    unannounced.remove(x)
            on_frame(tracked)
            if stop.is_set() and not self.source.is_live:
                raise Stopped

        def check() -> None:
            first = session.plan_of().first_start
            if first and first >= session.store.extent.stop and not stop.is_set():
                raise InputError(f"the video ends before frame {first}, the first marked")
            self._warn_of_what_was_missed(opened)

        result.warnings = self._warnings
        try:
            with result.writing(after_frame):
                if picture:
                    result.folder.files.write(FOUND, picture)
                    path = request.out / FOUND
                    _log.info("%s shows them; --point, --box or --mask chooses others", path)
                if request.latest and isinstance(self.source, Live):
                    self.source.drop_late_frames(kept=session.history.prompts.annotations)
                session.track_outdated(BACKWARD)
                gives_range = bool(request.start or request.end or opened.prompts.restates)
                return result.finish(prunes=request.update and gives_range, check=check)
        except Stopped:
            done = result.record.frames if result.record else 0
            raise KeyboardInterrupt(f"{done} frames are done, and --resume goes on") from None

    def execute(
        self,
        *,
        on_frame: Callable[[int], object] = lambda _: None,
        stop: threading.Event | None = None,
    ) -> Record:
        """Track, and return what run.json holds. `on_frame` gets the number of frames tracked.

        Once `stop` is set, the frame at hand is finished and saved. That completes a live run, and
        raises `KeyboardInterrupt` in any other.
        """
        request, stop = self._request, stop or threading.Event()
        if isinstance(self.source, Live):
            self.source.stop = stop
        with closing(self.source), claim(request.out) as out, collecting_warnings(self._warnings):
            folder = out.working_folder(overwrite=request.overwrite, goes_on=request.goes_on)
            try:
                with open_request(self._engine, request, self.source, folder) as opened:
                    self._session, earlier = opened.result.session, opened.result.record
                    if earlier and opened.result.is_finished():
                        _log.info("%s is already complete", request.out)
                        self.was_complete = True
                        return earlier
                    record = self._track(opened, out, on_frame, stop)
            finally:
                out.drop_unbegun_replacement()
            finish_swap(out)
            return record
