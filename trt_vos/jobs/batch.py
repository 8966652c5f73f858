"""Runs many clips, on this machine's GPUs or on a Ray cluster, and sums up."""

import json
import logging
import multiprocessing
import os
import queue
import sys
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor, as_completed
from concurrent.futures.process import BrokenProcessPool
from contextlib import redirect_stdout
from dataclasses import asdict, replace
from pathlib import Path

from trt_vos.engines.folder import read_manifest
from trt_vos.jobs import worker
from trt_vos.jobs.request import Request
from trt_vos.jobs.worker import Result, Setup
from trt_vos.plugins import cuda
from trt_vos.progress import progress_bar
from trt_vos.storage import write_text

_log = logging.getLogger(__name__)
FORMAT = 1
SUMMARY = "batch.json"
_ATTEMPTS = 3


def _local_setups(setup: Setup, workers: int | None) -> list[Setup]:
    gpus = len(cuda.gpu_names()) if setup.device in ("auto", "cuda") else 0
    devices = [f"{setup.device}:{number}" for number in range(gpus)] or [setup.device]
    count = workers or len(devices)
    threads = max(1, (os.cpu_count() or 1) // count) if count > 1 else 0
    return [replace(setup, device=devices[n % len(devices)], threads=threads) for n in range(count)]


def _end_with_parent() -> None:
    """A worker whose batch was killed would otherwise go on, and keep its clip locked."""

    def watch() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


class _Process:
    """A worker in a process of its own, so that a clip that crashes the decoder ends only that."""

    def __init__(self, setup: Setup) -> None:
        self._setup = setup
        self.pool = self._start()

    def _start(self) -> ProcessPoolExecutor:
        return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _end_with_parent)

    def track(self, request: Request) -> Result:
        for _ in range(_ATTEMPTS):
            try:
                return self.pool.submit(worker.track, self._setup, request).result()
            except BrokenProcessPool:
                self.pool = self._start()
        return worker.lost(request)


def _locally(setup: Setup, requests: Sequence[Request], workers: int | None) -> Iterator[Result]:
    processes = [_Process(own) for own in _local_setups(setup, workers)]
    idle: queue.SimpleQueue[_Process] = queue.SimpleQueue()
    for process in processes:
        idle.put(process)

    def track(request: Request) -> Result:
        process = idle.get()
        try:
            return process.track(request)
        finally:
            idle.put(process)

    threads = ThreadPoolExecutor(len(processes))
    try:
        for future in as_completed([threads.submit(track, request) for request in requests]):
            yield future.result()
    finally:
        threads.shutdown(cancel_futures=True)
        for process in processes:
            process.pool.shutdown()


def run(
    setup: Setup,
    requests: Sequence[Request],
    out: Path,
    *,
    workers: int | None = None,
    ray_address: str | None = None,
) -> list[Result]:
    read_manifest(setup.engine)
    setup = replace(setup, engine=setup.engine.absolute())
    if ray_address:
        from trt_vos.jobs.cluster import on_ray

        coming = on_ray(ray_address, setup, requests, workers, _ATTEMPTS)
    else:
        coming = _locally(setup, requests, workers)
    results: dict[str, Result] = {}
    # Ray prints its notices on stdout, which is for the result.
    with redirect_stdout(sys.stderr), progress_bar(len(requests), "clip") as bar:
        for result in coming:
            if result.ran_on and all(result.ran_on != x.ran_on for x in results.values()):
                _log.info("%s", result.ran_on)
            results[result.clip] = result
            for message in filter(None, [*result.warnings, result.error]):
                _log.warning("%s: %s", result.clip, message)
            bar.update()
    ordered = [results.get(request.out.name) or worker.lost(request) for request in requests]
    out.mkdir(parents=True, exist_ok=True)
    summary = {"format": FORMAT, "clips": [asdict(result) for result in ordered]}
    write_text(out / SUMMARY, json.dumps(summary, indent=1) + "\n")
    return ordered
