"""Chooses between int8 and bf16 on a CPU that has both, by timing them once."""

import logging
import time
from collections.abc import Callable

import numpy as np
from filelock import FileLock

from trt_vos.engines.manifest import Manifest
from trt_vos.runtime.backends.contract import Backend
from trt_vos.runtime.inference.workspace import Workspace
from trt_vos.storage import cache_folder, digest, write_text

_log = logging.getLogger(__name__)
_ROLES, _RUNS = ("encode", "propagate"), 4
_MIN_GAIN = 1.1  # bf16 needs more memory and longer to load, so a near tie goes to int8


def look_seconds(manifest: Manifest, backend: Backend) -> float:
    """The least time that the large stages take at their usual size, with a half-full bank."""
    workspace, total = Workspace(backend), 0.0
    for stage in (manifest.networks[0].stages[role] for role in _ROLES):
        call = workspace.bind(stage, {}, **{name: x[1] for name, x in stage.ranges.items()})
        filled = {name: stage.ranges[name][1] // 2 for name in stage.bank_dims}
        if filled:
            call.upload(spans=np.array([0, *filled.values()]))
        seconds = []
        for _ in range(_RUNS):
            began = time.perf_counter()
            call.run(**filled)
            seconds.append(time.perf_counter() - began)
        total += min(seconds)
    workspace.release()
    return total


def is_bf16_faster(
    manifest: Manifest, cpu: str, bf16: Callable[[], Backend], int8: Callable[[], Backend]
) -> bool:
    """The answer is kept in the cache folder, so that every later run gives the same masks."""
    path = cache_folder("cpu") / digest([cpu, manifest.recipe])[:16]
    with FileLock(path.with_suffix(".lock")):  # the workers of a batch start at the same time
        if not path.exists():
            in_bf16, in_int8 = (look_seconds(manifest, make()) for make in (bf16, int8))
            _log.info(
                "a crop takes %.0f ms in bf16 and %.0f ms in int8", 1e3 * in_bf16, 1e3 * in_int8
            )
            write_text(path, "bf16" if in_bf16 * _MIN_GAIN < in_int8 else "int8")
        return path.read_bytes() == b"bf16"
