"""A batch on this machine: one worker process for each GPU."""

import multiprocessing
import os
import queue
import signal
import threading
from collections.abc import Generator, Sequence
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor, as_completed
from concurrent.futures.process import BrokenProcessPool
from dataclasses import replace
from multiprocessing.connection import Connection

from trt_vos import cuda
from trt_vos.jobs.batch import worker
from trt_vos.jobs.batch.worker import Result, Setup
from trt_vos.jobs.request import Request


def _setups(setup: Setup, workers: int | None) -> list[Setup]:
    gpus = len(cuda.gpu_names()) if setup.device in ("auto", "cuda") else 0
    devices = [f"{setup.device}:{number}" for number in range(gpus)] or [setup.device]
    count = workers or len(devices)
    threads = max(1, (os.cpu_count() or 1) // count) if count > 1 else 0
    return [replace(setup, device=devices[n % len(devices)], threads=threads) for n in range(count)]


def _end_with_batch(lifeline: Connection) -> None:
    """The pipe closes when the batch is stopped or killed, and a worker must not go on alone."""

    def watch() -> None:
        lifeline.poll(None)
        worker.end()

    signal.signal(signal.SIGINT, signal.SIG_IGN)  # an idle worker would print a traceback
    threading.Thread(target=watch, daemon=True).start()


class _Process:
    """A worker in a process of its own, so that a clip that crashes the decoder ends only that."""

    def __init__(self, setup: Setup, attempts: int) -> None:
        self._setup, self._attempts = setup, attempts
        self._workers_end, self.lifeline = multiprocessing.Pipe(duplex=False)
        self.pool = self._start()

    def _start(self) -> ProcessPoolExecutor:
        context = multiprocessing.get_context("spawn")
        return ProcessPoolExecutor(1, context, _end_with_batch, (self._workers_end,))

    def track(self, request: Request) -> Result:
        for _ in range(self._attempts):
            if self.lifeline.closed:
                break
            try:
                return self.pool.submit(worker.track, self._setup, request).result()
            except BrokenProcessPool:
                self.pool = self._start()
        return worker.lost(request)


def locally(
    setup: Setup, requests: Sequence[Request], workers: int | None, attempts: int
) -> Generator[Result, None, None]:
    processes = [_Process(own, attempts) for own in _setups(setup, workers)]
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
        for process in processes:
            process.lifeline.close()
        threads.shutdown(cancel_futures=True)
        for process in processes:
            process.pool.shutdown()
