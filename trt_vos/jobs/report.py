"""Gathers a run's record, at any moment of the run."""

import time
from pathlib import Path

from trt_vos import __version__
from trt_vos.jobs.filling import Filling
from trt_vos.jobs.fingerprints import DONE_FRAMES
from trt_vos.jobs.inputs import Inputs
from trt_vos.results.record import ObjectRecord, Record, Status
from trt_vos.runtime.inference.core import Core
from trt_vos.runtime.media.sources.opening import without_password
from trt_vos.runtime.propagation.ranges import joined


class Report:
    """Its clock starts when it is made. `warnings` is the list that the run adds to."""

    def __init__(self, core: Core, inputs: Inputs, filling: Filling, warnings: list[str]) -> None:
        self._core, self._inputs, self._ledger = core, inputs, filling.ledger
        self._filling, self._warnings = filling, warnings
        self._began, self._set_up_before = time.perf_counter(), core.stage_seconds["set-up"]

    def _objects(self) -> list[ObjectRecord]:
        schedule, ledger = self._inputs.schedule, self._ledger
        firsts = schedule.first_marks | ledger.detected
        return [
            ObjectRecord(
                x,
                schedule.names.get(x),
                firsts[x][0],
                ledger.absent(x),
                list(ledger.uncertain[x]),
                list(self._filling.doubts.jumps[x]),
                self._filling.class_of(x),
            )
            for x in sorted(firsts)
        ]

    def record(self, status: Status) -> Record:
        engine, inputs, ledger = self._core.engine, self._inputs, self._ledger
        stages, tracked = self._core.stage_seconds, self._filling.tracked
        set_up = stages.pop("set-up", 0.0)
        seconds = time.perf_counter() - self._began - (set_up - self._set_up_before)
        objects, cuts = self._objects(), list(self._filling.doubts.cuts)
        doubtful = [span for x in objects for span in (*x.uncertain, *x.jumps)]
        of_frames = [x for _, found in sorted(ledger.warnings.items()) for x in found]
        general = [x for x in self._warnings if x not in of_frames]
        return Record(
            status=status,
            version=__version__,
            video=without_password(inputs.request.video),
            video_path=None
            if inputs.source.is_live
            else str(Path(inputs.request.video).absolute()),
            problem=inputs.source.problem,
            model=engine.model,
            random_weights=engine.manifest.random_weights,
            backend=engine.backend,
            height=inputs.source.size[0],
            width=inputs.source.size[1],
            reading=inputs.source.reading,
            first_frame=inputs.schedule.start,
            frames=ledger.frames,
            detect=list(inputs.search.classes if inputs.search else ()),
            objects=objects,
            cuts=cuts,
            review=joined([*doubtful, *((x, x) for x in cuts)]),
            warnings=general + of_frames,
            tracked=tracked,
            fps=round(tracked / seconds, 3),
            set_up_seconds=round(set_up, 3),
            stage_ms={x: round(1000 * stages[x] / tracked, 3) for x in stages if tracked},
            fingerprints=inputs.fingerprints
            | {DONE_FRAMES: inputs.source.fingerprint_of(ledger.done)},
            progress=ledger.progress(),
        )
