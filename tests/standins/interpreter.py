"""A stand-in for a GPU: the real kernels in Triton's interpreter.

Triton decides at import whether it interprets, so they run in a process of their own.
"""

import functools
import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor


def _run(op, grid, tensors, sizes, constants):
    os.environ["TRITON_INTERPRET"] = "1"
    import torch

    from trt_vos.plugins.kernels import KERNELS

    tensors = [torch.from_numpy(x) for x in tensors]
    KERNELS[op][grid](*tensors, *sizes, **constants)
    return tensors[2].numpy()


@functools.cache
def _process():
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))


def interpret(spec, grid, tensors, sizes):
    """`tensors` are the two inputs and the output's earlier content. It returns the output."""
    return _process().submit(_run, spec.op, grid, tensors, sizes, spec.constants).result()
