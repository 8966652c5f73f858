"""Compiles the kernels ahead of time. It needs Triton, but no GPU."""

import functools
import re
from typing import Any

import triton
from triton.backends.compiler import GPUTarget

from trt_vos.plugins.bundle import Binary, Bundle
from trt_vos.plugins.geometry import KernelSpec
from trt_vos.plugins.kernels import KERNELS

CAPABILITIES = (75, 80, 86, 89, 90, 100, 120)
# From sm_90 on Triton emits code for one architecture alone, so other GPUs get this one's PTX.
_PORTABLE = 80


def compile_kernel(spec: KernelSpec, capability: int) -> Any:
    kernel, spec = KERNELS[spec.op], spec.on(capability)
    types = spec.parameters + ["constexpr"] * len(spec.constants)
    aligned = {(n,): [["tt.divisibility", 16]] for n, kind in enumerate(types) if kind[0] == "*"}
    signature = dict(zip(kernel.arg_names, types, strict=True))
    source = triton.compiler.ASTSource(kernel, signature, spec.constants, aligned)
    options = spec.options | {"enable_fp_fusion": True}
    return triton.compile(source, target=GPUTarget("cuda", capability, 32), options=options)


def _binary(spec: KernelSpec, capability: int, is_ptx: bool) -> Binary:
    compiled = compile_kernel(spec, capability)
    about, ptx = compiled.metadata, compiled.asm["ptx"]
    if about.global_scratch_size or about.profile_scratch_size or about.num_ctas != 1:
        raise RuntimeError(f"{spec.op} for sm_{capability} needs a launch that we do not make")
    parameters = ptx.split(".entry", 1)[1].split(")", 1)[0]
    return Binary(
        capability=capability,
        is_ptx=is_ptx,
        entry=about.name,
        threads=32 * about.num_warps,
        shared_bytes=about.shared,
        parameter_bytes=[int(bits) // 8 for bits in re.findall(r"\.param \.\w(\d+)", parameters)],
        image=ptx.encode() + b"\0" if is_ptx else compiled.asm["cubin"],
    )


@functools.cache
def compile_bundle(spec: KernelSpec) -> Bundle:
    cubins = [_binary(spec, capability, is_ptx=False) for capability in CAPABILITIES]
    return Bundle(spec, [*cubins, _binary(spec, _PORTABLE, is_ptx=True)])
