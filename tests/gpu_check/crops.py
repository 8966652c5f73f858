"""`GpuDevice` carries objects through SAM 2's crops: batches, retries, a search and pasting."""

import time
from contextlib import closing
from itertools import product
from unittest import mock

import numpy as np
import torch
from torch.nn.functional import interpolate

from gpu_check.clips import pipelined_clip
from standins.torch_crops import TorchCrops
from trt_vos.runtime.engine import Engine
from trt_vos.runtime.inference.core import Core
from trt_vos.runtime.prompts.prompt import annotations_of

_SIZE, _FRAMES = (1080, 1920), 6
_COLOURS = np.uint8([(125, 125, 125), *list(product((20, 230), repeat=3))[1:-1]])
_SIDES = (150, 150, 150, 150, 60, 400)  # a batch of the usual crop, a small one and a large one


def _labels(index):
    """The first square leaves for two frames, and comes back far away."""
    labels = np.zeros(_SIZE, np.uint8)
    for number, side in enumerate(_SIDES):
        top = 40 + 20 * index + 700 * (number == 0 and index > 3)
        if number or index not in (2, 3):
            labels[top : top + side, 30 + 260 * number :][:, :side] = number + 1
    return labels


def _coverage(mask, size):
    """`mattes.coverage` needs Pillow."""
    mask = torch.from_numpy(mask.astype(np.float32))[None, None]
    return interpolate(mask, size, mode="bilinear", antialias=True)[0, 0].numpy()


def _tracked(backend, truth):
    results, times = [], []
    with (
        mock.patch("trt_vos.runtime.families.sam2.coverage", _coverage),
        closing(Engine(backend.manifest, backend)) as engine,
        closing(Core(engine, _SIZE)) as core,
    ):
        for index, labels in enumerate(truth):
            rgb, began = _COLOURS[labels], time.perf_counter()
            results.append(core.step(rgb, () if index else annotations_of(_SIZE, labels, ())))
            times.append(time.perf_counter() - began)
    return results, times


def _min_iou(found, expected):
    pairs = ((x == n, y == n) for x, y in zip(found, expected, strict=True) for n in range(1, 7))
    return min((x & y).sum() / (x | y).sum() for x, y in pairs if (x | y).any())


def against_the_cpu(on_gpu=True):
    truth = [_labels(index) for index in range(_FRAMES)]
    (found, times), (expected, _) = (_tracked(TorchCrops(x), truth) for x in (on_gpu, False))
    labels = [x.labels for x in found]
    with_cpu, with_truth = (_min_iou(labels, x) for x in ([y.labels for y in expected], truth))
    scores = [
        [[y.confidence for y in x.objects.values()] for x in side] for side in (found, expected)
    ]
    yield {
        "case": "six objects at 1080p",
        "passed": bool(with_cpu > 0.99 and with_truth > 0.9 and np.allclose(*scores, atol=1e-3)),
        "iou_with_the_cpu": float(with_cpu),
        "frame_ms": round(1e3 * float(np.median(times)), 2),
    }


def whole_clip(on_gpu=True, count=200):
    truth = [_labels(index) * (_labels(index) > 3) for index in range(2)]
    clip = [_COLOURS[x] for x in truth], truth[0], count, on_gpu
    with mock.patch("trt_vos.runtime.families.sam2.coverage", _coverage):
        yield from pipelined_clip("three objects at 1080p", TorchCrops(on_gpu), *clip)


SECTIONS = {"crops": against_the_cpu, "pipelined_crops": whole_clip}
