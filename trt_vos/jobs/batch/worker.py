"""A batch's worker: one loaded engine folder, and one clip after another."""

import functools
import os
import threading
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from trt_vos.errors import InputError, NonFinite
from trt_vos.failures import explained
from trt_vos.jobs.infer import Run
from trt_vos.jobs.request import Request
from trt_vos.progress import collecting_warnings
from trt_vos.runtime.engine import Engine
from trt_vos.runtime.propagation.ranges import frame_count

# After a fault such as an illegal address, CUDA fails every call until the process ends.
_suspect = threading.Event()
_HARMLESS = (InputError, NonFinite, OSError)
_ending, _tracking = threading.Event(), threading.Lock()
_SECONDS_TO_SAVE = 60


@dataclass(frozen=True)
class Setup:
    engine: Path
    backend: str = "auto"
    device: str = "auto"
    cuda_graphs: bool = True
    threads: int = 0


@dataclass(frozen=True)
class Result:
    clip: str
    status: Literal["done", "skipped", "failed"]
    frames: int = 0
    error: str | None = None
    warnings: list[str] = field(default_factory=list)
    ran_on: str | None = None
    flagged: int = 0  # the frames that are worth a look


@functools.cache
def _engine(setup: Setup) -> Engine:
    return Engine(
        setup.engine,
        setup.backend,
        device=setup.device,
        threads=setup.threads,
        cuda_graphs=setup.cuda_graphs,
    )


def track(setup: Setup, request: Request) -> Result:
    """A clip's fault is a result. An engine folder that does not load raises."""
    if _suspect.is_set():
        os._exit(1)  # the batch, or Ray, gives this clip to a new process
    engine, clip = _engine(setup), request.out.name
    warnings: list[str] = []
    try:
        with collecting_warnings(warnings), _tracking:
            run = Run(engine, request)
            record = run.execute(stop=_ending)
    except Exception as error:
        if not isinstance(error, _HARMLESS):
            _suspect.set()
        cause = str(explained(error)).splitlines()[0]
        return Result(clip, "failed", error=cause, warnings=warnings)
    status: Literal["done", "skipped"] = "skipped" if run.was_complete else "done"
    flagged = frame_count(record.review)
    return Result(clip, status, record.frames, None, warnings, engine.description, flagged)


def end() -> None:
    """End this process, once the clip that it is on has saved its state."""
    _ending.set()
    _tracking.acquire(timeout=_SECONDS_TO_SAVE)
    os._exit(1)


def lost(request: Request) -> Result:
    return Result(request.out.name, "failed", error="its worker died on every attempt")
