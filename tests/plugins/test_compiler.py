import re
import subprocess

import pytest
import triton

from trt_vos.plugins.bundle import Bundle
from trt_vos.plugins.compiler import CAPABILITIES, compile_bundle, compile_kernel
from trt_vos.plugins.geometry import (
    CORRELATION,
    MEMORY_ATTENTION,
    SCATTER,
    AttentionSpec,
    LocalSpec,
)

# The most that a block can have, from the CUDA programming guide's table of compute capabilities.
SHARED_KB = {75: 64, 80: 163, 86: 99, 89: 99, 90: 227, 100: 227, 120: 99}
SPECS = [
    LocalSpec(CORRELATION, 1, 256),
    LocalSpec(SCATTER, 1, 256),
    LocalSpec(CORRELATION, 1, 128),
    LocalSpec(SCATTER, 1, 1024),
    *(
        AttentionSpec(MEMORY_ATTENTION, heads, channels, value_channels=values)
        for heads, channels, values in [(1, 256, 64), (1, 256, 256), (4, 96, 96), (1, 128, 1024)]
    ),
    pytest.param(AttentionSpec(MEMORY_ATTENTION, 8, 32, value_channels=32), marks=pytest.mark.slow),
    *(pytest.param(LocalSpec(op, 8, 32), marks=pytest.mark.slow) for op in (CORRELATION, SCATTER)),
]


@pytest.mark.parametrize("spec", SPECS, ids=lambda x: f"{x.op}-{x.heads}x{x.channels}")
@pytest.mark.parametrize("capability", CAPABILITIES)
def test_kernels_fit_each_gpu_and_use_it_well(spec, capability, tmp_path):
    compiled = compile_kernel(spec, capability)
    assert compiled.metadata.shared <= SHARED_KB[capability] * 1024
    ptx = compiled.asm["ptx"]
    if capability < 80:  # Triton has no tensor-core code for it, so its blocks are narrow
        assert re.search(r"ld\.global\S*\.v2\.b32", ptx), "no 8-byte loads"
    else:
        assert re.search(r"ld\.global\S*\.v4\.b32|cp\.async\S+ .*0x10", ptx), "no 16-byte loads"
        assert re.search(r"mma\.sync|wgmma\.mma_async|tcgen05\.mma", ptx)
    (tmp_path / "kernel.cubin").write_bytes(compiled.asm["cubin"])
    command = [triton.knobs.nvidia.cuobjdump.path, "-res-usage", tmp_path / "kernel.cubin"]
    usage = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert re.search(r"STACK:0 .*LOCAL:0 ", usage), usage


@pytest.mark.slow
@pytest.mark.parametrize("op", [CORRELATION, SCATTER])
def test_fp32_kernels_fit_each_gpu(op):
    for binary in compile_bundle(LocalSpec(op, 1, 256, "fp32")).binaries:
        assert binary.shared_bytes <= SHARED_KB[binary.capability] * 1024


def test_a_bundle_serves_known_gpus_with_machine_code_and_later_ones_with_ptx():
    bundle = Bundle.unpack(compile_bundle(SPECS[0]).pack())
    assert bundle == compile_bundle(SPECS[0])
    assert all(bundle.for_capability(x).image.startswith(b"\x7fELF") for x in SHARED_KB)
    assert b".target sm_80" in bundle.for_capability(121).image
    assert bundle.for_capability(120, cuda_major=12).is_ptx
    with pytest.raises(RuntimeError, match="--no-plugins"):
        bundle.for_capability(70)


@pytest.mark.parametrize("capability", CAPABILITIES)
def test_a_cuda_12_driver_is_never_given_machine_code_of_cuda_13(capability):
    binary = compile_bundle(SPECS[0]).for_capability(capability, cuda_major=12)
    elf_abi_version = binary.image[8]  # CUDA 13's assembler writes 8
    assert binary.is_ptx or elf_abi_version == 7
