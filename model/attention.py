"""Global attention over channels-last tokens, for both families."""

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


def per_token(filled: Tensor, tokens: int) -> Tensor:
    """Spread one flag [slots] over each slot's tokens."""
    return (filled[:, None].expand(-1, tokens) > 0).reshape(-1)
