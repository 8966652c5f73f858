"""A request's clip and marks, opened and checked against the engine."""

from dataclasses import asdict
from pathlib import Path

from trt_vos.errors import InputError
from trt_vos.jobs.record import Record
from trt_vos.jobs.request import Request
from trt_vos.jobs.result_folder import ResultFolder
from trt_vos.jobs.schedule import Schedule
from trt_vos.runtime.engine import Engine, check_frame_size, check_takes_clicks
from trt_vos.runtime.media.sinks.layout import Layout
from trt_vos.runtime.media.sources.frame_folder import FrameFolder
from trt_vos.runtime.media.sources.opening import open_source
from trt_vos.runtime.search import Search, known_classes
from trt_vos.runtime.snapshots import Snapshots
from trt_vos.storage import digest

# What must be the same for a run to go on from an earlier one, and its name in a message.
_FIXED = {
    "video": "video",
    "engine": "engine",
    "shortcuts": "engine's preset or back end",
    "memory": "memory settings",
    "options": "options",
}
_ADDED_LATER = ("memory", "shortcuts")  # a run of an earlier release goes on with any


class Inputs:
    def __init__(self, engine: Engine, request: Request) -> None:
        self.request, self.gpu = request, engine.gpu
        self.search: Search | None = None
        if request.detect is not None:
            classes = known_classes(engine.manifest, request.detect)
            self.search = Search(classes, request.detect_every, request.detect_score)
        self.source = source = open_source(request.video, engine.gpu)
        try:
            check_frame_size(engine, *source.size)
            self.schedule = schedule = Schedule(request, source)
            if schedule.has_clicks:
                check_takes_clicks(engine)
        except BaseException:
            source.close()
            raise
        manifest = engine.manifest
        settings = [asdict(request.products), request.forward_only, request.max_objects]
        self._searching: list[object] = []
        if self.search:
            self._searching = [asdict(self.search), manifest.versions.get("detector weights")]
        # A run that an earlier release began on the CPU must go on wherever `auto` now takes it.
        backend = "onnxruntime" if engine.backend == "openvino" else engine.backend
        self.fingerprints = {
            "video": source.fingerprint(),
            "prompts": schedule.first_release_fingerprint(),
            "marks": schedule.fingerprint(),
            "engine": digest([manifest.recipe, manifest.precision, backend]),
            "shortcuts": digest([manifest.networks[0].has_focus, engine.backend]),
            "memory": digest(asdict(manifest.memory)),
            "options": digest(settings + self._searching),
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

    def check_follows(self, earlier: Record) -> None:
        request = self.request
        action = f"cannot {'update' if request.update else 'resume'} {request.out}"
        theirs = {kind: self.fingerprints[kind] for kind in _ADDED_LATER} | earlier.fingerprints
        for kind, name in _FIXED.items():
            if theirs.get(kind) != self.fingerprints[kind]:
                raise InputError(
                    f"{action}: the {name} changed since it was begun; "
                    "pass --overwrite to start again"
                )
        if not (request.update or self.has_marks_of(earlier)):
            raise InputError(
                f"{action}: the prompts changed since it was begun; "
                "pass --update to track what they affect, or --overwrite to start again"
            )

    def snapshots_in(self, folder: ResultFolder) -> Snapshots:
        inputs = [self.fingerprints[kind] for kind in ("video", "engine", "memory")]
        return Snapshots(
            folder.snapshots, digest([*inputs, *self._searching]), self.request.snapshots
        )
