"""The small stages between a video of any size and an AOT network, written in ONNX.

They run in fp32 on every back end. TensorRT takes uint8 only through a cast to or from float.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np
import onnx_ir as ir

from trt_vos.engines.manifest import HALF_DIMS, MAX_SIDE, Tensor
from trt_vos.export.graphs import IR_VERSION, OPSET, Ops

VIDEO_RANGES = {"height": (1, 480, MAX_SIDE), "width": (1, 854, MAX_SIDE)}
VIDEO: list[int | str] = ["height", "width"]
HALF_RANGES = {"half_height": (1, 240, MAX_SIDE // 2), "half_width": (1, 427, MAX_SIDE // 2)}
# NV12's bytes with no gaps. The first two thirds are the luma, and the last is U and V in turn.
# `colours` is the matrix whose rows are the RGB of one level of Y, of U and of V, and an offset.
YUV_INPUTS = {"frame": Tensor([3, *HALF_DIMS, 2], "uint8"), "colours": Tensor([4, 3], "float32")}
RGB_INPUTS = {"frame": Tensor([*VIDEO, 3], "uint8")}
MEAN, DEVIATION = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])
_FLOAT, _INT32, _UINT8 = ir.DataType.FLOAT, ir.DataType.INT32, ir.DataType.UINT8
_TYPES = {"float32": _FLOAT, "int32": _INT32, "uint8": _UINT8}
_CLAMP = 1e-5
_SMALLEST = 1e-37  # divisor; a sum of exponentials can underflow

Merging = Literal["before upsampling", "after upsampling"]
Taps = tuple[ir.Value, ir.Value]  # the indices and weights [outputs, taps] of a source's lines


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


def frame_size(ops: Ops, frame: ir.Value, is_yuv: bool) -> ir.Value:
    return ops.Mul(ops.Shape(frame, start=1, end=3), 2) if is_yuv else ops.Shape(frame, end=2)


def _filtered(ops: Ops, image: ir.Value, taps: Sequence[Taps]) -> ir.Value:
    for index, weights in taps:  # each turn brings the other axis to the front
        lines = ops.Mul(ops.Gather(image, index), ops.Unsqueeze(weights, [2, 3]))
        image = ops.Transpose(ops.ReduceSum(lines, [1], keepdims=0), perm=[1, 0, 2])
    return image


def _chroma_taps(ops: Ops, taps: Taps, count: ir.Value) -> Taps:
    """The same filter on `count` lines of chroma, as if they had been doubled bilinearly first."""
    line = ops.Cast(taps[0], to=_FLOAT)
    near = ops.Floor(ops.Mul(line, 0.5))
    far = ops.Sub(ops.Add(near, ops.Mul(ops.Sub(line, ops.Mul(near, 2.0)), 2.0)), 1.0)
    far = ops.Min(ops.Relu(far), ops.Sub(ops.Cast(count, to=_FLOAT), 1.0))
    weights = ops.Concat(ops.Mul(taps[1], 0.75), ops.Mul(taps[1], 0.25), axis=1)
    return ops.Cast(ops.Concat(near, far, axis=1), to=_INT32), weights


def converted(ops: Ops, yuv: ir.Value, colours: ir.Value, is_on_cpu: bool = False) -> ir.Value:
    """The RGB of pixels [..., 3] of YUV."""
    matrix = ops.Slice(colours, [0], [3], [0])
    if is_on_cpu:
        product = ops.MatMul(yuv, matrix)
    else:  # TensorRT-RTX has no MatMul in fp32 on Turing
        product = ops.ReduceSum(ops.Mul(ops.Unsqueeze(yuv, [-1]), matrix), [-2], keepdims=0)
    return ops.Clip(ops.Add(product, ops.Gather(colours, 3)), 0.0, 255.0)


def resampled(
    ops: Ops, frame: ir.Value, colours: ir.Value | None, taps: Sequence[Taps]
) -> ir.Value:
    """A frame through a filter for each axis, as RGB [h, w, 3]. With `colours`, it is NV12."""
    image = ops.Cast(frame, to=_FLOAT)
    if colours is None:
        return _filtered(ops, image, taps)
    size = ops.Concat(frame_size(ops, frame, is_yuv=True), [1], axis=0)
    luma = _filtered(ops, ops.Reshape(ops.Slice(image, [0], [2], [0]), size), taps)
    halved = [_chroma_taps(ops, x, ops.Gather(ops.Shape(frame), 1 + n)) for n, x in enumerate(taps)]
    chroma = _filtered(ops, ops.Gather(image, 2), halved)
    return converted(ops, ops.Concat(luma, chroma, axis=2), colours)


def _bicubic_taps(ops: Ops, source: ir.Value, side: int) -> Taps:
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


def resize(height: int, width: int, is_yuv: bool = False) -> Glue:
    """A uint8 frame to the network's normalised input."""
    ops = Writer("resize", **(YUV_INPUTS if is_yuv else RGB_INPUTS))
    frame, colours = ops.inputs[0], ops.inputs[1] if is_yuv else None
    size = frame_size(ops, frame, is_yuv)
    taps = [_bicubic_taps(ops, ops.Gather(size, n), x) for n, x in enumerate((height, width))]
    image = ops.Transpose(resampled(ops, frame, colours, taps), perm=[2, 0, 1])
    scale, shift = ((x / DEVIATION).reshape(1, 3, 1, 1) for x in (1 / 255, MEAN))
    image = ops.Sub(ops.Mul(image, scale), shift)
    stage = ops.finish(image=(image, Tensor([1, 3, height, width], "float32")))
    return replace(stage, ranges=HALF_RANGES.copy()) if is_yuv else stage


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
