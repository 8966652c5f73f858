"""A result folder with a `Loop` on it, as `infer` and the studio both use it."""

import logging
import time
from bisect import bisect_right
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import asdict, replace
from pathlib import Path

from trt_vos import __version__
from trt_vos.errors import Stopped
from trt_vos.results.folder import STORE, ResultFolder
from trt_vos.results.locks import files_lock
from trt_vos.results.record import (
    ObjectRecord,
    Progress,
    Record,
    RunOptions,
    Status,
    worth_a_look,
    write_record,
)
from trt_vos.results.saved_history import SavedHistory
from trt_vos.results.writer import ResultWriter
from trt_vos.runtime.engine import Engine
from trt_vos.runtime.inference.shots import CutFinder
from trt_vos.runtime.loop import Loop, PromptsChanged, Storage
from trt_vos.runtime.masks.frame_masks import Masks
from trt_vos.runtime.media.sources.contract import Frame, Source
from trt_vos.runtime.media.sources.frame_folder import FrameFolder
from trt_vos.runtime.media.writers.layout import FOUND, PREVIEW, Layout
from trt_vos.runtime.prompts.prompt_set import ObjectInfo
from trt_vos.runtime.propagation.mask_store import Coverage, MaskStore
from trt_vos.runtime.propagation.plan import NO_END, Plan
from trt_vos.runtime.propagation.ranges import Ranges, frame_count, gaps, joined, within, without
from trt_vos.runtime.propagation.snapshots import Snapshots
from trt_vos.storage import digest
from trt_vos.urls import without_credentials

_log = logging.getLogger(__name__)
OnFrame = Callable[[int, bool], None]  # gets a frame's position, and whether it was newly tracked


def _engine_fingerprints(engine: Engine) -> dict[str, str]:
    manifest = engine.manifest
    return {"engine": digest(manifest.recipe), "memory": digest(asdict(manifest.memory))}


def engine_change(engine: Engine, earlier: Record) -> str | None:
    """What an engine folder has that the earlier run's had not. The back end may differ."""
    ours = _engine_fingerprints(engine)
    theirs = ours | earlier.fingerprints
    if earlier.model != engine.model or theirs["engine"] != ours["engine"]:
        return "engine"
    return "memory settings" if theirs["memory"] != ours["memory"] else None


def uncertain_frames(plan: Plan, cuts: list[int], object_id: int, own: Coverage) -> Ranges:
    """An object's uncertain frames. An `absent` mark settles a shot where it is unsure."""
    uncertain, bounds = own.uncertain, [0, *cuts, NO_END]
    for index, mark in plan.prompts.by_object.get(object_id, {}).items():
        if mark.absent:
            place = bisect_right(bounds, index)
            shot = range(bounds[place - 1], bounds[place])
            uncertain = without(uncertain, within(own.unrecognised, shot))
    return uncertain


class OpenResult:
    """Nothing in the folder changes before `keep` or `writing`.

    `earlier` is the record of a run whose masks still count, and `video` the clip as it was named.
    """

    def __init__(
        self,
        engine: Engine,
        source: Source,
        video: str,
        folder: ResultFolder,
        history: SavedHistory,
        options: RunOptions,
        earlier: Record | None,
    ) -> None:
        self.source, self.folder, self.history = source, folder, history
        self._options, history.search_options = options, options.search
        self._video, self.record = video, earlier
        self._earlier_salt = earlier and earlier.fingerprints["masks"]
        self._snapshots = Snapshots(folder.snapshots, options.snapshots, is_read_only=True)
        with ExitStack() as owned:
            storage = Storage(history, salt=self._salt)
            if not source.is_live:
                (folder.path / STORE).parent.mkdir(parents=True, exist_ok=True)
                store = owned.enter_context(closing(MaskStore(folder.path / STORE)))
                storage = Storage(history, store, self._snapshots, self._salt)
            self.session = owned.enter_context(Loop(engine, source, storage))
            self.close = owned.pop_all().close
        self.warnings: list[str] = []  # of the command, for its record
        self.cuts = earlier.cuts if earlier else []
        self._frame_warnings = dict(earlier.progress.warnings) if earlier else {}
        if earlier and earlier.progress.length and not self._is_mended:
            self.session.propagator.frames.length = earlier.progress.length
            source.problem = earlier.problem
        # Of the latest `writing`:
        self._latest: tuple[int, Masks] | None = None  # a frame and its masks
        self._frames_written = self._frames_tracked = 0
        self._began, self._seconds_before = time.perf_counter(), self.session.stage_seconds

    @property
    def options(self) -> RunOptions:
        return replace(self._options, search=self.history.search_options)

    def _inputs(self) -> dict[str, str]:
        return {"video": self.source.fingerprint, **_engine_fingerprints(self.session.engine)}

    def _salt(self) -> str:
        """The name of the clip and the engine that the result was begun with."""
        return self._earlier_salt or digest(self._inputs())

    @property
    def _is_mended(self) -> bool:
        """Whether the clip has changed, which it may only in frames that were not written."""
        return (
            self.record is not None and self.record.fingerprints["video"] != self.source.fingerprint
        )

    def _writer(self) -> ResultWriter:
        ids = None if self.options.search else sorted(self.session.plan_of().prompts.first_frames)
        layout = Layout(
            self.options.outputs, ids, frames_are_files=isinstance(self.source, FrameFolder)
        )
        return ResultWriter(self.folder.files, layout, self.source, self.session.store)

    def done(self, plan: Plan) -> Ranges:
        """The frames whose masks are all up to date, as far as the result has been written."""
        stop = min(plan.frames.stop, self.session.store.extent.stop)
        return gaps(self.session.missing(plan), range(plan.frames.start, stop))

    @property
    def is_complete(self) -> bool:
        """Whether the last run ended, with the prompts as they are now."""
        record, checksum = self.record, self.history.prompts.checksum
        return bool(
            record
            and record.status == "complete"
            and record.fingerprints.get("prompts") == checksum
        )

    def is_finished(self) -> bool:
        """Whether it is complete, with these names, classes and options, and has all its files."""
        record, plan, writer = self.record, self.session.plan_of(), self._writer()
        if not (record and self.is_complete and record.options.outputs == self.options.outputs):
            return False
        frames = range(record.first_frame, record.first_frame + record.frames)
        named, search = ((x, plan.prompts.info(x.id)) for x in record.objects), self.options.search
        return (
            all((x.name, x.class_name) == (info.name, info.class_name) for x, info in named)
            and record.detect == list(search.classes if search else ())
            and (search is None or self.history.search.searched >= frames.stop)
            and all((self.folder.path / name).exists() for name in writer.layout.single_files)
            and all(writer.is_current(index, plan.hashes(index)) for index in frames)
        )

    def check_room(self, out: ResultFolder) -> None:
        """Refuse before any work if a file that must be written in `out` is the user's."""
        plan, store = self.session.plan_of(), self.session.store

        def is_written(name: str) -> bool:
            index = self.source.index_of(name)
            is_covered = index is not None and index in plan.frames
            return is_covered and store.delivered(index or 0) != plan.hashes(index or 0)

        out.files.reload()
        out.check_room(self._writer().layout, is_written)

    def keep(self) -> None:
        """From now on, masks and snapshots are saved as they are made."""
        self._snapshots.is_read_only = False
        self.session.store.keep()

    def _objects(self, plan: Plan) -> list[ObjectRecord]:
        frames = range(plan.frames.start, min(plan.frames.stop, self.session.store.extent.stop))
        coverage, objects = self.session.store.coverage(plan, frames), []
        undone = gaps(self.done(plan), frames)
        for x, first in sorted(plan.prompts.first_frames.items()):
            info, own = plan.prompts.info(x), coverage[x]
            absent = gaps(joined([*own.shown, *undone]), frames)
            flags = uncertain_frames(plan, self.cuts, x, own), own.jumps
            objects.append(
                ObjectRecord(x, info.name, first, absent, *flags, info.class_name, own.unrecognised)
            )
        return objects

    def _note(self, status: Status) -> None:
        """Save the prompts, and write run.json. All frames must have been written."""
        session, source, engine = self.session, self.source, self.session.engine
        prompts, tracked, extent = self.history.prompts, self._frames_tracked, session.store.extent
        plan = session.plan_of(prompts)
        stages = {x: y - self._seconds_before.get(x, 0) for x, y in session.stage_seconds.items()}
        seconds = time.perf_counter() - self._began - stages.pop("set-up")
        objects, cuts = self._objects(plan), [x for x in self.cuts if x in plan.frames[1:]]
        by_frame = {n: x for n, x in sorted(self._frame_warnings.items()) if n in plan.frames}
        of_frames = [x for found in by_frame.values() for x in found]
        checksums = {"prompts": prompts.checksum, "done_frames": source.fingerprint_of(extent)}
        record = Record(
            status=status,
            version=__version__,
            video=without_credentials(self._video),
            video_path=None if source.is_live else str(Path(self._video).absolute()),
            problem=source.problem,
            model=engine.model,
            random_weights=engine.manifest.random_weights,
            backend=engine.backend,
            height=source.size[0],
            width=source.size[1],
            reading=source.reading,
            first_frame=plan.frames.start,
            frames=self._frames_written if source.is_live else frame_count(self.done(plan)),
            detect=list(self.options.search.classes if self.options.search else ()),
            objects=objects,
            cuts=cuts,
            review=worth_a_look(objects, cuts),
            warnings=[x for x in self.warnings if x not in of_frames] + of_frames,
            tracked=tracked,
            fps=round(tracked / seconds, 3),
            set_up_seconds=round(session.stage_seconds["set-up"], 3),
            stage_ms={x: round(1000 * stages[x] / tracked, 3) for x in stages if tracked},
            fingerprints=self._inputs() | {"masks": self._salt()} | checksums,
            options=self.options,
            progress=Progress(
                extent.start, extent.stop, session.propagator.frames.length, by_frame
            ),
        )
        if not source.is_live:
            self.history.save()
        write_record(self.folder.path, record)
        self.record = record

    def _write_frame(self, plan: Plan, frame: Frame) -> None:
        """Write a frame's files, if they are out of date and all its masks are there."""
        index, hashes = frame.index, plan.hashes(frame.index)
        if index not in plan.frames:
            return
        if self.session.is_tracked(plan, index) and not self._files.is_current(index, hashes):
            masks = self.session.masks(plan, index)
            self._latest = index, masks
            self._frame_warnings.pop(index, None)
            for warning in (f"frame {frame.name}: {x}" for x in masks.warnings):
                self._frame_warnings.setdefault(index, []).append(warning)
                _log.warning("%s", warning)
            self._files.write(frame, masks, hashes)
            self._frames_written += 1

    @contextmanager
    def writing(self, on_frame: OnFrame) -> Iterator[None]:
        """Within this block, each frame that the session tracks is written.

        `on_frame` may raise `Stopped`. Without a call of `finish`, the run is left interrupted.
        """
        session, earlier = self.session, self.record
        propagator, revision = session.propagator, self.history.revision

        def on_tracked(frame: Frame, is_new: bool) -> None:
            self._frames_tracked += 1
            plan = session.plan_of()
            if self.history.revision != revision:
                raise PromptsChanged
            self._write_frame(plan, frame)
            on_frame(frame.index, is_new)

        def note_progress() -> None:
            self._files.flush()
            self._note("running")

        self._on_frame, self._frames_tracked = on_frame, 0
        self._latest = None  # someone may have painted on that frame's file since
        self._began, self._seconds_before = time.perf_counter(), session.stage_seconds
        with files_lock(self.folder.path), self._writer() as self._files:
            self.keep()
            if earlier and self._is_mended:
                done = range(earlier.progress.low, earlier.progress.high)
                session.store.keep_only(done)
                self._snapshots.keep_only(done)
            if earlier and earlier.options.outputs.mattes != self.options.outputs.mattes:
                session.store.outdate_deliveries()
            self.folder.clear_drafts()
            self._note("running")
            propagator.on_frame, propagator.on_save = on_tracked, note_progress
            try:
                yield
                propagator.save(session.plan_of())
                self._files.flush()
            except (Stopped, PromptsChanged):
                propagator.save(session.plan_of())
                self._files.flush()
                raise
            finally:
                propagator.on_frame, propagator.on_save = lambda *_: None, lambda: None
                if self.record and self.record.status == "running":
                    with suppress(OSError):  # the failure that led here is the one to tell
                        self._files.drain()
                        self._note("interrupted")

    def _write_sequence(self) -> None:
        """Go forward through all frames, for the overlay, coco.json and the cuts."""
        session, cuts, finder, stop = self.session, list[int](), CutFinder(), None
        is_first = not any((self.folder.path / x).exists() for x in self._files.layout.single_files)

        def info(object_id: int) -> ObjectInfo:
            return self.history.prompts.info(object_id)

        with self._files.sequence(info, session.engine.gpu) as append:
            try:
                tracked = self._frames_tracked
                for plan, frame in session.walk(session.plan_of().frames):
                    self._write_frame(plan, frame)
                    index, masks = self._latest or (None, None)
                    append(frame, masks if index == frame.index else None)
                    cuts += [frame.index] * finder.starts_shot(frame.pixels.thumbnail)
                    if self.source.is_live:
                        session.store.forget_outside(range(frame.index, NO_END))
                    if tracked == self._frames_tracked:
                        self._on_frame(frame.index, False)
                    tracked = self._frames_tracked
            except Stopped as stopped:
                if not is_first:  # a part of the clip must not replace the whole
                    raise
                stop = stopped
        self.cuts = cuts
        if stop:
            raise stop

    def finish(self, *, prunes: bool, check: Callable[[], None] = lambda: None) -> Record:
        """Track all that is left, and complete the result. It belongs inside `writing`.

        If it `prunes`, files of frames outside the range are deleted. `check` is called last.
        """
        revision, layout, had_files = (
            self.history.revision,
            self._files.layout,
            self.folder.files.names(),
        )
        self._write_sequence()
        self._files.flush()
        check()
        frames = self.session.plan_of().frames

        def is_outdated(file: str) -> bool:
            if (name := layout.frame_of(file)) is None:
                return file not in (*layout.single_files, FOUND, PREVIEW)
            index = self.source.index_of(name)
            return index is None or (prunes and index not in frames)

        if had_files:  # reading the record back takes memory for each file
            self.folder.files.delete(is_outdated)
        self.session.propagator.save(self.session.plan_of())
        if not self.options.snapshots:
            self._snapshots.keep_only(())
        with self.history.lock:
            if self.history.revision != revision:
                raise PromptsChanged
            self._note("complete")
        assert self.record is not None
        return self.record
