"""A stand-in for a GPU: the real kernels in Triton's interpreter.

Triton decides at import whether it interprets, so they run in a process of their own.
"""

import functools
import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor


def _run(op, launches, arrays, constants):
    os.environ["TRITON_INTERPRET"] = "1"
    import torch

    from trt_vos.plugins.kernels import KERNELS

    tensors = [torch.from_numpy(x) for x in arrays]
    for grid, sizes in launches:
        KERNELS[op][grid](*tensors, *sizes, **constants)
    return arrays


@functools.cache
def _process():
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))


def interpret(spec, launches, arrays):
    """Run launches, each a grid and its sizes, and return what the kernel's arrays then hold."""
    return _process().submit(_run, spec.op, launches, arrays, spec.constants).result()
