"""Local attention at 68x68x256 on one core: our ONNX form against one with an (HW)² matrix.

The second works as the published model does without its correlation sampler: it unfolds the keys,
scatters the weights into a dense matrix, and multiplies that with the values.
"""

import re
import time
from pathlib import Path

import numpy as np
import onnx_ir as ir
import torch
from torch.nn import functional

from trt_vos.bench.timing import peak_memory_mb
from trt_vos.checks.functions import cpu_function
from trt_vos.engines.manifest import Tensor
from trt_vos.export import lowering
from trt_vos.export.graphs import tidy
from trt_vos.export.stages import Definition
from trt_vos.export.tracing import trace
from trt_vos.isolation import isolated
from trt_vos.model.aot.layers import LocalAttention
from trt_vos.runtime.backends.onnxruntime import session_options

SIDE, WIDTH = 68, 256


def layer() -> LocalAttention:
    torch.manual_seed(0)
    attention = LocalAttention(1, WIDTH, WIDTH).requires_grad_(False)
    attention.relative_value.normal_()
    return attention


def dense(attention: LocalAttention, q: torch.Tensor, k: torch.Tensor, v: torch.Tensor):
    pixels = SIDE * SIDE
    query, keys = q.view(pixels, WIDTH), functional.unfold(k.permute(2, 0, 1)[None], 15, padding=7)
    scores = (query.T[:, None] / 16 * keys.view(WIDTH, 225, pixels)).sum(0).T
    scores += functional.linear(query, attention.relative_key.weight.flatten(1))
    numbers = torch.arange(1.0, pixels + 1).view(1, 1, SIDE, SIDE)
    targets = functional.unfold(numbers, 15, padding=7)[0].T.long()  # 0 is outside the image
    weights = (scores + attention.relative_key.bias).masked_fill(targets == 0, -1e8).softmax(1)
    matrix = torch.zeros(pixels, pixels + 1).scatter_(1, targets, weights)[:, 1:]
    return matrix @ v.view(pixels, WIDTH) + weights @ attention.relative_value[0].T


def measure(graph: bytes | None) -> dict:
    torch.set_num_threads(1)
    attention = layer()
    tensors = dict(zip("qkv", torch.randn(3, SIDE, SIDE, WIDTH), strict=True))
    ours = graph and cpu_function(graph, session_options(threads=1))
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before = int(re.findall(r"VmRSS:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1024
    seconds = []
    for _ in range(7):
        began = time.perf_counter()
        if ours:
            result = ours({name: x.numpy() for name, x in tensors.items()})["result"]
        else:
            result = dense(attention, **tensors).numpy()
        seconds.append(time.perf_counter() - began)
    return {"ms": 1000 * np.median(seconds), "mb": peak_memory_mb() - before, "result": result}


def main() -> None:
    attention, inputs = layer(), dict.fromkeys("qkv", Tensor([SIDE, SIDE, WIDTH], "float"))
    traced = trace(Definition(attention, lambda x: {"result": attention(*x.values())}, inputs))
    tidy(traced)
    graph = ir.to_proto(lowering.for_cpu(traced)).SerializeToString()
    ours, theirs = isolated(measure, graph), isolated(measure, None)
    np.testing.assert_allclose(ours["result"].ravel(), theirs["result"].ravel(), atol=1e-4)
    for name, result in (("tiled", ours), ("dense", theirs)):
        print(f"{name}: {result['ms']:.1f} ms, {result['mb']:.0f} MB")
    print(
        f"{theirs['ms'] / ours['ms']:.1f}x the speed, {theirs['mb'] / ours['mb']:.1f}x less memory"
    )


if __name__ == "__main__":
    main()
