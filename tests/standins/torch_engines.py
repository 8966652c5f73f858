"""A stand-in for TensorRT on a real GPU: each stage runs in fp16 PyTorch, on the device's own
buffers and stream.
"""

from types import SimpleNamespace

import numpy as np
import torch

from support import torch_processing
from trt_vos.engines.manifest import CHECKSUM, Manifest, Network, Stage, Tensor
from trt_vos.export import aot
from trt_vos.runtime.backends.gpu import GpuDevice


def _as_tensor(buffer):
    if buffer.array is not None:
        return torch.from_numpy(buffer.array)
    layout = {"shape": buffer.shape, "typestr": buffer.dtype.str, "data": (buffer.address, False)}
    return torch.as_tensor(SimpleNamespace(__cuda_array_interface__=layout | {"version": 2}))


def bound_function(device, function, buffers):
    """Like an engine, the function sees the whole bank and masks the empty slots."""
    tensors, is_network = {name: _as_tensor(x) for name, x in buffers.items()}, CHECKSUM in buffers

    def launch(filled):
        stream = None if device.is_host else torch.cuda.ExternalStream(int(device.stream))
        with (
            torch.cuda.stream(stream),
            torch.inference_mode(),
            torch.autocast("cuda", torch.float16, is_network),
        ):
            results = function(tensors)
            for name, result in results.items():
                tensors[name].copy_(result)
            if is_network:
                tensors[CHECKSUM].copy_(sum(tensors[x].float().sum() for x in results))

    return launch


class TorchEngines:
    """A back end for one AOT model at one size, and the manifest that goes with it."""

    name, float_type = "PyTorch on the GPU", np.dtype(np.float16)

    def __init__(self, model, size, memory):
        module, stages, self._functions = model.module, {}, {}
        for role, x in aot.definitions(module, *size, memory).items():
            outputs = x.outputs | {CHECKSUM: Tensor([1], "float32")}
            stages[role] = Stage(f"{role}-torch", x.inputs, outputs, "", "", x.ranges, x.bank_dims)
            self._functions[f"{role}-torch"] = x.function
        logits = stages["propagate"].outputs["logits"]
        for role, (inputs, outputs, function) in {
            "resize": torch_processing.resize(size),
            "resize_yuv": torch_processing.from_yuv(torch_processing.resize(size)),
            "shrink": torch_processing.shrink(size),
            "merge": torch_processing.merge(
                logits, module.merges_before_upsampling, module.align_corners
            ),
        }.items():
            stages[role] = Stage(f"{role}-torch", inputs, outputs, "", "")
            self._functions[f"{role}-torch"] = function
        module.cuda()
        torch.cuda.synchronize()
        network = Network(*size, stages, module.align_corners)
        self.manifest = Manifest(model.variant.name, "aot", False, "fp16", memory, [network])

    def open(self):
        return GpuDevice(0, copy_graphs=True)

    def bind(self, device, stage, buffers):
        return bound_function(device, self._functions[stage.name], buffers)
