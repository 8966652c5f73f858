"""Rectangles of pixels or tokens, and the index tables that SAM 2's stages take.

A token is 16x16 pixels of the network's input. See `model.sam2` for its index.
"""

import math
from typing import NamedTuple

import numpy as np

from trt_vos.engines.manifest import TOKEN_SIDE, Network

Grid = tuple[int, int]  # rows and columns


class Rect(NamedTuple):
    top: int
    left: int
    bottom: int  # exclusive, as is `right`
    right: int

    @classmethod
    def whole(cls, grid: Grid) -> "Rect":
        return cls(0, 0, *grid)

    @classmethod
    def around(cls, mask: np.ndarray) -> "Rect":
        """The box of a mask, which must not be empty."""
        return cls.spanning(np.asarray(mask.any(1)), np.asarray(mask.any(0)))

    @classmethod
    def spanning(cls, rows: np.ndarray, columns: np.ndarray) -> "Rect":
        """The box of the rows and columns that are not zero."""
        y, x = rows.nonzero()[0], columns.nonzero()[0]
        return cls(y.item(0), x.item(0), y.item(-1) + 1, x.item(-1) + 1)

    @property
    def slices(self) -> tuple[slice, slice]:
        return slice(self.top, self.bottom), slice(self.left, self.right)

    @property
    def shape(self) -> Grid:
        return self.bottom - self.top, self.right - self.left

    @property
    def area(self) -> int:
        return (self.bottom - self.top) * (self.right - self.left)

    def __or__(self, other: "Rect") -> "Rect":
        top, left = min(self.top, other.top), min(self.left, other.left)
        return Rect(top, left, max(self.bottom, other.bottom), max(self.right, other.right))

    def __and__(self, other: "Rect") -> "Rect":
        top, left = max(self.top, other.top), max(self.left, other.left)
        return Rect(top, left, min(self.bottom, other.bottom), min(self.right, other.right))

    def moved(self, down: int, across: int) -> "Rect":
        return Rect(self.top + down, self.left + across, self.bottom + down, self.right + across)

    def relative_to(self, outer: "Rect") -> "Rect":
        return self.moved(-outer.top, -outer.left)

    def is_within(self, grid: Grid) -> bool:
        return min(self.shape) > 0 and self & Rect.whole(grid) == self

    def overlaps(self, other: "Rect") -> bool:
        return min((self & other).shape) > 0

    def holds(self, y: float, x: float) -> bool:
        return self.top <= y < self.bottom and self.left <= x < self.right


def grid_of(size: tuple[int, int]) -> Grid:
    return size[0] // TOKEN_SIDE, size[1] // TOKEN_SIDE


def first_token_index(network: Network, size: tuple[int, int] | None) -> int:
    """Where an input size begins in the position tables. None gives the index after the last."""
    earlier = network.sizes[: None if size is None else network.sizes.index(size)]
    return sum(math.prod(grid_of(x)) for x in earlier)


def token_indices_of(network: Network, size: tuple[int, int]) -> np.ndarray:
    """The index of each token [rows, columns] of an input size."""
    return first_token_index(network, size) + np.arange(math.prod(grid_of(size))).reshape(
        grid_of(size)
    )


def encoder_tables(network: Network, size: tuple[int, int]) -> dict[str, np.ndarray]:
    """The tables that `encode` takes for an input size. See `model.hiera`."""
    tile_side = math.isqrt(int(network.stages["encode"].inputs["tiles"].shape[1]))
    rows, columns = (side // 2 for side in grid_of(size))
    cells = np.arange(rows * columns).reshape(rows, columns)
    tiles = np.pad(cells, [(0, -x % tile_side) for x in cells.shape], constant_values=cells.size)
    tiles = tiles.reshape(len(tiles) // tile_side, tile_side, -1, tile_side).swapaxes(1, 2)
    y, x = np.indices(grid_of(size))
    return {
        "cells": first_token_index(network, size) // 4 + cells.ravel(),
        "tiles": tiles.reshape(-1, tile_side**2),
        "inverse_indices": np.argsort(tiles.ravel(), kind="stable")[: cells.size],
        "sources": cells[y // 2, x // 2] * 4 + y % 2 * 2 + x % 2,
    }
