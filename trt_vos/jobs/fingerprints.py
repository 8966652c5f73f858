"""Checksums of what must stay the same for a run to go on from an earlier one."""

from dataclasses import asdict

from trt_vos.jobs.request import Request
from trt_vos.results.record import Record
from trt_vos.runtime.detection.search import SearchOptions
from trt_vos.runtime.engine import Engine
from trt_vos.runtime.media.sources.contract import Source
from trt_vos.storage import digest

_NAMES = {  # in a message
    "video": "video",
    "engine": "engine",
    "shortcuts": "engine's preset or back end",
    "memory": "memory settings",
    "options": "options",
}
DONE_FRAMES = "done_frames"  # the key of their checksum
_ADDED_LATER = ("memory", "shortcuts")  # a run of an earlier release goes on with any
_OF_THE_ENGINE = ("engine", "shortcuts", "memory")
_BEFORE_CROPS = "0.1.0"


def options_fingerprint(request: Request, *searching: object) -> str:
    return digest([asdict(request.products), request.forward_only, request.max_objects, *searching])


class Fingerprints:
    def __init__(
        self,
        engine: Engine,
        request: Request,
        source: Source,
        earlier: Record | None,
        search: SearchOptions | None = None,
    ) -> None:
        """`earlier` is the run that this one would go on from."""
        self._source = source
        self._manifest = manifest = engine.manifest
        searching = [asdict(search), manifest.versions.get("detector weights")] if search else []
        # A run that an earlier release began on the CPU must go on wherever `auto` now takes it.
        backend = "onnxruntime" if engine.backend == "openvino" else engine.backend
        self.by_kind = {
            "video": source.fingerprint,
            "engine": digest([manifest.recipe, manifest.precision, backend]),
            "shortcuts": digest([manifest.has_crops, engine.backend]),
            "memory": digest(asdict(manifest.memory)),
            "options": options_fingerprint(request, *searching),
        }
        of_state = [self.by_kind[kind] for kind in ("video", "engine", "memory")]
        self.by_kind["snapshots"] = digest([*of_state, *searching])
        goes_on = earlier and not (self.change_since(earlier) or self.has_replaced_engine(earlier))
        if earlier and goes_on and "snapshots" in earlier.fingerprints:
            self.by_kind["snapshots"] = earlier.fingerprints["snapshots"]  # the clip may be mended

    def _is_mended(self, earlier: Record) -> bool:
        """Whether the clip differs at most in frames that an unfinished run has yet to track."""
        if earlier.status == "complete" or earlier.progress is None:
            return False
        if (earlier.height, earlier.width) != self._source.size:
            return False
        done = range(earlier.progress.low, earlier.progress.high)
        return earlier.fingerprints.get(DONE_FRAMES) == self._source.fingerprint_of(done)

    def has_replaced_engine(self, earlier: Record) -> bool:
        """Whether a SAM 2 run had an engine folder from before crops, which no longer loads.

        No folder can give its masks again, so the run may go on with any of the same model.
        """
        manifest, ours = self._manifest, self.by_kind
        is_from_before = earlier.version == _BEFORE_CROPS and manifest.family == "sam2"
        differs = any(earlier.fingerprints.get(x, ours[x]) != ours[x] for x in _OF_THE_ENGINE)
        return is_from_before and earlier.model == manifest.model and differs

    def must_track_again(self, earlier: Record) -> bool:
        """Whether a run is unfinished, and its saved memory is of no use to this engine."""
        return earlier.status != "complete" and self.has_replaced_engine(earlier)

    def change_since(self, earlier: Record) -> str | None:
        """The name of the first thing that differs."""
        theirs = {kind: self.by_kind[kind] for kind in _ADDED_LATER} | earlier.fingerprints
        if self.has_replaced_engine(earlier):
            theirs |= {kind: self.by_kind[kind] for kind in _OF_THE_ENGINE}
        if theirs.get("video") != self.by_kind["video"] and self._is_mended(earlier):
            theirs["video"] = self.by_kind["video"]
        return next((_NAMES[x] for x in _NAMES if theirs.get(x) != self.by_kind[x]), None)
