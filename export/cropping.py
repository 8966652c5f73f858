"""The small stages between a video and SAM 2, written in ONNX: `crop`, `paste` and `label`.

Each has two forms of one function. The CPU's slices the crop out, so its work follows the crop's
size. In the GPU's, no shape depends on the crop's rectangle, so one CUDA graph serves all crops.
"""

from dataclasses import replace

import numpy as np
import onnx_ir as ir

from trt_vos.engines.manifest import TOKEN_SIDE, Tensor
from trt_vos.export.graphs import Ops
from trt_vos.export.processing import (
    DEVIATION,
    HALF_RANGES,
    MEAN,
    RGB_INPUTS,
    VIDEO,
    VIDEO_RANGES,
    YUV_INPUTS,
    Glue,
    Taps,
    Writer,
    converted,
    frame_size,
    resampled,
)
from trt_vos.export.sam2 import TOKEN_INDICES, Range, picture

_FLOAT, _INT32, _INT64 = ir.DataType.FLOAT, ir.DataType.INT32, ir.DataType.INT64
_CODES = 256
_LEVELS_OF_A_LOGIT, _MAX_LEVELS = 1024.0, float(1 << 20)
_BEST = Tensor(VIDEO, "int32")


def _counting(ops: Ops, count: ir.Value) -> ir.Value:
    return ops.Cast(ops.Range(0, count, 1), to=_FLOAT)


def _yuv_planes(ops: Ops, frame: ir.Value, starts: ir.Value, ends: ir.Value) -> ir.Value:
    """A rectangle of an NV12 frame as [1, 3, h, w], with the chroma doubled bilinearly."""
    lines = ops.Reshape(
        frame, ops.Concat([1, 1, -1], ops.Slice(frame_size(ops, frame, True), [1], [2]), axis=0)
    )
    luma = ops.Cast(ops.Slice(lines, starts, ends, [2, 3]), to=_FLOAT)
    first = ops.Max(ops.Sub(ops.Div(starts, 2), 1), 0)  # with the neighbours that the filter reads
    last = ops.Add(ops.Div(ends, 2), 2)
    chroma = ops.Slice(frame, ops.Concat([2], first, axis=0), ops.Concat([3], last, axis=0))
    chroma = ops.Cast(ops.Transpose(chroma, perm=[0, 3, 1, 2]), to=_FLOAT)
    doubled = ops.Resize(chroma, None, [1.0, 1.0, 2.0, 2.0], mode="linear")
    within = (ops.Sub(x, ops.Mul(first, 2)) for x in (starts, ends))
    return ops.Concat(luma, ops.Slice(doubled, *within, [2, 3]), axis=1)


def _cropped_on_cpu(
    ops: Ops, frame: ir.Value, colours: ir.Value | None, rect: ir.Value, size: ir.Value
) -> ir.Value:
    starts, ends = (ops.Slice(ops.Cast(rect, to=_INT64), [n], [n + 2]) for n in (0, 2))
    if colours is None:
        planes = ops.Transpose(ops.Slice(frame, starts, ends), perm=[2, 0, 1])
        planes = ops.Unsqueeze(ops.Cast(planes, to=_FLOAT), [0])
    else:
        planes = _yuv_planes(ops, frame, starts, ends)
    resized = ops.Resize(
        *(planes, None, None),
        ops.Concat([1, 3], size, axis=0),
        mode="linear",
        antialias=1,
        exclude_outside=1,
    )
    image = ops.Transpose(resized, perm=[0, 2, 3, 1])
    if colours is not None:
        image = converted(ops, ops.Reshape(image, [-1, 3]), colours, is_on_cpu=True)
    # ONNX Runtime broadcasts three numbers slowly, so they are repeated along a longer line.
    pixels = TOKEN_SIDE**2
    return _normalised(ops, ops.Reshape(image, [-1, 3 * pixels]), pixels)


def _bilinear_taps(
    ops: Ops, whole: ir.Value, start: ir.Value, end: ir.Value, side: ir.Value
) -> Taps:
    length = ops.Sub(end, start)
    scale = ops.Div(length, ops.Cast(side, to=_FLOAT))
    centre = ops.Unsqueeze(ops.Sub(ops.Mul(ops.Add(_counting(ops, side), 0.5), scale), 0.5), [1])
    reach = ops.Max(scale, 1.0)
    # There are enough taps for a crop of the whole frame. A smaller one gives some no weight.
    taps = ops.Max(ops.Div(ops.Add(ops.Mul(whole, 2), ops.Sub(side, 1)), side), 2)
    line = ops.Add(ops.Floor(ops.Sub(centre, reach)), ops.Add(_counting(ops, taps), 1.0))
    inside = ops.And(ops.Greater(line, -0.5), ops.Less(line, length))
    weights = ops.Where(inside, ops.Relu(ops.Sub(reach, ops.Abs(ops.Sub(line, centre)))), 0.0)
    index = ops.Cast(ops.Add(ops.Where(inside, line, 0.0), start), to=_INT32)
    return index, ops.Div(weights, ops.ReduceSum(weights, [1]))


def _cropped_on_gpu(
    ops: Ops, frame: ir.Value, colours: ir.Value | None, rect: ir.Value, size: ir.Value
) -> ir.Value:
    whole, corners = frame_size(ops, frame, colours is not None), ops.Cast(rect, to=_FLOAT)
    taps = []
    for axis in range(2):
        start, end = (ops.Gather(corners, axis + n) for n in (0, 2))
        taps.append(
            _bilinear_taps(ops, ops.Gather(whole, axis), start, end, ops.Gather(size, axis))
        )
    return _normalised(ops, resampled(ops, frame, colours, taps), 1)


def _normalised(ops: Ops, image: ir.Value, pixels: int) -> ir.Value:
    scale, shift = (np.tile(x / DEVIATION, pixels) for x in (1 / 255, MEAN))
    return ops.Sub(ops.Mul(image, scale), shift)


def crop(grid: dict[str, Range], is_yuv: bool = False) -> Glue:
    """A rectangle of a uint8 frame as the network's input, with Pillow's bilinear filter.

    `rect` is its top, left, bottom and right. Only the shape of `token_indices` is read.
    """
    forms = []
    for cropped in (_cropped_on_cpu, _cropped_on_gpu):
        ops = Writer(
            "crop",
            **(YUV_INPUTS if is_yuv else RGB_INPUTS),
            rect=Tensor([4], "int32"),
            token_indices=TOKEN_INDICES,
        )
        frame, *_, rect, token_indices = ops.inputs
        size = ops.Mul(ops.Shape(token_indices), TOKEN_SIDE)
        image = cropped(ops, frame, ops.inputs[1] if is_yuv else None, rect, size)
        rows, columns = ops.Shape(token_indices, end=1), ops.Shape(token_indices, start=1)
        shape = ops.Concat([1], rows, [TOKEN_SIDE], columns, [TOKEN_SIDE, 3], axis=0)
        described = Tensor([*picture(1, TOKEN_SIDE), 3], "float32")
        forms.append(ops.finish(image=(ops.Reshape(image, shape), described)))
    ranges = (HALF_RANGES if is_yuv else VIDEO_RANGES) | grid
    return replace(forms[0], gpu_model=forms[1].model, ranges=ranges)


def _ranked(ops: Ops, logits: ir.Value, placement: ir.Value) -> ir.Value:
    """One integer that orders by logit and ends in the object's code, or 0 outside its mask."""
    levels = ops.Clip(ops.Ceil(ops.Mul(logits, _LEVELS_OF_A_LOGIT)), 0.0, _MAX_LEVELS)
    levels = ops.Cast(levels, to=_INT32)
    code = ops.Mul(ops.Min(levels, np.int32(1)), ops.Gather(placement, 6))
    return ops.Add(ops.Mul(levels, np.int32(_CODES)), code)


def _pasted_on_cpu(ops: Ops, logits: ir.Value, placement: ir.Value, size: ir.Value) -> ir.Value:
    numbers = ops.Cast(placement, to=_INT64)
    starts, ends, grid = (ops.Slice(numbers, [n], [n + 2]) for n in (0, 2, 4))
    own = ops.Reshape(ops.Slice(logits, [0], ops.ReduceProd(grid)), grid)
    upsampled = ops.Resize(own, None, None, ops.Sub(ends, starts), mode="linear")
    margins = ops.Concat(starts, ops.Sub(size, ends), axis=0)
    return ops.Pad(_ranked(ops, upsampled, placement), margins)


def _pasted_on_gpu(ops: Ops, logits: ir.Value, placement: ir.Value, size: ir.Value) -> ir.Value:
    numbers = ops.Cast(placement, to=_FLOAT)
    lines, shares, inside = [], [], []
    for axis in range(2):
        start, end, count = (ops.Gather(numbers, axis + n) for n in (0, 2, 4))
        pixel = ops.Unsqueeze(_counting(ops, ops.Gather(size, axis)), [1 - axis])
        scale, last = ops.Div(count, ops.Sub(end, start)), ops.Sub(count, 1.0)
        place = ops.Sub(ops.Mul(ops.Add(ops.Sub(pixel, start), 0.5), scale), 0.5)
        place = ops.Min(ops.Relu(place), last)
        low = ops.Floor(place)
        lines.append([ops.Cast(x, to=_INT32) for x in (low, ops.Min(ops.Add(low, 1.0), last))])
        shares.append(ops.Sub(place, low))
        inside.append(ops.And(ops.GreaterOrEqual(pixel, start), ops.Less(pixel, end)))

    def between(first: ir.Value, second: ir.Value, share: ir.Value) -> ir.Value:
        return ops.Add(first, ops.Mul(ops.Sub(second, first), share))

    def along(row: ir.Value) -> ir.Value:
        first = ops.Mul(row, ops.Gather(placement, 5))
        left, right = (ops.Gather(logits, ops.Add(first, column)) for column in lines[1])
        return between(left, right, shares[1])

    upsampled = between(along(lines[0][0]), along(lines[0][1]), shares[0])
    return _ranked(ops, ops.Where(ops.And(*inside), upsampled, 0.0), placement)


def paste(grid: dict[str, Range]) -> Glue:
    """Folds one object's logits into `best`, which holds each pixel's highest logit and its owner.

    `placement` is the crop's top, left, bottom and right, the logits' height and width, and the
    object's code. The logits fill the start of their input. The order of objects does not matter.
    """
    room = Tensor([16 * grid["rows"][2] * grid["columns"][2]], "float32")
    forms = []
    for pasted in (_pasted_on_cpu, _pasted_on_gpu):
        ops = Writer("paste", logits=room, placement=Tensor([7], "int32"), best_before=_BEST)
        logits, placement, before = ops.inputs
        best = ops.Max(before, pasted(ops, logits, placement, ops.Shape(before)))
        forms.append(ops.finish(best=(best, _BEST)))
    return replace(forms[0], gpu_model=forms[1].model)


def label() -> Glue:
    """The code of each pixel's owner, from the last `paste`."""
    forms = []
    for is_gpu in (False, True):
        ops = Writer("label", best=_BEST)
        codes = ops.inputs[0]  # a cast to 8 bits drops the higher ones
        if is_gpu:  # TensorRT makes uint8 only from a float
            levels = ops.Mul(ops.Div(codes, np.int32(_CODES)), np.int32(_CODES))
            codes = ops.Cast(ops.Sub(codes, levels), to=_FLOAT)
        labels = ops.Cast(codes, to=ir.DataType.UINT8)
        forms.append(ops.finish(labels=(labels, Tensor(VIDEO, "uint8"))))
    return replace(forms[0], gpu_model=forms[1].model)
