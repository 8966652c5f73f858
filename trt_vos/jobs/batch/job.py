"""Runs many clips, on this machine's GPUs or on a Ray cluster, and sums up."""

import json
import logging
import sys
from collections.abc import Sequence
from contextlib import closing, redirect_stdout
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from trt_vos import formats
from trt_vos.engines.folder import read_manifest
from trt_vos.errors import Damaged, InputError
from trt_vos.jobs.batch import worker
from trt_vos.jobs.batch.processes import locally
from trt_vos.jobs.batch.worker import Result, Setup
from trt_vos.jobs.request import Request
from trt_vos.progress import progress_bar
from trt_vos.runtime.detection.search import known_classes
from trt_vos.storage import write_text

_log = logging.getLogger(__name__)
FORMAT = 1
SUMMARY = "batch.json"
_ATTEMPTS = 3


@dataclass
class _Summary:
    format: int
    clips: list[Result]


def clips_in_summary(out: Path) -> list[Result]:
    """The clips of the last batch that ended in this folder."""
    path = out / SUMMARY
    try:
        return (
            formats.load(_Summary, path.read_bytes(), path, FORMAT).clips if path.exists() else []
        )
    except Damaged as error:
        raise InputError(
            f"{path} is damaged or is not trt-vos's; move it away, or choose another --out"
        ) from error


def run(
    setup: Setup,
    requests: Sequence[Request],
    out: Path,
    *,
    workers: int | None = None,
    ray_address: str | None = None,
) -> list[Result]:
    manifest = read_manifest(setup.engine)
    for classes in {x.detect for x in requests if x.detect is not None}:
        known_classes(manifest, classes)
    clips_in_summary(out)  # it refuses another tool's file
    setup = replace(setup, engine=setup.engine.absolute())
    if ray_address:
        from trt_vos.jobs.batch.cluster import on_ray

        coming = on_ray(ray_address, setup, requests, workers, _ATTEMPTS)
    else:
        coming = locally(setup, requests, workers, _ATTEMPTS)
    results: dict[str, Result] = {}
    # Ray prints its notices on stdout, which is for the result.
    with closing(coming), redirect_stdout(sys.stderr), progress_bar(len(requests), "clip") as bar:
        for result in coming:
            if result.ran_on and all(result.ran_on != x.ran_on for x in results.values()):
                _log.info("%s", result.ran_on)
            results[result.clip] = result
            for message in filter(None, [*result.warnings, result.error]):
                _log.warning("%s: %s", result.clip, message)
            bar.update()
    ordered = [results.get(request.out.name) or worker.lost(request) for request in requests]
    out.mkdir(parents=True, exist_ok=True)
    summary = asdict(_Summary(FORMAT, ordered))
    write_text(out / SUMMARY, json.dumps(summary, indent=1) + "\n")
    return ordered
