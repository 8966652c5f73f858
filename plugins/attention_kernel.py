"""The Triton kernel of MemoryAttention: softmax in one pass over the keys, summed in fp32.

Where the keys are split, a first launch leaves each split's result and the logarithm of its total
weight in `partials`, and a second launch of the same kernel joins them.
"""

import triton
import triton.language as tl

from trt_vos.plugins import geometry

COMBINED_LINES = tl.constexpr(geometry.COMBINED_LINES)
NOTHING = tl.constexpr(-1e30)  # the score of no key; infinity would make NaNs
LOG2_E = tl.constexpr(1.4426950408889634)


@triton.jit
def _cells(
    table: tl.tensor, row: tl.tensor, inside: tl.tensor, column: tl.tensor, width: tl.constexpr
) -> tuple[tl.tensor, tl.tensor]:
    """The addresses of a block of a table, and which of them exist."""
    exists = inside[:, None] & (column < width)[None, :]
    return table + row[:, None] * width + column[None, :], exists


@triton.jit
def _load(
    table: tl.tensor, row: tl.tensor, inside: tl.tensor, column: tl.tensor, width: tl.constexpr
) -> tl.tensor:
    addresses, exists = _cells(table, row, inside, column, width)
    return tl.load(addresses, mask=exists, other=0.0)


@triton.jit
def _store(
    table: tl.tensor, row: tl.tensor, inside: tl.tensor, column: tl.tensor, width: tl.constexpr,
    block: tl.tensor,
) -> None:  # fmt: skip
    addresses, exists = _cells(table, row, inside, column, width)
    tl.store(addresses, block.to(table.dtype.element_ty), mask=exists)


@triton.jit
def _combine(
    output: tl.tensor, partials: tl.tensor, lines: tl.tensor, splits: tl.tensor,
    value_channels: tl.constexpr, value_block: tl.constexpr,
) -> None:  # fmt: skip
    line = tl.program_id(0) * COMBINED_LINES + tl.arange(0, COMBINED_LINES)
    column, inside = tl.program_id(1) * value_block + tl.arange(0, value_block), line < lines
    log_totals = partials + splits * lines * value_channels
    top = tl.full((COMBINED_LINES,), NOTHING, tl.float32)
    total = tl.zeros((COMBINED_LINES,), tl.float32)
    seen = tl.zeros((COMBINED_LINES, value_block), tl.float32)
    for split in range(splits):
        log_total = tl.load(log_totals + split * lines + line, mask=inside, other=0.0)
        new_top = tl.maximum(top, log_total)
        kept, weight = tl.exp2(top - new_top), tl.exp2(log_total - new_top)
        part = _load(partials, split * lines + line, inside, column, value_channels)
        seen = seen * kept[:, None] + part * weight[:, None]
        top, total = new_top, total * kept + weight
    _store(output, line, inside, column, value_channels, seen / total[:, None])


@triton.jit
def memory_attention(
    query: tl.tensor, key: tl.tensor, value: tl.tensor, spans: tl.tensor, output: tl.tensor,
    partials: tl.tensor, queries: tl.tensor, key_count: tl.tensor, lines: tl.tensor,
    splits: tl.tensor, is_combining: tl.tensor, heads: tl.constexpr, channels: tl.constexpr,
    value_channels: tl.constexpr, query_block: tl.constexpr, key_block: tl.constexpr,
    channel_block: tl.constexpr, value_block: tl.constexpr,
) -> None:  # fmt: skip
    """A line is one head of one query of one object."""
    if is_combining:
        _combine(output, partials, lines, splits, value_channels, value_block)
        return
    parts, split = tl.cdiv(value_channels, value_block), tl.program_id(1)
    owner, head = tl.program_id(2) // heads, tl.program_id(2) % heads
    row = tl.program_id(0) // parts * query_block + tl.arange(0, query_block)
    column = tl.program_id(0) % parts * value_block + tl.arange(0, value_block)
    line, inside = (owner * queries + row) * heads + head, row < queries
    # TensorRT's builder runs plugins on made-up inputs, so a span may point anywhere.
    start = tl.minimum(tl.maximum(tl.load(spans + 2 * owner), 0), key_count)
    end = tl.minimum(tl.maximum(tl.load(spans + 2 * owner + 1), start), key_count)
    share = tl.cdiv(end - start, splits * key_block) * key_block
    start += split * share
    end = tl.minimum(end, start + share)

    channel = tl.arange(0, channel_block)
    if channel_block >= channels:
        asking = _load(query, line, inside, channel, channels)
    top = tl.full((query_block,), NOTHING, tl.float32)
    total = tl.zeros((query_block,), tl.float32)
    seen = tl.zeros((query_block, value_block), tl.float32)
    for first in range(start, end, key_block):
        number = first + tl.arange(0, key_block)
        key_line, is_key = number * heads + head, number < end
        scores = tl.zeros((query_block, key_block), tl.float32)
        if channel_block >= channels:
            keys = _load(key, key_line, is_key, channel, channels)
            scores = tl.dot(asking, tl.trans(keys), scores, input_precision="ieee")
        else:
            for offset in range(0, channels, channel_block):
                some = _load(query, line, inside, offset + channel, channels)
                keys = _load(key, key_line, is_key, offset + channel, channels)
                scores = tl.dot(some, tl.trans(keys), scores, input_precision="ieee")
        scores = tl.where(is_key[None, :], scores * LOG2_E, NOTHING)
        new_top = tl.maximum(top, tl.max(scores, 1))
        kept, weights = tl.exp2(top - new_top), tl.exp2(scores - new_top[:, None])
        values = _load(value, key_line, is_key, column, value_channels)
        seen = tl.dot(
            weights.to(values.dtype), values, seen * kept[:, None], input_precision="ieee"
        )
        top, total = new_top, total * kept + tl.sum(weights, 1)

    total = tl.maximum(total, 1.0)  # the top key weighs 1, so this changes only an empty split
    seen /= total[:, None]
    if splits == 1:
        _store(output, line, inside, column, value_channels, seen)
    else:
        _store(partials, split * lines + line, inside, column, value_channels, seen)
        log_totals = partials + splits * lines * value_channels
        tl.store(log_totals + split * lines + line, top + tl.log2(total), mask=inside)
