"""The small stages between a video of any size and an AOT network, written in ONNX.

They run in fp32 on every back end. TensorRT takes uint8 only through a cast to or from float.
"""

from dataclasses import dataclass, field
from typing import Literal

import numpy as np
import onnx_ir as ir

from trt_vos.engines.manifest import MAX_SIDE, Tensor
from trt_vos.export.graphs import IR_VERSION, OPSET, Ops

VIDEO_RANGES = {"height": (1, 480, MAX_SIDE), "width": (1, 854, MAX_SIDE)}
VIDEO: list[int | str] = ["height", "width"]
MEAN, DEVIATION = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])
_FLOAT, _INT32, _UINT8 = ir.DataType.FLOAT, ir.DataType.INT32, ir.DataType.UINT8
_TYPES = {"float32": _FLOAT, "int32": _INT32, "uint8": _UINT8}
_CLAMP = 1e-5
_SMALLEST = 1e-37  # divisor; a sum of exponentials can underflow

Merging = Literal["before upsampling", "after upsampling"]


@dataclass
class Glue:
    inputs: dict[str, Tensor]
    outputs: dict[str, Tensor]
    model: ir.Model
    gpu_model: ir.Model | None = None  # where a GPU needs another form of the same function
    ranges: dict[str, tuple[int, int, int]] = field(default_factory=VIDEO_RANGES.copy)


class Writer(Ops):
    def __init__(self, name: str, **inputs: Tensor) -> None:
        super().__init__(name)
        self.tensors = inputs
        self.inputs = [ir.val(name, _TYPES[x.dtype], x.shape) for name, x in inputs.items()]

    def finish(self, **outputs: tuple[ir.Value, Tensor]) -> Glue:
        for name, (value, tensor) in outputs.items():
            value.name, value.shape = name, ir.Shape(tensor.shape)
            value.dtype = _TYPES[tensor.dtype]
        values = [value for value, _ in outputs.values()]
        graph = ir.Graph(
            self.inputs, values, nodes=self.nodes, opset_imports={"": OPSET}, name=self.prefix
        )
        tensors = {name: tensor for name, (_, tensor) in outputs.items()}
        return Glue(self.tensors, tensors, ir.Model(graph, ir_version=IR_VERSION))


def _bicubic_taps(ops: Ops, source: ir.Value, side: int) -> tuple[ir.Value, ir.Value]:
    """For each of `side` outputs, the indices and weights [side, 4] of the source's lines.

    The filter is OpenCV's: a = -0.75, edges repeated, no antialiasing.
    """
    length = ops.Cast(source, to=_FLOAT)
    scale = ops.Div(length, float(side))
    centre = ops.Sub(ops.Mul(np.arange(side)[:, None] + 0.5, scale), 0.5)
    line = ops.Add(ops.Floor(centre), [-1.0, 0.0, 1.0, 2.0])
    x = ops.Abs(ops.Sub(line, centre))
    near = ops.Add(ops.Mul(ops.Sub(ops.Mul(x, 1.25), 2.25), ops.Mul(x, x)), 1.0)
    far = ops.Mul(ops.Mul(ops.Sub(1.0, x), 0.75), ops.Mul(ops.Sub(x, 2.0), ops.Sub(x, 2.0)))
    weights = ops.Where(ops.Less(x, 1.0), near, far)
    return ops.Cast(ops.Min(ops.Relu(line), ops.Sub(length, 1.0)), to=_INT32), weights


def resize(height: int, width: int) -> Glue:
    """A uint8 frame to the network's normalised input."""
    ops = Writer("resize", frame=Tensor([*VIDEO, 3], "uint8"))
    image = ops.Cast(ops.inputs[0], to=_FLOAT)
    size = ops.Shape(image)
    for axis, side in enumerate((height, width)):  # each turn brings the next axis to the front
        index, weights = _bicubic_taps(ops, ops.Gather(size, axis), side)
        lines = ops.Mul(ops.Gather(image, index), ops.Unsqueeze(weights, [2, 3]))
        image = ops.Transpose(ops.ReduceSum(lines, [1], keepdims=0), perm=[1, 2, 0])
    scale, shift = ((x / DEVIATION).reshape(1, 3, 1, 1) for x in (1 / 255, MEAN))
    image = ops.Sub(ops.Mul(image, scale), shift)
    return ops.finish(image=(image, Tensor([1, 3, height, width], "float32")))


def shrink(height: int, width: int) -> Glue:
    """Labels to one group's slot numbers at the network's size, as PyTorch's `nearest` does."""
    ops = Writer("shrink", labels=Tensor(VIDEO, "uint8"), slot_of=Tensor([256], "int32"))
    labels = ops.Cast(ops.inputs[0], to=_FLOAT)
    size = ops.Cast(ops.Shape(labels), to=_FLOAT)
    for axis, side in enumerate((height, width)):
        scale = ops.Div(ops.Gather(size, axis), float(side))
        index = ops.Cast(ops.Floor(ops.Mul(np.arange(side, dtype=float), scale)), to=_INT32)
        labels = ops.Gather(labels, index, axis=axis)
    slots = ops.Gather(ops.inputs[1], ops.Cast(labels, to=_INT32))
    return ops.finish(slots=(slots, Tensor([height, width], "int32")))


def merge(logits: Tensor, merging: Merging, align_corners: bool) -> Glue:
    """Folds one call's logits into the labels of the calls before it, at the video's size.

    `ids` gives the id of each channel, with -1 for an unused one.
    `place` says whether this call is the frame's first, and whether it is its only one.
    """
    _, channels, *grid = logits.shape
    full, coarse_map = Tensor([1, 1, *VIDEO], "float32"), Tensor([1, 1, *grid], "float32")
    background_map = full if merging == "after upsampling" else coarse_map
    carried = {"best": full, "owner": full, "background": background_map}
    ops = Writer(
        "merge",
        logits=logits,
        ids=Tensor([channels], "float32"),
        place=Tensor([2], "int32"),
        **{f"{name}_before": tensor for name, tensor in carried.items()},
    )
    scores, ids, place, best_before, owner_before, background_before = ops.inputs
    is_first, is_only = (ops.Greater(ops.Gather(place, [n]), np.int32(0)) for n in range(2))
    mode = "align_corners" if align_corners else "half_pixel"

    def upsample(low: ir.Value) -> ir.Value:
        size = ops.Concat(ops.Shape(low, end=2), ops.Shape(best_before, start=2), axis=0)
        return ops.Resize(low, None, None, size, mode="linear", coordinate_transformation_mode=mode)

    def log_odds(probability: ir.Value) -> ir.Value:
        probability = ops.Clip(probability, _CLAMP, 1 - _CLAMP)
        return ops.Log(ops.Div(probability, ops.Sub(1.0, probability)))

    def split(both: ir.Value) -> tuple[ir.Value, ir.Value]:
        return ops.Slice(both, [0], [1], [1]), ops.Slice(both, [1], [channels], [1])

    outputs = {}
    used = ops.Reshape(ops.Greater(ids, -0.5), [1, -1, 1, 1])
    scores = ops.Where(used, scores, -1e10)
    coarse = ops.Softmax(scores, axis=1)
    wins = ops.Cast(ops.Equal(coarse, ops.ReduceMax(coarse, [1])), to=_FLOAT)
    sums = [ops.ReduceSum(x, [0, 2, 3], keepdims=0) for x in (ops.Mul(coarse, wins), wins)]
    outputs["confidence"] = (
        ops.Div(sums[0], ops.Max(sums[1], 1.0)),
        Tensor([channels], "float32"),
    )
    earlier = ops.Where(is_first, 1.0, background_before)
    if merging == "after upsampling":
        # Upsampling is linear, so the shift that keeps exponentials in range can precede it.
        # Only the winner is normalised: each copy of all ten takes 40 bytes a pixel.
        own, objects = split(ops.Sub(scores, ops.ReduceMax(scores, [1])))
        own, objects = ops.Exp(upsample(own)), upsample(objects)
        total = ops.Add(own, ops.Exp(ops.ReduceLogSumExp(objects, [1])))
        total = ops.Max(total, _SMALLEST)
        best = ops.Div(ops.Exp(ops.ReduceMax(objects, [1])), total)
        threshold = background = ops.Mul(ops.Div(own, total), earlier)
    else:
        (own, objects), (raw_own, raw_objects) = split(coarse), split(scores)
        background = ops.Mul(own, earlier)
        threshold = upsample(ops.Where(is_only, raw_own, log_odds(background)))
        objects = upsample(ops.Where(is_only, raw_objects, log_odds(objects)))
        best = ops.ReduceMax(objects, [1])
    outputs["background"] = background, carried["background"]
    owner = ops.Gather(ops.Relu(ids), ops.Add(ops.ArgMax(objects, axis=1), 1))
    takes = ops.Or(is_first, ops.Greater(best, best_before))
    best, owner = ops.Where(takes, best, best_before), ops.Where(takes, owner, owner_before)
    labels = ops.Squeeze(ops.Where(ops.Greater(best, threshold), owner, 0.0), [0, 1])
    return ops.finish(
        labels=(ops.Cast(labels, to=_UINT8), Tensor(VIDEO, "uint8")),
        best=(best, full),
        owner=(owner, full),
        **outputs,
    )
