"""Swin-B without its last stage. Padding, shifting and partitioning are one gather each way."""

import functools
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from trt_vos.model.aot.layers import to_map, to_tokens

_WINDOW = 7
_AREA = _WINDOW * _WINDOW
_HEAD_WIDTH = 32


class _Windows(NamedTuple):
    inward: np.ndarray  # [3, windows, heads, 49]: rows of the projected tokens
    outward: np.ndarray  # [tokens * heads]: rows of the attention's result
    mask: np.ndarray  # [windows, 1, 49, 49]


@functools.cache
def _windows(height: int, width: int, heads: int, shift: int) -> _Windows:
    def partition(grid: np.ndarray) -> np.ndarray:
        tiles = grid.reshape(-1, _WINDOW, grid.shape[1] // _WINDOW, _WINDOW)
        return tiles.transpose(0, 2, 1, 3).reshape(-1, _AREA)

    count = height * width
    padding = ((0, -height % _WINDOW), (0, -width % _WINDOW))
    grid = np.pad(np.arange(count).reshape(height, width), padding, constant_values=count)
    token = partition(np.roll(grid, (-shift, -shift), (0, 1)))
    part, head = np.arange(3)[:, None, None, None], np.arange(heads)[:, None]
    inward = (token[:, None] * 3 + part) * heads + head

    window, place = np.divmod(np.argsort(token, axis=None, kind="stable")[:count], _AREA)
    outward = (window * heads + head) * _AREA + place

    # Tokens that the shift wrapped around must not see their new neighbours.
    rows, columns = (np.arange(side) >= side - shift for side in grid.shape)
    region = partition(2 * rows[:, None] + columns)
    mask = (region[:, None, :, None] != region[:, None, None, :]) * np.float32(-100)
    return _Windows(inward.astype(np.int32), outward.T.ravel().astype(np.int32), mask)


@functools.cache
def _bias_rows() -> np.ndarray:
    y, x = np.divmod(np.arange(_AREA), _WINDOW)
    return (y[:, None] - y + _WINDOW - 1) * (2 * _WINDOW - 1) + x[:, None] - x + _WINDOW - 1


def _rows(table: Tensor, index: np.ndarray) -> Tensor:
    return functional.embedding(torch.from_numpy(index).to(table.device), table)


class _Block(nn.Module):
    def __init__(self, width: int, shift: int) -> None:
        super().__init__()
        self.heads, self.shift = width // _HEAD_WIDTH, shift
        self.norm1, self.norm2 = nn.LayerNorm(width), nn.LayerNorm(width)
        self.qkv, self.proj = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.fc1, self.fc2 = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)
        self.bias_table = nn.Parameter(torch.zeros((2 * _WINDOW - 1) ** 2, self.heads))

    def forward(self, tokens: Tensor, size: tuple[int, int]) -> Tensor:
        windows = _windows(*size, self.heads, self.shift)
        # Padding is zero after the norm and is attended to, so one zero row stands for all of it.
        projected = self.qkv(functional.pad(self.norm1(tokens), (0, 0, 0, 1)))
        projected = projected.view(-1, _HEAD_WIDTH)
        query, key, value = (_rows(projected, index) for index in windows.inward)
        bias = _rows(self.bias_table, _bias_rows()).permute(2, 0, 1)[None]
        if self.shift:
            bias = bias + torch.from_numpy(windows.mask).to(tokens.device)
        seen = functional.scaled_dot_product_attention(query, key, value, bias)
        seen = _rows(seen.reshape(-1, _HEAD_WIDTH), windows.outward).view_as(tokens)
        tokens = tokens + self.proj(seen)
        return tokens + self.fc2(functional.gelu(self.fc1(self.norm2(tokens))))


class _Merge(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(4 * width)
        self.reduction = nn.Linear(4 * width, 2 * width, bias=False)

    def forward(self, grid: Tensor) -> Tensor:
        height, width, channels = grid.shape
        quads = grid.view(height // 2, 2, width // 2, 2, channels).permute(0, 2, 3, 1, 4)
        return self.reduction(self.norm(quads.flatten(2)))


class Swin(nn.Module):
    widths = (128, 256, 512, 512)

    def __init__(self) -> None:
        super().__init__()
        self.patch = nn.Conv2d(3, 128, 4, 4)
        self.patch_norm = nn.LayerNorm(128)
        self.stages = nn.ModuleList(
            nn.Sequential(*(_Block(width, number % 2 * (_WINDOW // 2)) for number in range(depth)))
            for width, depth in zip(self.widths[:3], (2, 2, 18), strict=True)
        )
        self.merges = nn.ModuleList(_Merge(width) for width in self.widths[:2])
        self.norms = nn.ModuleList(nn.LayerNorm(width) for width in self.widths[:3])

    def forward(self, image: Tensor) -> list[Tensor]:
        grid = self.patch_norm(to_tokens(self.patch(image)))
        maps = []
        for number, stage in enumerate(self.stages):
            if number:
                grid = self.merges[number - 1](grid)
            tokens = grid.flatten(0, 1)
            for block in stage.children():
                tokens = block(tokens, tuple(grid.shape[:2]))
            grid = tokens.view(grid.shape)
            maps.append(to_map(self.norms[number](grid)))
        return [*maps, maps[-1]]
