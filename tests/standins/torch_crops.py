"""A stand-in for SAM 2's engines, for `make gpu-check`, which has neither ONNX nor the weights.

Cropping and pasting are their PyTorch definitions, and the networks match colours. Each stage runs
on the device's own buffers and stream.
"""

import numpy as np
import torch

from standins.torch_engines import bound_function
from support import torch_processing
from trt_vos.engines.manifest import MAX_BATCH, Manifest, Memory, Network, Stage, Tensor
from trt_vos.runtime.backends.gpu import GpuDevice
from trt_vos.runtime.backends.host import HostDevice

CROPS, _GRID = [224, 448, 672], ["rows", "columns"]
_PIXELS = (1, 2, 3, 4)


def _floats(*shape):
    return Tensor(list(shape), "float32")


def _integers(*shape):
    return Tensor(list(shape), "int32")


def _picture(count, side):
    return [count, "rows", side, "columns", side]


def _shrunk(picture):
    return picture.unflatten(4, (4, 4)).unflatten(2, (4, 4)).mean((3, 6))


def _memory(colours, weights):
    """The mean colour under the weights, on every token."""
    mean = (colours * weights[..., None]).sum(_PIXELS) / weights.sum(_PIXELS)[:, None].clamp(1e-6)
    return mean[:, None, None].expand(-1, colours.shape[1], colours.shape[3], -1)


def _encode():
    tables = {"cells": _integers("cells"), "tiles": _integers("tiles", 49)}
    tables |= {"inverse_indices": _integers("cells"), "sources": _integers(*_GRID)}
    inputs = {"image": _floats(*_picture("objects", 16), 3)} | tables
    outputs = {"coarse": _floats(*_picture("objects", 4), 3)}
    return inputs, outputs, lambda x: {"coarse": _shrunk(x["image"])}


def _reference():
    def run(x):
        memory = _memory(x["coarse"], _shrunk(x["mask"].float()))
        return {"memory": memory, "pointer": memory[:, 0, 0].tile(4)}

    inputs = {"coarse": _floats(*_picture(1, 4), 3), "mask": _integers(*_picture(1, 16))}
    return inputs, {"memory": _floats(1, *_GRID, 3), "pointer": _floats(1, 12)}, run


def _propagate():
    def run(x):
        keys = torch.arange(len(x["memory"]), device=x["spans"].device)
        own = ((keys >= x["spans"][:, :1]) & (keys < x["spans"][:, 1:]))[..., None]
        colour = (own * x["memory"]).sum(1) / own.sum(1)
        logits = 20 * (1 - (x["coarse"] - colour[:, None, None, None, None]).norm(dim=-1))
        return {
            "logits": logits,
            "pointer": colour.tile(4),
            "scores": (1 - colour[:, :2].abs() / 100),
            "row_areas": (logits > 0).sum((3, 4)),
            "column_areas": (logits > 0).sum((1, 2)),
        }

    inputs = {"coarse": _floats(*_picture("objects", 4), 3), "memory": _floats("keys", 3)}
    inputs |= {"key_indices": _integers("keys"), "key_ages": _integers("keys")}
    inputs |= {"pointer_ages": _floats("objects", 19), "spans": _integers("objects", 2)}
    outputs = {"logits": _floats(*_picture("objects", 4)), "pointer": _floats("objects", 12)}
    outputs |= {"scores": _floats("objects", 2), "row_areas": _integers("objects", "rows", 4)}
    return inputs, outputs | {"column_areas": _integers("objects", "columns", 4)}, run


def _memorize():
    inputs = {name: _propagate()[side][name] for side, name in ((0, "coarse"), (1, "logits"))}
    outputs = {"memory": _floats("objects", *_GRID, 3)}
    return inputs, outputs, lambda x: {"memory": _memory(x["coarse"], x["logits"].sigmoid())}


class TorchCrops:
    """A back end on GPU 0 or on the CPU, and the manifest that goes with it."""

    name, float_type = "PyTorch", np.dtype(np.float32)

    def __init__(self, on_gpu):
        self.open = (lambda: GpuDevice(0, copy_graphs=True)) if on_gpu else HostDevice
        defined = {
            "crop": torch_processing.crop(),
            "crop_yuv": torch_processing.from_yuv(torch_processing.crop()),
            "encode": _encode(),
            "reference": _reference(),
            "propagate": _propagate(),
            "memorize": _memorize(),
            "paste": torch_processing.paste((CROPS[-1] // 4) ** 2),
            "label": torch_processing.label(),
        }
        stages = {x: Stage(f"{x}-torch", *defined[x][:2], "", "") for x in defined}
        self._functions = {f"{x}-torch": defined[x][2] for x in defined}
        network = Network(1024, 1024, stages, False, crops=CROPS)
        memory = Memory(8, 1, 3)
        self.manifest = Manifest(
            "colours", "sam2", False, "fp32", memory, [network], batch=MAX_BATCH
        )

    def bind(self, device, stage, buffers):
        return bound_function(device, self._functions[stage.name], buffers)
