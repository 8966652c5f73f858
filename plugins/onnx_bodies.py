"""The two ops in plain ONNX: each 8x8 tile of queries is multiplied with its 22x22 halo.

The bodies read their sizes from their inputs, because a model holds one function of each name
for all of its layers. Where shapes are fixed, runtimes fold that arithmetic away.
"""

from typing import Any

import numpy as np
import onnx_ir as ir
import onnxscript

from trt_vos.plugins.geometry import CORRELATION, DOMAIN, RADIUS, SCATTER, SIDE, SLOTS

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


BODIES = {CORRELATION: correlation, SCATTER: scatter}


def function(name: str, opset: int) -> ir.Function:
    """The local function that stands in for a plugin wherever that is not registered."""
    inputs = [ir.Value(name="left"), ir.Value(name="right")]
    return onnxscript.build_function(
        BODIES[name], inputs, domain=DOMAIN, name=name, opset_imports={"": opset}
    )
