"""Each plugin's launch, recorded by the stand-in driver and replayed in the interpreter."""

import re
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from standins import cuda_driver
from standins.interpreter import interpret
from trt_vos.plugins import definitions
from trt_vos.plugins.compiler import CAPABILITIES, compile_bundle, compile_kernel
from trt_vos.plugins.geometry import CORRELATION, OPS, SLOTS, KernelSpec
from trt_vos.plugins.tensorrt_plugins import creators
from trt_vos.runtime.backends.gpu import GpuDevice

SHAPE = (9, 19, 1, 256)


def deserialised_plugin(trt, op, monkeypatch):
    """As the runtime makes it: from what the builder's plugin stored, with no compiler."""
    creator = creators(trt)[op]
    values = {
        n: np.array([x], np.int32) for n, x in (("heads", 1), ("channels", 256), ("bits", 16))
    }
    fields = [trt.PluginField(n, x, trt.PluginFieldType.INT32) for n, x in values.items()]
    monkeypatch.setattr(creator, "compiler", compile_bundle)
    built = creator.create_plugin(op, trt.PluginFieldCollection(fields), trt.TensorRTPhase.BUILD)
    monkeypatch.setattr(creator, "compiler", None)
    plugin = creator.create_plugin(op, built.get_fields_to_serialize(), trt.TensorRTPhase.RUNTIME)
    monkeypatch.setattr(plugin.launcher, "_loaded", {})
    return plugin


def enqueue(trt, plugin, device):
    """Launch on random operands, and return the buffers and what PyTorch makes of them."""
    is_correlation = plugin.plugin_name == CORRELATION
    slots = (*SHAPE[:3], SLOTS)
    shapes = [SHAPE, SHAPE, slots] if is_correlation else [slots, SHAPE, SHAPE]
    buffers = [device.allocate(shape, np.dtype(np.float16)) for shape in shapes]
    arrays = [
        (np.random.default_rng(n).standard_normal(x) / 4).astype(np.float16)
        for n, x in enumerate(shapes)
    ]
    for buffer, array in zip(buffers, [*arrays[:2], np.nan], strict=True):
        device.write(buffer, array)
    described = [SimpleNamespace(dims=trt.Dims(shape)) for shape in shapes]
    addresses = [buffer.address for buffer in buffers]
    plugin.enqueue(
        described[:2], described[2:], addresses[:2], addresses[2:], 0, int(device.stream)
    )
    define = definitions.local_correlation if is_correlation else definitions.local_scatter
    return buffers, define(*(torch.from_numpy(x).float() for x in arrays[:2])).numpy()


@pytest.mark.parametrize("op", OPS)
@pytest.mark.parametrize("capability", CAPABILITIES)
def test_the_launch_agrees_with_the_kernel_and_gives_the_right_result(
    rtx, op, capability, monkeypatch
):
    driver = cuda_driver.install(monkeypatch, capability=capability)
    device = GpuDevice(0)
    buffers, expected = enqueue(rtx.trt, deserialised_plugin(rtx.trt, op, monkeypatch), device)

    (launch,) = driver.launches
    spec = KernelSpec(op, 1, 256).on(capability)
    compiled = compile_kernel(spec, capability)
    declared = re.findall(r"\.param \.[usb](\d+)[^\n]*_param_\d+", compiled.asm["ptx"])
    assert launch["image"] == compiled.asm["cubin"]
    assert launch["sizes"] == [int(bits) // 8 for bits in declared]
    assert launch["block"] == (int(re.search(r"\.reqntid (\d+)", compiled.asm["ptx"])[1]), 1, 1)
    assert launch["shared"] == compiled.metadata.shared
    assert launch["stream"] == int(device.stream)
    assert not any(launch["values"][5:])

    by_address = {buffer.address: buffer for buffer in buffers}
    tensors = [device.read(by_address[address]) for address in launch["values"][:3]]
    found = interpret(spec, launch["grid"], tensors, launch["values"][3:5])
    np.testing.assert_allclose(found, expected, atol=4e-3)


@pytest.mark.gpu
@pytest.mark.parametrize("op", OPS)
def test_the_compiled_kernel_is_right_on_a_gpu(rtx, op, monkeypatch):
    device = GpuDevice(0)
    buffers, expected = enqueue(rtx.trt, deserialised_plugin(rtx.trt, op, monkeypatch), device)
    np.testing.assert_allclose(device.read(buffers[2]), expected, atol=4e-3)
    device.close()
