"""A request's clip and marks, opened and checked against the engine."""

from pathlib import Path

from trt_vos.errors import InputError
from trt_vos.jobs.fingerprints import Fingerprints
from trt_vos.jobs.request import Request
from trt_vos.jobs.schedule import Schedule
from trt_vos.results.folder import ResultFolder, latest_record
from trt_vos.results.record import Record
from trt_vos.runtime.detection.search import SearchOptions, known_classes
from trt_vos.runtime.engine import Engine, check_frame_size, check_takes_clicks
from trt_vos.runtime.media.sources.contract import Source
from trt_vos.runtime.media.sources.frame_folder import FrameFolder
from trt_vos.runtime.media.sources.opening import open_source
from trt_vos.runtime.media.writers.layout import Layout
from trt_vos.runtime.propagation.snapshots import Snapshots


class Inputs:
    def __init__(self, engine: Engine, request: Request, source: Source | None = None) -> None:
        """`source` is the request's clip, if it is open already."""
        self.request, self.gpu = request, engine.gpu
        self.search: SearchOptions | None = None
        if request.detect is not None:
            classes = known_classes(engine.manifest, request.detect)
            self.search = SearchOptions(classes, request.detect_every, request.detect_score)
        earlier = latest_record(request.out) if request.goes_on else None
        reading = earlier.reading if earlier else None
        self.source = source = source or open_source(request.video, engine.gpu, reading)
        try:
            check_frame_size(engine, *source.size)
            self.schedule = schedule = Schedule(request, source)
            if schedule.has_clicks:
                check_takes_clicks(engine)
        except BaseException:
            source.close()
            raise
        self._fixed = Fingerprints(engine, request, source, earlier, self.search)
        self.fingerprints = self._fixed.by_kind | {
            "prompts": schedule.first_release_fingerprint(),
            "marks": schedule.fingerprint(),
        }

    def paths(self) -> list[Path]:
        """Every file that the run reads."""
        source = self.source
        clip = source.paths if isinstance(source, FrameFolder) else [Path(self.request.video)]
        return [*clip, *self.schedule.paths]

    def layout(self, ids: list[int]) -> Layout:
        return Layout(
            self.request.products,
            None if self.search else ids,
            shows_found=self.schedule.is_unprompted,
            frames_are_files=isinstance(self.source, FrameFolder),
        )

    def has_marks_of(self, earlier: Record) -> bool:
        kind = "marks" if "marks" in earlier.fingerprints else "prompts"
        return earlier.fingerprints.get(kind) == self.fingerprints[kind]

    def must_track_again(self, earlier: Record) -> bool:
        return self._fixed.must_track_again(earlier)

    def check_follows(self, earlier: Record) -> None:
        request = self.request
        action = f"cannot {'update' if request.update else 'resume'} {request.out}"
        if change := self._fixed.change_since(earlier):
            raise InputError(
                f"{action}: the {change} changed since it was begun; "
                "pass --overwrite to start again"
            )
        if not (request.update or self.has_marks_of(earlier)):
            raise InputError(
                f"{action}: the prompts changed since it was begun; "
                "pass --update to track what they affect, or --overwrite to start again"
            )

    def snapshots_in(self, folder: ResultFolder) -> Snapshots:
        return Snapshots(folder.snapshots, self.fingerprints["snapshots"], self.request.snapshots)
