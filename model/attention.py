"""Global attention over channels-last tokens, for both families."""

import torch
from torch import Tensor
from torch.nn import functional


def attend(
    query: Tensor, key: Tensor, value: Tensor, heads: int = 1, filled: Tensor | None = None
) -> Tensor:
    """Every query [..., heads * C] attends to all keys; the result has the queries' layout.

    `filled` [keys] is false for the bank's empty slots. Export drops boolean masks from the CPU
    graph, which is never shown an empty slot, so they must mean nothing else.
    """

    def by_head(tokens: Tensor) -> Tensor:
        return tokens.reshape(1, -1, heads, tokens.shape[-1] // heads).transpose(1, 2)

    mask = None if filled is None else filled.reshape(1, 1, 1, -1)
    result = functional.scaled_dot_product_attention(
        by_head(query), by_head(key), by_head(value), mask
    )
    return result.transpose(1, 2).reshape(*query.shape[:-1], value.shape[-1])


def attend_by_window(query: Tensor, key: Tensor, value: Tensor, heads: int = 1) -> Tensor:
    """The queries of each window [windows, tokens, heads * C] attend to that window's keys."""
    parts = (x.unflatten(2, (heads, -1)).transpose(1, 2) for x in (query, key, value))
    return functional.scaled_dot_product_attention(*parts).transpose(1, 2).flatten(2)


@torch.library.custom_op("trt_vos::take", mutates_args=())
def take(table: Tensor, index: Tensor, axis: int = 0) -> Tensor:
    """`table[index]` along an axis, in a form that exports as one plain Gather."""
    return table.index_select(axis, index.flatten()).view(taken_shape(table, index, axis))


def taken_shape(table: Tensor, index: Tensor, axis: int = 0) -> tuple[int, ...]:
    return (*table.shape[:axis], *index.shape, *table.shape[axis + 1 :])


@take.register_fake
def _taken_like(table: Tensor, index: Tensor, axis: int = 0) -> Tensor:
    return table.new_empty(taken_shape(table, index, axis))


@torch.library.custom_op("trt_vos::rotate", mutates_args=())
def rotate(tokens: Tensor, token_indices: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    """Turn tokens [N, C] by the angles [indices, C/2] at their `token_indices` [N].

    The two members of a pair are half the width apart.
    """
    (a, b), cos, sin = tokens.chunk(2, -1), cos[token_indices], sin[token_indices]
    return torch.cat([a * cos - b * sin, b * cos + a * sin], -1).to(tokens.dtype)


@rotate.register_fake
def _rotated_like(tokens: Tensor, token_indices: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    return torch.empty_like(tokens)


def per_token(filled: Tensor, tokens: int) -> Tensor:
    """Spread one flag [slots] over each slot's tokens."""
    return (filled[:, None].expand(-1, tokens) > 0).reshape(-1)
