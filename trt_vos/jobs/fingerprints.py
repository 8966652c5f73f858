"""Checksums of what must stay the same for a run to go on from an earlier one."""

from dataclasses import asdict

from trt_vos.jobs.record import Record
from trt_vos.jobs.request import Request
from trt_vos.runtime.engine import Engine
from trt_vos.runtime.media.sources.contract import Source
from trt_vos.runtime.search import Search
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


def options_fingerprint(request: Request, *searching: object) -> str:
    return digest([asdict(request.products), request.forward_only, request.max_objects, *searching])


class Fingerprints:
    def __init__(
        self,
        engine: Engine,
        request: Request,
        source: Source,
        earlier: Record | None,
        search: Search | None = None,
    ) -> None:
        """`earlier` is the run that this one would go on from."""
        self._source = source
        manifest = engine.manifest
        searching = [asdict(search), manifest.versions.get("detector weights")] if search else []
        # A run that an earlier release began on the CPU must go on wherever `auto` now takes it.
        backend = "onnxruntime" if engine.backend == "openvino" else engine.backend
        self.by_kind = {
            "video": source.fingerprint,
            "engine": digest([manifest.recipe, manifest.precision, backend]),
            "shortcuts": digest([manifest.networks[0].has_focus, engine.backend]),
            "memory": digest(asdict(manifest.memory)),
            "options": options_fingerprint(request, *searching),
        }
        of_state = [self.by_kind[kind] for kind in ("video", "engine", "memory")]
        self.by_kind["snapshots"] = digest([*of_state, *searching])
        if earlier and "snapshots" in earlier.fingerprints and not self.change_since(earlier):
            self.by_kind["snapshots"] = earlier.fingerprints["snapshots"]  # the clip may be mended

    def _is_mended(self, earlier: Record) -> bool:
        """Whether the clip differs at most in frames that an unfinished run has yet to track."""
        if earlier.status == "complete" or earlier.progress is None:
            return False
        if (earlier.height, earlier.width) != self._source.size:
            return False
        done = range(earlier.progress.low, earlier.progress.high)
        return earlier.fingerprints.get(DONE_FRAMES) == self._source.fingerprint_of(done)

    def change_since(self, earlier: Record) -> str | None:
        """The name of the first thing that differs."""
        theirs = {kind: self.by_kind[kind] for kind in _ADDED_LATER} | earlier.fingerprints
        if theirs.get("video") != self.by_kind["video"] and self._is_mended(earlier):
            theirs["video"] = self.by_kind["video"]
        return next((_NAMES[x] for x in _NAMES if theirs.get(x) != self.by_kind[x]), None)
