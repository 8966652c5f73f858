"""A batch on Ray: one actor for each GPU. Ray places and restarts them, and retries clips."""

import logging
from collections.abc import Generator, Sequence
from dataclasses import replace

import ray
from ray.exceptions import RayActorError, RayTaskError
from ray.util import ActorPool

from trt_vos.errors import InputError, TrtVosError
from trt_vos.jobs.batch import worker
from trt_vos.jobs.batch.worker import Result, Setup
from trt_vos.jobs.request import Request

_log = logging.getLogger(__name__)


class Worker:
    def track(self, setup: Setup, request: Request) -> Result:
        return worker.track(setup, request)


def _pool(setup: Setup, workers: int | None, clips: int, attempts: int) -> tuple[ActorPool, Setup]:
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
    actor = ray.remote(max_restarts=-1, max_task_retries=attempts - 1, **share)(Worker)
    return ActorPool([actor.remote() for _ in range(count)]), setup


def on_ray(
    address: str, setup: Setup, requests: Sequence[Request], workers: int | None, attempts: int
) -> Generator[Result, None, None]:
    """A clip whose actor dies on every attempt gives no result."""
    try:
        ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
    except (ConnectionError, ValueError) as error:
        raise InputError(f"cannot reach Ray at {address}; start it with `ray start`") from error
    try:
        pool, setup = _pool(setup, workers, len(requests), attempts)
        for request in requests:
            pool.submit(lambda actor, clip: actor.track.remote(setup, clip), request)
        while pool.has_next():
            try:
                yield pool.get_next_unordered()
            except RayActorError as error:
                _log.debug("an actor died: %s", error)
            except RayTaskError as error:
                raise TrtVosError(f"a Ray worker cannot load the engines: {error.cause}") from error
    finally:
        ray.shutdown()
