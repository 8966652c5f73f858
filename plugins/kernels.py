"""The Triton kernels. The local ones multiply 64 queries with 64 keys at a time, in fp32 sums."""

import triton
import triton.language as tl

from trt_vos.plugins import geometry
from trt_vos.plugins.attention_kernel import memory_attention

RADIUS = tl.constexpr(geometry.RADIUS)
SIDE = tl.constexpr(geometry.SIDE)
SLOTS = tl.constexpr(geometry.SLOTS)
TILE_ROWS = tl.constexpr(geometry.TILE_ROWS)
TILE_COLUMNS = tl.constexpr(geometry.TILE_COLUMNS)
STRIP_ROWS = tl.constexpr(geometry.STRIP_ROWS)
STRIP_COLUMNS = tl.constexpr(geometry.STRIP_COLUMNS)
STRIPS = tl.constexpr(geometry.STRIPS)
QUERIES = tl.constexpr(geometry.TILE_ROWS * geometry.TILE_COLUMNS)
KEYS = tl.constexpr(geometry.STRIP_ROWS * geometry.STRIP_COLUMNS)


@triton.jit
def _place(
    strip: tl.tensor, height: tl.tensor, width: tl.tensor, heads: tl.constexpr
) -> tuple[tl.tensor, ...]:
    """Where this program's queries and one strip's keys lie, and the slot that joins each pair."""
    across = tl.cdiv(width, TILE_COLUMNS)
    top = tl.program_id(0) // across * TILE_ROWS
    left = tl.program_id(0) % across * TILE_COLUMNS
    query_y = top + tl.arange(0, QUERIES) // TILE_COLUMNS
    query_x = left + tl.arange(0, QUERIES) % TILE_COLUMNS
    key_y = top - RADIUS + strip * STRIP_ROWS + tl.arange(0, KEYS) // STRIP_COLUMNS
    key_x = left - RADIUS + tl.arange(0, KEYS) % STRIP_COLUMNS

    query_row = (query_y * width + query_x) * heads + tl.program_id(2)
    query_inside = (query_y < height) & (query_x < width)
    key_row = (key_y * width + key_x) * heads + tl.program_id(2)
    key_inside = (key_y >= 0) & (key_y < height) & (key_x >= 0) & (key_x < width)

    dy = key_y[None, :] - query_y[:, None] + RADIUS
    dx = key_x[None, :] - query_x[:, None] + RADIUS
    slot = query_row[:, None] * SLOTS + dy * SIDE + dx
    paired = (dy >= 0) & (dy < SIDE) & (dx >= 0) & (dx < SIDE) & query_inside[:, None]
    return query_row, query_inside, key_row, key_inside, slot, paired


@triton.jit
def _load(
    image: tl.tensor, row: tl.tensor, inside: tl.tensor, channel: tl.tensor, channels: tl.constexpr
) -> tl.tensor:
    mask = inside[:, None] & (channel < channels)[None, :]
    return tl.load(image + row[:, None] * channels + channel[None, :], mask=mask, other=0.0)


@triton.jit
def local_correlation(
    query: tl.tensor,
    key: tl.tensor,
    scores: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    heads: tl.constexpr,
    channels: tl.constexpr,
    block: tl.constexpr,
) -> None:
    """One program for each tile, strip and head; the strips cover every slot exactly once."""
    query_row, query_inside, key_row, key_inside, slot, paired = _place(
        tl.program_id(1), height, width, heads
    )
    total = tl.zeros((QUERIES, KEYS), tl.float32)
    for first in range(0, channels, block):
        channel = first + tl.arange(0, block)
        queries = _load(query, query_row, query_inside, channel, channels)
        keys = _load(key, key_row, key_inside, channel, channels)
        total = tl.dot(queries, tl.trans(keys), total, input_precision="ieee")
    tl.store(scores + slot, total.to(scores.dtype.element_ty), mask=paired)


@triton.jit
def local_scatter(
    weights: tl.tensor,
    value: tl.tensor,
    output: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    heads: tl.constexpr,
    channels: tl.constexpr,
    block: tl.constexpr,
) -> None:
    """One program for each tile, block of channels and head. It gathers, so needs no atomics."""
    channel = tl.program_id(1) * block + tl.arange(0, block)
    total = tl.zeros((QUERIES, block), tl.float32)
    for strip in range(STRIPS):
        _, _, key_row, key_inside, slot, paired = _place(strip, height, width, heads)
        part = tl.load(weights + slot, mask=paired & key_inside[None, :], other=0.0)
        values = _load(value, key_row, key_inside, channel, channels)
        total = tl.dot(part, values, total, input_precision="ieee")
    row, inside, _, _, _, _ = _place(0, height, width, heads)
    mask = inside[:, None] & (channel < channels)[None, :]
    target = output + row[:, None] * channels + channel[None, :]
    tl.store(target, total.to(output.dtype.element_ty), mask=mask)


KERNELS = {
    geometry.CORRELATION: local_correlation,
    geometry.SCATTER: local_scatter,
    geometry.MEMORY_ATTENTION: memory_attention,
}
