"""Checks and times the two kernels. It needs PyTorch and Triton alone: `pip install --no-deps .`

With no GPU, TRITON_INTERPRET=1 runs the check on small shapes, and times nothing.
"""

import os
import sys

import torch
import triton

from trt_vos.plugins.definitions import local_correlation, local_scatter
from trt_vos.plugins.geometry import CORRELATION, SCATTER, SLOTS, KernelSpec
from trt_vos.plugins.kernels import KERNELS, OPTIONS

SHAPES = [(5, 9, 3, 20), (68, 68, 1, 256), (60, 106, 1, 256), (31, 54, 8, 32), (31, 54, 1, 1024)]
DEFINITIONS = {CORRELATION: local_correlation, SCATTER: local_scatter}


def check(op: str, shape: tuple[int, int, int, int], device: str) -> bool:
    height, width, heads, channels = shape
    slots = (height, width, heads, SLOTS)
    sizes = (shape, shape, slots) if op == CORRELATION else (slots, shape, shape)
    left, right, result = (torch.randn(x, device=device).div(4).half() for x in sizes)
    major, minor = torch.cuda.get_device_capability() if device == "cuda" else (8, 0)
    spec = KernelSpec(op, heads, channels).on(10 * major + minor)

    def launch() -> None:
        kernel = KERNELS[op][spec.grid(height, width)]
        kernel(left, right, result, height, width, **spec.constants, **OPTIONS)

    result.fill_(torch.nan)
    launch()
    expected = DEFINITIONS[op](left.float(), right.float())
    is_right = torch.allclose(result.float(), expected, rtol=1e-3, atol=1e-3)
    line = f"{op} {shape}: {'right' if is_right else 'WRONG'}"
    if device == "cuda":
        ours = triton.testing.do_bench(launch)
        theirs = triton.testing.do_bench(lambda: DEFINITIONS[op](left, right))
        line += f", {ours * 1000:.1f} us; the PyTorch definition takes {theirs * 1000:.1f} us"
    print(line)
    return is_right


def main() -> int:
    is_interpreted = os.environ.get("TRITON_INTERPRET") == "1"
    if not (is_interpreted or torch.cuda.is_available()):
        sys.exit("PyTorch sees no GPU; TRITON_INTERPRET=1 checks the kernels on the CPU")
    torch.manual_seed(0)
    device, shapes = ("cpu", SHAPES[:1]) if is_interpreted else ("cuda", SHAPES)
    results = [check(op, shape, device) for shape in shapes for op in KERNELS]
    return int(not all(results))


if __name__ == "__main__":
    sys.exit(main())
