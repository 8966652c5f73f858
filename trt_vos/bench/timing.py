"""Times whole runs. Each measurement has a process of its own, so that peak memory is its own."""

import math
import re
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice, pairwise
from pathlib import Path
from typing import Any

import numpy as np

from trt_vos import cuda
from trt_vos.bench.calls import CallLog, StageCall, crop_figures
from trt_vos.engines.folder import read_manifest
from trt_vos.errors import InputError
from trt_vos.jobs.infer import Run
from trt_vos.jobs.request import Request
from trt_vos.runtime.engine import Engine
from trt_vos.runtime.inference.pipeline import nearest_network
from trt_vos.runtime.media.sources.opening import open_source
from trt_vos.runtime.prompts.mask_reader import MaskReader


@dataclass(frozen=True)
class Trial:
    engine: Path
    video: str
    mask: Path
    warmup: int  # frames, the prompted one included
    frames: int
    backend: str = "auto"
    device: str = "auto"
    checkpoint: Path | None = None
    cuda_graphs: bool = True
    compiled_baseline: bool = False


def peak_memory_mb() -> float:
    if sys.platform == "linux":  # getrusage would count the parent's memory at the fork
        return int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1024
    if sys.platform == "win32":
        import psutil

        return psutil.Process().memory_info().peak_wset / 2**20
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20


def spread(seconds: Sequence[float]) -> dict[str, float]:
    median, p99 = np.percentile(seconds, (50, 99)) * 1000
    return {"median_ms": round(median, 3), "p99_ms": round(p99, 3)}


def _operations(folder: Path, calls: Sequence[StageCall]) -> Counter[str]:
    from trt_vos.bench.arithmetic import operations

    counted: dict[object, int] = {}
    totals: Counter[str] = Counter()
    for call in calls:
        sizes = {**call.sizes, **call.filled}
        key = call.stage.name, *sizes.values()
        if key not in counted:
            counted[key] = operations(folder, call.stage, sizes)
        totals[call.role] += counted[key]
    return totals


def ours(trial: Trial) -> dict[str, Any]:
    """A run as `infer` makes it, with decoding, masks and the overlay."""
    began = time.perf_counter()
    engine = Engine(trial.engine, trial.backend, device=trial.device, cuda_graphs=trial.cuda_graphs)
    backend, engine.runner = engine.runner, (log := CallLog(engine.runner))
    engine.times_stages = True
    ticks: list[tuple[float, dict[str, float], list[StageCall]]] = []
    gpu_megabytes = None

    def tick(_: int) -> None:
        nonlocal gpu_megabytes
        if engine.gpu is not None and len(ticks) == trial.warmup - 1:
            _, free, total = cuda.driver().cuMemGetInfo()
            gpu_megabytes = round((total - free) / 2**20)
        ticks.append((time.perf_counter(), run.stage_seconds, log.take()))

    with tempfile.TemporaryDirectory() as out:
        last = str(trial.warmup + trial.frames - 1)
        run = Run(engine, Request(trial.video, Path(out), trial.mask, end=last))
        record = run.execute(on_frame=tick)
    steps = list(pairwise(ticks[trial.warmup - 1 :]))[: trial.frames]
    if not steps:
        raise InputError(f"{trial.video} ends within the {trial.warmup} frames of --warmup")
    frame, memory = spread([b[0] - a[0] for a, b in steps]), peak_memory_mb()
    _, (*_, typical) = sorted(steps, key=lambda x: x[1][0] - x[0][0])[len(steps) // 2]
    stages: dict[str, dict[str, float]] = {
        role: spread([b[1].get(role, 0) - a[1].get(role, 0) for a, b in steps])
        for role in dict.fromkeys(x.role for x in typical)
    }
    limit: dict[str, float | None] = {"matrix_gflops": None, "share_of_limit": None}
    if not engine.manifest.packed_for:  # arithmetic is counted in the ONNX files
        from trt_vos.bench.arithmetic import matrix_rate  # its libraries must not count as ours

        totals = _operations(trial.engine, typical)
        rate = matrix_rate(engine.manifest, backend, engine.gpu)
        stages = {role: own | {"gflop": totals[role] / 1e9} for role, own in stages.items()}
        frame["gflop"] = totals.total() / 1e9
        share = totals.total() / rate * 1000 / frame["median_ms"]
        limit = {"matrix_gflops": round(rate / 1e9, 1), "share_of_limit": round(share, 3)}
    network = nearest_network(engine.manifest, record.height, record.width)
    policy = engine.manifest.memory
    memory_frames = min(
        policy.frames, policy.recent_frames + 1, 1 + math.ceil(trial.warmup / policy.gap)
    )
    return {
        "engine": engine.description,
        "gpu": engine.gpu,
        "video": f"{record.width}x{record.height}",
        "objects": len(record.objects),
        "frames": len(steps),
        # For SAM 2, the bank reaches a stage as one list of keys.
        "bank_frames": max(x.filled.get("frames", 0) for x in typical) or memory_frames,
        "crops": crop_figures(network, [b[2] for _, b in steps], len(record.objects)),
        "frame": frame,
        "stages": stages,
        "fps": round(1000 / frame["median_ms"], 3),
        "set_up_seconds": round(ticks[0][0] - began, 3),
        "peak_memory_mb": round(memory),
        "gpu_memory_mb": gpu_megabytes,
        **limit,
    }


def baseline(trial: Trial, gpu: int | None) -> dict[str, Any]:
    """The model alone, on the `gpu` that we used: it is not charged for decoding or writing."""
    from trt_vos.bench.baseline import frame_seconds

    source = open_source(trial.video)
    frames = (frame.rgb for frame in islice(source.frames(), trial.warmup + trial.frames))
    mask = MaskReader(source.size).read(trial.mask)
    name, seconds = frame_seconds(
        read_manifest(trial.engine), trial.checkpoint, frames, mask, gpu, trial.compiled_baseline
    )
    return {
        "name": name,
        **spread(seconds[trial.warmup :]),
        "peak_memory_mb": round(peak_memory_mb()),
    }
