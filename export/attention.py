"""The forms that attention takes in a graph. Each replaces one traced node.

A traced `Attention` has PyTorch's layout, [batch, heads, tokens, C]. `plugins.geometry` gives
that of `MemoryAttention`.
"""

import math

import numpy as np
import onnx_ir as ir

from trt_vos.export.graphs import Ops, shape_of
from trt_vos.plugins.geometry import DOMAIN, MEMORY_ATTENTION

_LONG = 256  # from so many keys on, blocked attention beats three plain operators
_CHUNK_QUERIES = 512
_BUSY_LINES = 128 * 128  # a block of 128 queries for each multiprocessor of an RTX 4090
_LARGE_SCORES = 1 << 24  # the elements of a score matrix that is worth avoiding
_FLOAT, _INT32, _INT64 = ir.DataType.FLOAT, ir.DataType.INT32, ir.DataType.INT64
_SWAP_HEADS = [0, 2, 1, 3]


def _float_bias(node: ir.Node) -> ir.Value | None:
    return next((x for x in node.inputs[3:] if x and x.dtype != ir.DataType.BOOL), None)


def _plain(
    ops: Ops, query: ir.Value, keys: ir.Value, value: ir.Value, bias: ir.Value | None
) -> ir.Value:
    scores = ops.MatMul(query, keys)
    if bias is not None:
        scores = ops.Add(scores, bias)
    return ops.MatMul(ops.Softmax(scores, axis=-1), value)


def _multi_head(ops: Ops, parts: list[ir.Value], heads: int, scale: float) -> ir.Value:
    seen = ops.MultiHeadAttention(*parts, domain="com.microsoft", num_heads=heads, scale=scale)
    seen.dtype = _FLOAT  # ONNX cannot infer it for another domain's operator
    return seen


def for_onnx_runtime(node: ir.Node, ops: Ops) -> ir.Value:
    query, key, value, *_ = filter(None, node.inputs)
    bias, scale = _float_bias(node), node.attributes["scale"].as_float()
    _, heads, queries, width = shape_of(query)
    _, _, keys, value_width = shape_of(value)
    is_long = bias is None and keys >= _LONG
    if bias is None and value_width <= width:
        flat = [
            ops.Reshape(ops.Transpose(x, perm=_SWAP_HEADS), [0, 0, -1]) for x in node.inputs[:3]
        ]
        seen = ops.Reshape(_multi_head(ops, flat, heads, scale), [0, 0, heads, value_width])
        return ops.Transpose(seen, perm=_SWAP_HEADS)
    query = ops.Mul(query, scale)
    parts = [query]
    if is_long:
        starts = range(0, queries, math.ceil(queries / math.ceil(queries / _CHUNK_QUERIES)))
        parts = [ops.Slice(query, [start], [start + starts.step], [2]) for start in starts]
    key = ops.Transpose(key, perm=[0, 1, 3, 2])
    return ops.Concat(*(_plain(ops, part, key, value, bias) for part in parts), axis=2)


def spans_for_onnx_runtime(node: ir.Node, ops: Ops, dtype: ir.DataType = _FLOAT) -> ir.Value:
    """A `MemoryAttention` as a loop over the objects, so that none meets another's keys."""
    query, key, value, spans = filter(None, node.inputs)
    heads, value_width = shape_of(value)[1:]
    body, number = Ops(f"{node.name}_each"), ir.val(f"{node.name}_object", _INT64, [])
    goes_on = ir.val(f"{node.name}_goes_on", ir.DataType.BOOL, [])
    span, width = body.Gather(spans, number), shape_of(key)[2]
    start, end = (body.Gather(span, [n]) for n in range(2))
    keys, values = (body.Slice(x, start, end, np.zeros(1, np.int32)) for x in (key, value))
    own = (body.Gather(query, number), width), (keys, width), (values, value_width)
    flat = _multi_head(body, [body.Reshape(x, [1, -1, heads * y]) for x, y in own], heads, 1.0)
    results = [body.Identity(goes_on), body.Reshape(flat, [-1, heads, value_width])]
    results[0].dtype, results[1].dtype, flat.dtype = ir.DataType.BOOL, dtype, dtype
    loop = ir.Graph([number, goes_on], results, nodes=body.nodes, name=body.prefix)
    return ops.Loop(ops.Gather(ops.Shape(query), 0), True, body=loop)


def suits_plugin(node: ir.Node) -> bool:
    """Whether the plugin can beat TensorRT's own attention, which never splits the keys.

    It can where it skips a bank's empty slots, or where there are too few queries and heads to keep
    a GPU busy. A size that varies counts as large.
    """
    (batch, heads, queries, _), keys = shape_of(node.inputs[0]), shape_of(node.inputs[1])[2]
    is_narrow = (heads == 1 or batch * heads * queries < _BUSY_LINES) and min(
        queries, keys
    ) >= _LONG
    return _float_bias(node) is None and (len(node.inputs) > 3 or is_narrow)


def as_plugin(node: ir.Node, ops: Ops) -> ir.Value:
    """An `Attention` as a `MemoryAttention`. The filled slots of a bank come first in it."""
    query, key, value, *filled = filter(None, node.inputs)
    batch, keys = (ops.Cast(ops.Gather(ops.Shape(key), axis), to=_INT32) for axis in (0, 2))
    starts = ops.Unsqueeze(ops.Mul(ops.Range(np.int32(0), batch, np.int32(1)), keys), [1])
    if filled:
        keys = ops.ReduceSum(ops.Cast(filled[0], to=_INT32), keepdims=0)
    spans = ops.Concat(starts, ops.Add(starts, keys), axis=1)
    query = ops.Mul(ops.Transpose(query, perm=_SWAP_HEADS), node.attributes["scale"].as_float())
    flat = [
        ops.Reshape(ops.Transpose(x, perm=_SWAP_HEADS), [-1, shape_of(x)[1], shape_of(x)[3]])
        for x in (key, value)
    ]
    seen = getattr(ops, MEMORY_ATTENTION)(query, *flat, spans, domain=DOMAIN)
    assert node.outputs[0].shape is not None
    seen.dtype, seen.shape = _FLOAT, ir.Shape([node.outputs[0].shape[x] for x in _SWAP_HEADS])
    for made, source in zip(flat, (key, value), strict=True):
        made.dtype, made.shape = _FLOAT, ir.Shape([None, shape_of(source)[1], shape_of(source)[3]])
    return ops.Transpose(seen, perm=_SWAP_HEADS)


def for_tensorrt(node: ir.Node, ops: Ops) -> ir.Value:
    """TensorRT fuses attention only where queries, keys and values are equally wide."""
    query, key, value, *masks = filter(None, node.inputs)
    _, heads, queries, width = shape_of(query)
    value_width = shape_of(value)[3]
    query = ops.Mul(query, node.attributes["scale"].as_float())
    if value_width > width:
        parts, rest = divmod(value_width, width)
        assert heads == 1 and rest == 0
        query, key = (ops.Expand(x, [1, parts, 1, 1]) for x in (query, key))
        value = ops.Transpose(ops.Reshape(value, [0, -1, parts, width]), perm=_SWAP_HEADS)
    seen = _plain(ops, query, ops.Transpose(key, perm=[0, 1, 3, 2]), value, next(iter(masks), None))
    if value_width > width:
        return ops.Reshape(ops.Transpose(seen, perm=_SWAP_HEADS), [0, 1, queries, -1])
    return seen


def is_large(node: ir.Node) -> bool:
    """Whether its scores are too many to hold at once."""
    query, keys = shape_of(node.inputs[0]), shape_of(node.inputs[1])[2]
    return min(query[2], keys) >= _LONG and math.prod(query[:3]) * keys >= _LARGE_SCORES
