"""`GpuDevice` carries clips through the tracker, with the networks in fp16 PyTorch.

Local attention runs in the packed kernels. The weights are those of the reference files.
"""

import functools
import tempfile
import time
from contextlib import closing
from pathlib import Path

import numpy as np
import torch

from gpu_check.clips import pipelined_clip
from gpu_check.kernels import DEFINITIONS, launcher_for, shapes_of, spec_for
from reference import synthetic
from standins.torch_engines import TorchEngines
from support import references
from trt_vos.checks.watching import Watched
from trt_vos.engines.manifest import Memory
from trt_vos.model import checkpoints
from trt_vos.plugins.geometry import LOCAL_OPS
from trt_vos.runtime.engine import Engine
from trt_vos.runtime.inference.core import Core
from trt_vos.runtime.prompts.prompt import annotations_of

_TIMED = ("swinb-aotv3", "r50-deaotl")
_WARM_UP, _FRAMES = 45, 60  # with the published gap of 5, the bank wraps on frame 40


def _packed_kernel(op, left, right):
    left, right = left.half().contiguous(), right.half().contiguous()
    result = right.new_empty(shapes_of(op, right.shape)[2])
    addresses = [x.data_ptr() for x in (left, right, result)]
    stream = torch.cuda.current_stream().cuda_stream
    shapes = [left.shape, right.shape]
    launcher_for(spec_for(op, shapes)).launch(addresses, shapes, stream)
    return result


@functools.cache
def _use_packed_kernels():
    for op in LOCAL_OPS:
        DEFINITIONS[op].register_kernel("cuda", functools.partial(_packed_kernel, op))


def _model(name):
    _use_packed_kernels()
    with tempfile.TemporaryDirectory() as work:
        references.save_checkpoint(name, Path(work, "weights.pth"))
        return checkpoints.load(Path(work, "weights.pth"))


def published_outputs():
    for name in references.CASES:
        case = references.load(name)
        memory = Memory(8, case["long_term_gap"], 8)
        backend = TorchEngines(_model(case["model"]), (case["height"], case["width"]), memory)
        error, share = references.teacher_forced(case, backend.manifest, backend)
        passed = error <= references.FP16[0] and share >= references.FP16[1]
        yield {"case": name, "passed": passed, "logit_error": error, "equal_labels": share}


def _step(core, rgb, mask):
    return core.step(rgb, annotations_of(core.size, mask, ())).labels


def _careful_run(backend, frames, mask):
    """Waits for the GPU round every stage, and moves to a new tracker half way."""
    engine = Engine(backend.manifest, Watched(backend, lambda step: None))
    with closing(Core(engine, mask.shape)) as first, closing(Core(engine, mask.shape)) as second:
        labels = [_step(first, x, None if n else mask) for n, x in enumerate(frames[:20])]
        second.restore(first.snapshot())
        return labels + [_step(second, rgb, None) for rgb in frames[20:]]


def free_runs():
    """A run that waits once a frame must equal one that leaves no room for a race."""
    frames, mask = synthetic.clip(_WARM_UP + _FRAMES, 480, 854, 3, 0)
    for name in _TIMED:
        model = _model(name)
        size = model.variant.sizes[0]
        backend = TorchEngines(model, size, Memory(8, model.variant.memory_gap, 8))
        labels, times = [], []
        engine = Engine(backend.manifest, backend)
        engine.times_stages = True
        with closing(Core(engine, mask.shape)) as core:
            for index, rgb in enumerate(frames):
                if index == _WARM_UP:
                    before = core.stage_seconds
                began = time.perf_counter()
                labels.append(_step(core, rgb, None if index else mask))
                times.append(time.perf_counter() - began)
            spent = {x: seconds - before[x] for x, seconds in core.stage_seconds.items()}
        careful = _careful_run(backend, frames[:_WARM_UP], mask)
        yield {
            "case": f"{name} {size[0]}x{size[1]}",
            "passed": np.array_equal(labels[:_WARM_UP], careful) and bool(careful[-1].any()),
            "frame_ms": round(1e3 * float(np.median(times[_WARM_UP:])), 2),
            "stage_ms": {x: round(1e3 * total / _FRAMES, 2) for x, total in spent.items() if total},
        }
        yield from pipelined_clip(f"{name}, pipelined", backend, frames, mask, len(frames))


SECTIONS = {"published_outputs": published_outputs, "free_runs": free_runs}
