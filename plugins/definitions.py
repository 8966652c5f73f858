"""The PyTorch definitions of the custom ops; `geometry` gives their layouts."""

from collections.abc import Iterator

import torch
from torch import Tensor
from torch.nn import functional

from trt_vos.plugins.geometry import RADIUS, SIDE, SLOTS


def _rows(image: Tensor) -> Iterator[Tensor]:
    """For each dy, the row that every pixel looks into, zero-padded: [H, heads, W + 14, C]."""
    padded = functional.pad(image.transpose(1, 2), (0, 0, RADIUS, RADIUS, 0, 0, RADIUS, RADIUS))
    return (padded[dy : dy + len(image)] for dy in range(SIDE))


def _band(image: Tensor) -> Tensor:
    """For each pixel and dx, the column of the padded row: [H, heads, W, 15]."""
    height, width, heads, _ = image.shape
    columns = torch.arange(width + SIDE - 1, device=image.device).unfold(0, SIDE, 1)
    return columns.expand(height, heads, -1, -1)


@torch.library.custom_op("trt_vos::local_correlation", mutates_args=())
def local_correlation(query: Tensor, key: Tensor) -> Tensor:
    """The dot product of each query with the keys in its window."""
    band = _band(query)
    scores = [(query.transpose(1, 2) @ row.mT).gather(-1, band) for row in _rows(key)]
    return torch.cat(scores, -1).transpose(1, 2).contiguous()


@torch.library.custom_op("trt_vos::local_scatter", mutates_args=())
def local_scatter(weights: Tensor, value: Tensor) -> Tensor:
    """The weighted sum of the values in each pixel's window."""
    band = _band(value)
    total = torch.zeros_like(value.transpose(1, 2))
    for part, row in zip(weights.transpose(1, 2).split(SIDE, -1), _rows(value), strict=True):
        total += part.new_zeros(*part.shape[:3], row.shape[2]).scatter(-1, band, part) @ row
    return total.transpose(1, 2).contiguous()


@torch.library.custom_op("trt_vos::memory_attention", mutates_args=())
def memory_attention(query: Tensor, key: Tensor, value: Tensor, spans: Tensor) -> Tensor:
    """Each object's queries attend to its own span of the keys. Scores are not scaled."""
    seen = []
    for queries, (start, end) in zip(query, spans.tolist(), strict=True):
        own = queries, key[start:end], value[start:end]
        queries, keys, values = (x.transpose(0, 1)[None] for x in own)
        by_head = functional.scaled_dot_product_attention(queries, keys, values, scale=1)
        seen.append(by_head[0].transpose(0, 1))
    return torch.stack(seen)


@memory_attention.register_fake
def _seen_like(query: Tensor, key: Tensor, value: Tensor, spans: Tensor) -> Tensor:
    return query.new_empty(*query.shape[:3], value.shape[2])


@local_correlation.register_fake
def _scores_like(query: Tensor, key: Tensor) -> Tensor:
    return query.new_empty(*query.shape[:3], SLOTS)


@local_scatter.register_fake
def _values_like(weights: Tensor, value: Tensor) -> Tensor:
    return value.new_empty(value.shape)
