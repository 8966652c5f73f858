"""Layers that the three AOT architectures share. Tokens are [H, W, C], maps [1, C, H, W]."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from trt_vos.plugins.definitions import local_correlation, local_scatter
from trt_vos.plugins.geometry import RADIUS, SIDE, SLOTS

WIDTH = 256
CLASSES = 11  # the background and ten objects
_OUTSIDE = -1e4  # fits fp16 even where a slot is outside in both directions


class Recalled(NamedTuple):
    """What one block reads from memory."""

    short_key: Tensor  # [H, W, C]
    short_value: Tensor
    long_key: Tensor  # [slots, tokens, C]
    long_value: Tensor
    filled: Tensor | None  # [slots * tokens]


# Takes the frame's own key and value, which join memory once its mask is known.
Recall = Callable[[Tensor, Tensor], Recalled]


def to_map(tokens: Tensor) -> Tensor:
    return tokens[None].permute(0, 3, 1, 2)


def to_tokens(image: Tensor) -> Tensor:
    return image.permute(0, 2, 3, 1).squeeze(0)


def resize_like(image: Tensor, other: Tensor, align_corners: bool) -> Tensor:
    if image.shape[-2:] == other.shape[-2:]:
        return image
    return functional.interpolate(
        image, other.shape[-2:], mode="bilinear", align_corners=align_corners
    )


def sine_position(tokens: Tensor) -> Tensor:
    """The position code. Unlike DETR's, it counts from 0."""
    height, width, channels = tokens.shape
    periods = 10000 ** (np.arange(channels // 4) * 4 / channels)

    def code(side: int) -> Tensor:
        angle = (np.arange(side) * 2 * math.pi / (side - 1 + 1e-6))[:, None] / periods
        pairs = np.stack([np.sin(angle), np.cos(angle)], -1).reshape(side, -1)
        return torch.from_numpy(pairs.astype(np.float32)).to(tokens.device)

    rows, columns = code(height)[:, None], code(width)[None]
    return torch.cat([rows.expand(-1, width, -1), columns.expand(height, -1, -1)], -1)


def _outside(side: int, offsets: np.ndarray) -> Tensor:
    target = np.arange(side)[:, None] + offsets - RADIUS
    return torch.from_numpy(((target < 0) | (target >= side)) * np.float32(_OUTSIDE))


class LocalAttention(nn.Module):
    """Attention within a 15x15 window, with learnt terms for each offset."""

    def __init__(self, heads: int, key_width: int, relative_value_width: int | None) -> None:
        super().__init__()
        self.heads = heads
        self.relative_key = nn.Conv2d(key_width, heads * SLOTS, 1, groups=heads)
        self.relative_value = None
        if relative_value_width:
            table = torch.zeros(heads, relative_value_width // heads, SLOTS)
            self.relative_value = nn.Parameter(table)

    def _per_head(self, tokens: Tensor, matrices: Tensor) -> Tensor:
        """[H, W, heads, C] times [heads, D, C]."""
        if self.heads == 1:
            return functional.linear(tokens, matrices[0])
        product = tokens.flatten(0, 1).transpose(0, 1) @ matrices.mT
        return product.transpose(0, 1).unflatten(0, tokens.shape[:2])

    def weights(self, query: Tensor, key: Tensor) -> Tensor:
        height, width, _ = query.shape
        query, key = (x.unflatten(-1, (self.heads, -1)) for x in (query, key))
        assert self.relative_key.bias is not None
        dy, dx = np.divmod(np.arange(SLOTS), SIDE)
        rows = _outside(height, dy).to(query.device)[:, None, None]
        columns = _outside(width, dx).to(query.device)[None, :, None]
        # Checkpoints depend on the relative term taking the unscaled query.
        scores = self._per_head(query, self.relative_key.weight.view(self.heads, SLOTS, -1))
        scores = scores + (rows + self.relative_key.bias.view(self.heads, SLOTS)) + columns
        return (scores + local_correlation(query * query.shape[-1] ** -0.5, key)).softmax(-1)

    def forward(self, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        weights = self.weights(query, key)
        result = local_scatter(weights, value.unflatten(-1, (self.heads, -1)))
        if self.relative_value is not None:
            result = result + self._per_head(weights, self.relative_value)
        return result.flatten(2)


def depthwise(channels: int) -> nn.Conv2d:
    return nn.Conv2d(channels, channels, 5, padding=2, groups=channels, bias=False)


class ConvNorm(nn.Module):
    def __init__(self, inputs: int, outputs: int, kernel: int) -> None:
        super().__init__()
        self.conv = nn.Conv2d(inputs, outputs, kernel, padding=kernel // 2)
        self.norm = nn.GroupNorm(8, outputs)

    def forward(self, image: Tensor) -> Tensor:
        return self.norm(self.conv(image))


class IdentityBank(nn.Module):
    """Turns a one-hot label map into one embedding for each patch."""

    def __init__(self, stride: int, align_corners: bool, normalised: bool) -> None:
        super().__init__()
        kernel, padding = (stride + 1, stride // 2) if align_corners else (stride, 0)
        self.conv = nn.Conv2d(CLASSES, WIDTH, kernel, stride, padding)
        self.norm = nn.LayerNorm(WIDTH) if normalised else nn.Identity()

    def forward(self, one_hot: Tensor) -> Tensor:
        return self.norm(to_tokens(self.conv(one_hot)))
