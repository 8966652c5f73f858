"""The ops in plain ONNX. The local ones multiply each 8x8 tile of queries with its 22x22 halo.

The bodies read their sizes from their inputs, because a model holds one function of each name
for all of its layers. Where shapes are fixed, runtimes fold that arithmetic away.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import onnx_ir as ir
import onnxscript

from trt_vos.plugins.geometry import (
    CORRELATION,
    DOMAIN,
    MEMORY_ATTENTION,
    RADIUS,
    SCATTER,
    SIDE,
    SLOTS,
)

_EMPTY = -3e4  # the score of a masked key; fits fp16 with any real score added
TILE = 8
_HALO = TILE + 2 * RADIUS
QUERIES, KEYS = TILE * TILE, _HALO * _HALO


def _slot_positions() -> np.ndarray:
    """Where each (query, slot) lies in a tile's flattened [queries, keys] product."""
    y, x, dy, dx = np.indices((TILE, TILE, SIDE, SIDE)).reshape(4, -1)
    return (y * TILE + x) * KEYS + (y + dy) * _HALO + x + dx


class _Tiling:
    """Moves tensors between [H, W, heads, C] and [heads, tiles, 64, C]."""

    def __init__(self, op: Any, image: ir.Value) -> None:
        self.op = op
        self.size = op.Shape(image, start=0, end=2)
        self.heads = op.Shape(image, start=2, end=3)
        counts = op.Div(op.Add(self.size, self.ints(TILE - 1)), self.ints(TILE))
        self.down, self.across = (op.Gather(counts, self.ints(axis)) for axis in (0, 1))
        self.excess = op.Sub(op.Mul(counts, self.ints(TILE)), self.size)
        self.count = op.Mul(self.down, self.across)

    def ints(self, *values: int) -> ir.Value:
        return self.op.Constant(value_ints=list(values))

    def join(self, *parts: int | ir.Value) -> ir.Value:
        return self.op.Concat(*(self.ints(p) if isinstance(p, int) else p for p in parts), axis=0)

    def _padded(self, image: ir.Value, margin: int) -> ir.Value:
        after = self.op.Add(self.excess, self.ints(margin))
        return self.op.Pad(image, self.join(margin, margin, 0, 0, after, 0, 0))

    def split(self, image: ir.Value) -> ir.Value:
        op = self.op
        shape = self.join(self.down, TILE, self.across, TILE, self.heads, -1)
        tiles = op.Transpose(op.Reshape(self._padded(image, 0), shape), perm=[4, 0, 2, 1, 3, 5])
        return op.Reshape(tiles, self.join(self.heads, self.count, QUERIES, -1))

    def merge(self, tiles: ir.Value) -> ir.Value:
        op = self.op
        tiles = op.Reshape(tiles, self.join(self.heads, self.down, self.across, TILE, TILE, -1))
        shape = self.join(op.Add(self.size, self.excess), self.heads, -1)
        image = op.Reshape(op.Transpose(tiles, perm=[1, 3, 2, 4, 0, 5]), shape)
        return op.Slice(image, self.ints(0, 0), self.size, self.ints(0, 1))

    def halos(self, image: ir.Value) -> tuple[ir.Value, ir.Value]:
        """The padded pixels [heads, pixels, C], and each tile's halo as indices [tiles, 484]."""
        op = self.op
        pixels = op.Transpose(self._padded(image, RADIUS), perm=[2, 0, 1, 3])
        pixels = op.Reshape(pixels, self.join(self.heads, -1, op.Shape(image, start=3)))
        pitch = op.Add(op.Mul(self.across, self.ints(TILE)), self.ints(2 * RADIUS))

        def lines(count: ir.Value, shape: tuple[int, ...]) -> ir.Value:
            zero, one = op.Constant(value_int=0), op.Constant(value_int=1)
            tile = op.Range(zero, op.Squeeze(count, self.ints(0)), one)
            first = op.Mul(op.Unsqueeze(tile, self.ints(1)), self.ints(TILE))
            return op.Reshape(op.Add(first, self.ints(*range(_HALO))), self.ints(*shape))

        rows = op.Mul(lines(self.down, (-1, 1, _HALO, 1)), pitch)
        index = op.Add(rows, lines(self.across, (1, -1, 1, _HALO)))
        return pixels, op.Reshape(index, self.ints(-1, KEYS))

    def batch(self, value: ir.Value, axis: int, number: int, batches: int) -> ir.Value:
        if batches == 1:
            return value
        op = self.op
        start, end = (
            op.Div(op.Mul(self.count, self.ints(n)), self.ints(batches))
            for n in (number, number + 1)
        )
        return op.Slice(value, start, end, self.ints(axis))


def correlation(op: Any, query: ir.Value, key: ir.Value, batches: int = 1) -> ir.Value:
    """`batches` takes the tiles in that many turns, which keeps a CPU's work in its cache."""
    tiling = _Tiling(op, query)
    queries = tiling.split(query)
    keys, index = tiling.halos(key)
    positions = op.Constant(value=ir.tensor(_slot_positions()))
    parts = []
    for number in range(batches):
        halo = op.Gather(keys, tiling.batch(index, 0, number, batches), axis=1)
        product = op.MatMul(
            tiling.batch(queries, 1, number, batches), op.Transpose(halo, perm=[0, 1, 3, 2])
        )
        parts.append(op.Gather(op.Reshape(product, tiling.ints(0, 0, -1)), positions, axis=2))
    return tiling.merge(op.Concat(*parts, axis=1))


def scatter(op: Any, weights: ir.Value, value: ir.Value, batches: int = 1) -> ir.Value:
    tiling = _Tiling(op, value)
    tiles = op.Reshape(tiling.split(weights), tiling.ints(0, 0, -1))
    values, index = tiling.halos(value)
    # Keys outside a query's window read the zero that is appended to the tile's weights.
    sources = np.full(QUERIES * KEYS, QUERIES * SLOTS)
    sources[_slot_positions()] = np.arange(QUERIES * SLOTS)
    table = op.Constant(value=ir.tensor(sources.reshape(QUERIES, KEYS)))
    parts = []
    for number in range(batches):
        part = op.Pad(tiling.batch(tiles, 1, number, batches), tiling.ints(0, 0, 0, 0, 0, 1))
        halo = op.Gather(values, tiling.batch(index, 0, number, batches), axis=1)
        parts.append(op.MatMul(op.Gather(part, table, axis=2), halo))
    return tiling.merge(op.Concat(*parts, axis=1))


def memory_attention(
    op: Any, query: ir.Value, key: ir.Value, value: ir.Value, spans: ir.Value
) -> ir.Value:
    """In the form that TensorRT fuses, where queries, keys and values are equally wide.

    So each object gets an equal share of keys, with those beyond its span masked, and the values
    are padded and cut into parts as wide as the keys, each of which repeats the scores.
    """

    def ints(*values: int) -> ir.Value:
        return op.Constant(value_ints=list(values))

    def size(tensor: ir.Value, axis: int) -> ir.Value:
        return op.Shape(tensor, start=axis, end=axis + 1)

    objects, heads, width = (size(query, axis) for axis in (0, 2, 3))
    share = op.Squeeze(op.Div(size(key, 0), objects), ints(0))
    steps = op.Range(op.Constant(value_int=0), share, op.Constant(value_int=1))
    starts, ends = (op.Gather(spans, ints(column), axis=1) for column in (0, 1))
    index = op.Add(starts, op.Cast(steps, to=ir.DataType.INT32))
    is_filled = op.Less(index, ends)
    index = op.Where(is_filled, index, starts)
    zero, empty = (op.CastLike(op.Constant(value_float=x), query) for x in (0.0, _EMPTY))
    bias = op.Unsqueeze(op.Where(is_filled, zero, empty), ints(1, 2))

    parts = op.Div(op.Add(size(value, 2), op.Sub(width, ints(1))), width)
    padding = op.Concat(ints(0, 0, 0, 0, 0), op.Sub(op.Mul(parts, width), size(value, 2)), axis=0)
    by_part = op.Concat(ints(0, 0), op.Mul(heads, parts), width, axis=0)

    def repeated(tokens: ir.Value) -> ir.Value:
        copies = op.Expand(op.Unsqueeze(tokens, ints(3)), op.Concat(parts, ints(1), axis=0))
        return op.Reshape(copies, by_part)

    queries = op.Transpose(repeated(query), perm=[0, 2, 1, 3])
    keys = op.Transpose(repeated(op.Gather(key, index)), perm=[0, 2, 3, 1])
    values = op.Reshape(op.Gather(op.Pad(value, padding), index), by_part)
    scores = op.Cast(op.Add(op.MatMul(queries, keys), bias), to=ir.DataType.FLOAT)
    weights = op.CastLike(op.Softmax(scores, axis=-1), query)
    seen = op.MatMul(weights, op.Transpose(values, perm=[0, 2, 1, 3]))
    by_head = op.Concat(ints(0, 0), heads, op.Mul(parts, width), axis=0)
    seen = op.Reshape(op.Transpose(seen, perm=[0, 2, 1, 3]), by_head)
    return op.Slice(seen, ints(0), size(value, 2), ints(3))


BODIES: dict[str, Callable[..., ir.Value]] = {
    CORRELATION: correlation,
    SCATTER: scatter,
    MEMORY_ATTENTION: memory_attention,
}


def function(name: str, opset: int) -> ir.Function:
    """The local function that stands in for a plugin wherever that is not registered."""
    names = ("query", "key", "value", "spans") if name == MEMORY_ATTENTION else ("left", "right")
    inputs = [ir.Value(name=x) for x in names]
    return onnxscript.build_function(
        BODIES[name], inputs, domain=DOMAIN, name=name, opset_imports={"": opset}
    )
