"""A batch on Ray: one actor for each GPU, or for each node."""

import logging
from collections import Counter, deque
from collections.abc import Generator, Sequence
from dataclasses import replace
from typing import Any

import ray
from ray.exceptions import RayError, RayTaskError

from trt_vos.errors import InputError, TrtVosError
from trt_vos.jobs.batch import worker
from trt_vos.jobs.batch.worker import Result, Setup
from trt_vos.jobs.request import Request

_log = logging.getLogger(__name__)


class Worker:
    def greet(self) -> None:
        """It answers once Ray has found the actor a place."""

    def track(self, setup: Setup, request: Request) -> Result:
        return worker.track(setup, request)


def _sized(setup: Setup, workers: int | None, clips: int) -> tuple[Any, int, Setup]:
    """The class of the actors, how many to start, and their set-up."""
    resources = ray.cluster_resources()
    gpus = 0 if setup.device == "cpu" else int(resources.get("GPU", 0))
    nodes = [
        int(x["Resources"]["CPU"]) for x in ray.nodes() if x["Alive"] and "CPU" in x["Resources"]
    ]
    count = min(workers or gpus or len(nodes), clips)
    if not count:
        raise InputError("the Ray cluster has no CPU or GPU to give; add a worker node")
    if gpus:
        share = {"num_gpus": 1 / -(-count // gpus), "num_cpus": 0}
    else:
        cpus = min(nodes) / -(-count // len(nodes))
        share = {"num_cpus": int(cpus) or cpus}
        setup = replace(setup, threads=max(1, int(cpus)))
    _log.info("%d Ray actors, each with %s", count, share)
    return ray.remote(**share)(Worker), count, setup


def _results(
    setup: Setup, requests: Sequence[Request], workers: int | None, attempts: int
) -> Generator[Result, None, None]:
    """A dead actor's clip goes to the next actor that is free.

    Ray's own retries would keep it for that actor, which never comes back if its node is gone.
    """
    kind, count, setup = _sized(setup, workers, len(requests))
    waiting, tried, left = deque(range(len(requests))), Counter[int](), len(requests)
    idle: list[Any] = []
    running: dict[Any, tuple[Any, int | None]] = {}  # each call's actor, and its clip if it has one
    while left:
        for actor in (kind.remote() for _ in range(count - len(idle) - len(running))):
            running[actor.greet.remote()] = actor, None
        while idle and waiting:
            actor, number = idle.pop(), waiting.popleft()
            running[actor.track.remote(setup, requests[number])] = actor, number
        (call,), _ = ray.wait(list(running))
        actor, clip = running.pop(call)
        try:
            result = ray.get(call)
        except RayTaskError as error:
            raise TrtVosError(f"a Ray worker cannot load the engines: {error.cause}") from error
        except RayError as error:
            _log.debug("an actor died: %s", error)
            ray.kill(actor)
            tried[-1 if clip is None else clip] += 1
            if tried[-1] > attempts * count:
                raise TrtVosError("Ray's workers do not start; is trt-vos on each node?") from error
            if clip is not None and tried[clip] < attempts:
                waiting.appendleft(clip)
            elif clip is not None:
                left -= 1
            continue
        idle.append(actor)
        if clip is not None:
            left -= 1
            yield result


def on_ray(
    address: str, setup: Setup, requests: Sequence[Request], workers: int | None, attempts: int
) -> Generator[Result, None, None]:
    """A clip whose actor dies on every attempt gives no result."""
    try:
        ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
    except (ConnectionError, ValueError) as error:
        raise InputError(f"cannot reach Ray at {address}; start it with `ray start`") from error
    try:
        yield from _results(setup, requests, workers, attempts)
    finally:
        ray.shutdown()
