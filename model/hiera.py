"""SAM 2's image encoder, for images of several sizes in one graph.

A cell is 32x32 pixels. Hiera's first two stages attend within a cell, and its last two within a
tile of cells or over all of them. So only the numbers of cells and of tiles vary with the size.
Which cells form a tile is an input, which `runtime.grid.encoder_tables` makes.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from trt_vos.model.attention import attend_by_window, take

_STRIDE = 4  # of the patch embedding
_PATCHES = 8  # along a cell's side


def _rows(linear: nn.Linear, part: int) -> nn.Linear:
    """The queries', keys' or values' third of a joint projection."""
    result = nn.Linear(linear.in_features, linear.out_features // 3)
    result.weight.data, result.bias.data = linear.weight.chunk(3)[part], linear.bias.chunk(3)[part]
    return result


def _by_cell(grid: Tensor) -> Tensor:
    """A map of patches [H/4, W/4, C] as [cells, 64, C].

    Each run of 4 patches is a square, as is each run of 16, so pooling needs no shuffle.
    """
    rows, columns = (side // _PATCHES for side in grid.shape[:2])
    halved = grid.reshape(rows, 2, 2, 2, columns, 2, 2, 2, -1)
    return halved.permute(0, 4, 1, 5, 2, 6, 3, 7, 8).reshape(rows * columns, _PATCHES**2, -1)


def _pooled(cells: Tensor) -> Tensor:
    return cells.unflatten(2, (-1, 4)).amax(3)


class _HieraBlock(nn.Module):
    def __init__(self, block: Any, is_within_cell: bool) -> None:
        super().__init__()
        self.block, self.is_within_cell = block, is_within_cell
        self.query, self.key, self.value = (_rows(block.attn.qkv, part) for part in range(3))

    def _attend(self, normed: Tensor, tiles: Tensor, inverse_indices: Tensor) -> Tensor:
        block = self.block
        is_tiled = block.window_size > 0 and not self.is_within_cell
        if is_tiled:  # the model pads a tile with zeros, which are attended to like any token
            normed = functional.pad(normed, (0, 0, 0, 0, 0, 1))
        query, key, value = self.query(normed), self.key(normed), self.value(normed)
        if block.query_stride:
            query = _pooled(query)
        objects, cell_shape = query.shape[0], query.shape[2:]
        parts = [query, key, value]
        if is_tiled:
            parts = [take(x, tiles, 1).flatten(2, 3).flatten(0, 1) for x in parts]
        else:
            parts = [x.flatten(0, 1) if self.is_within_cell else x.flatten(1, 2) for x in parts]
        query, key, value = parts
        seen = attend_by_window(query, key, value, block.attn.num_attention_heads)
        seen = seen.reshape(objects, -1, *cell_shape)
        return block.attn.proj(take(seen, inverse_indices, 1) if is_tiled else seen)

    def forward(self, cells: Tensor, tiles: Tensor, inverse_indices: Tensor) -> Tensor:
        block = self.block
        normed = block.layer_norm1(cells)
        if block.query_stride:
            cells = _pooled(block.proj(normed))
        cells = cells + self._attend(normed, tiles, inverse_indices)
        return cells + block.mlp(block.layer_norm2(cells))


def _neighbours(rows: int, columns: int) -> Tensor:
    """For each patch [cells, 64], the four squares of 4x4 pixels that its convolution reads.

    These are its own square and those above and to the left. Squares are numbered from 1, row by
    row, and 0 is the padding.
    """
    squares = functional.pad(1 + torch.arange(rows * columns).view(rows, columns), (1, 0, 1, 0))
    return _by_cell(squares.unfold(0, 2, 1).unfold(1, 2, 1).flatten(2)).int()


class CellEncoder(nn.Module):
    position: Tensor
    neighbours: Tensor

    def __init__(self, backbone: Any, sizes: Sequence[tuple[int, int]]) -> None:
        super().__init__()
        self.stage_ends = backbone.stage_ends
        last_within_cell = self.stage_ends[1] + 1
        self.blocks: Any = nn.ModuleList(
            _HieraBlock(block, number <= last_within_cell)
            for number, block in enumerate(backbone.blocks)
        )
        self.tile_cells = backbone.blocks[-1].window_size ** 2
        grids = [(height // _STRIDE, width // _STRIDE) for height, width in sizes]
        positions = [_by_cell(backbone._get_pos_embed(grid)[0]) for grid in grids]
        self.register_buffer("position", torch.cat(positions))
        self.register_buffer("neighbours", torch.cat([_neighbours(*grid) for grid in grids]))
        convolution = backbone.patch_embed.projection
        kernel = functional.pad(convolution.weight, (1, 0, 1, 0)).unflatten(3, (2, _STRIDE))
        kernel = kernel.unflatten(2, (2, _STRIDE)).permute(0, 2, 4, 3, 5, 1).flatten(1)
        self.embed = nn.Linear(kernel.shape[1], len(kernel))
        self.embed.weight.data, self.embed.bias.data = kernel, convolution.bias

    def rounding_layers(self) -> nn.ModuleList:
        """The linear layers that bear int8.

        The first block and the projections between stages do not: they hold a tenth of the
        arithmetic, and would double the squared error of the features.
        """
        own = ((x.query, x.key, x.value, x.block.attn.proj, x.block.mlp) for x in self.blocks[1:])
        return nn.ModuleList(layer for layers in own for layer in layers)

    def forward(
        self, image: Tensor, cells: Tensor, tiles: Tensor, inverse_indices: Tensor
    ) -> list[Tensor]:
        """The four stages' outputs, [objects, cells, 64, 16, 4 or 1, C].

        `cells` numbers an image's cells row by row, after those of the earlier sizes. `tiles`
        [tiles, 49] lists each tile's members by their index in `cells`, with len(cells) for
        padding; `inverse_indices` is its inverse.
        """
        objects, rows, _, columns, _, _ = image.shape
        squares = image.reshape(objects, 4 * rows, _STRIDE, 4 * columns, 3 * _STRIDE)
        squares = squares.transpose(2, 3).reshape(objects, -1, 3 * _STRIDE**2)
        squares = functional.pad(squares, (0, 0, 1, 0))
        patches = take(squares, take(self.neighbours, cells), 1).flatten(3)
        tokens = self.embed(patches) + take(self.position, cells)
        maps = []
        for number, block in enumerate(self.blocks):
            tokens = block(tokens, tiles, inverse_indices)
            if number in self.stage_ends:
                maps.append(tokens)
        return maps
