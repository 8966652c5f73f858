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
from trt_vos.plugins.geometry import CORRELATION, LOCAL_OPS, MEMORY_ATTENTION, SLOTS, LocalSpec
from trt_vos.plugins.tensorrt_plugins import creators
from trt_vos.runtime.backends.gpu import GpuDevice

SHAPE = (9, 19, 1, 256)


def deserialised_plugin(trt, op, monkeypatch, **more):
    """As the runtime makes it: from what the builder's plugin stored, with no compiler."""
    creator = creators(trt)[op]
    sizes = {"heads": 1, "channels": 256, "bits": 16} | more
    values = {name: np.array([x], np.int32) for name, x in sizes.items()}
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


@pytest.mark.parametrize("op", LOCAL_OPS)
@pytest.mark.parametrize("capability", CAPABILITIES)
@pytest.mark.thorough
def test_the_launch_agrees_with_the_kernel_and_gives_the_right_result(
    rtx, op, capability, monkeypatch
):
    driver = cuda_driver.install(monkeypatch, capability=capability)
    device = GpuDevice(0)
    buffers, expected = enqueue(rtx.trt, deserialised_plugin(rtx.trt, op, monkeypatch), device)

    (launch,) = driver.launches
    spec = LocalSpec(op, 1, 256).on(capability)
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
    found = interpret(spec, [(launch["grid"], launch["values"][3:5])], tensors)[2]
    np.testing.assert_allclose(found, expected, atol=4e-3)


@pytest.mark.parametrize("capability", [75, 89])
def test_attention_launches_twice_within_the_workspace_that_it_asks_for(
    rtx, capability, monkeypatch
):
    driver = cuda_driver.install(monkeypatch, capability=capability)
    plugin = deserialised_plugin(rtx.trt, MEMORY_ATTENTION, monkeypatch, value_channels=64)
    random, device = np.random.default_rng(0), GpuDevice(0)
    shapes = [(2, 9, 1, 256), (80, 1, 256), (80, 1, 64)]
    arrays = [(random.standard_normal(x) / 4).astype(np.float16) for x in shapes]
    arrays += [np.int32([[0, 37], [37, 40]]), np.full((2, 9, 1, 64), np.nan, np.float16)]
    arrays.append(np.full(plugin.get_workspace_size([], []) // 4, np.nan, np.float32))
    described = [SimpleNamespace(dims=rtx.trt.Dims(x.shape)) for x in arrays[:5]]
    addresses = [256 * n for n in range(1, 7)]
    stream = int(device.stream)
    plugin.enqueue(
        described[:4], described[4:], addresses[:4], addresses[4:5], addresses[5], stream
    )

    assert [list(x["values"][:6]) for x in driver.launches] == [addresses] * 2
    assert all(x["sizes"][:11] == [8] * 6 + [4] * 5 for x in driver.launches)
    launches = [(x["grid"], x["values"][6:11]) for x in driver.launches]
    found = interpret(plugin.spec.on(capability), launches, arrays)[4]
    operands = [torch.from_numpy(x).float() for x in arrays[:3]]
    expected = definitions.memory_attention(*operands, torch.from_numpy(arrays[3]))
    np.testing.assert_allclose(found, expected, atol=1e-3)


def test_a_plugins_exception_reaches_the_message_of_the_failed_run(rtx, monkeypatch):
    driver = cuda_driver.install(monkeypatch)
    driver.failing["cuLaunchKernel"] = driver.CUresult.CUDA_ERROR_INVALID_VALUE
    with pytest.raises(RuntimeError):  # TensorRT would print it, and go on
        enqueue(rtx.trt, deserialised_plugin(rtx.trt, LOCAL_OPS[0], monkeypatch), GpuDevice(0))
    assert "LocalCorrelation plugin failed: cuLaunchKernel failed with" in rtx.take_errors()
    assert "plugin" not in rtx.take_errors()


@pytest.mark.gpu
@pytest.mark.parametrize("op", LOCAL_OPS)
def test_the_compiled_kernel_is_right_on_a_gpu(rtx, op, monkeypatch):
    device = GpuDevice(0)
    buffers, expected = enqueue(rtx.trt, deserialised_plugin(rtx.trt, op, monkeypatch), device)
    np.testing.assert_allclose(device.read(buffers[2]), expected, atol=4e-3)
    device.close()
