"""Rectangles on a network's grid of tokens, and the index tables that SAM 2's stages take.

A token is 16x16 pixels of the network's input. Its place is its number, counted row by row.
"""

from typing import NamedTuple

import numpy as np

from trt_vos.runtime.backends.contract import Arrays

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
    def around(cls, flags: np.ndarray) -> "Rect":
        """The box of the true elements, of which there must be one."""
        rows, columns = (np.flatnonzero(flags.any(axis)).tolist() for axis in (1, 0))
        return cls(rows[0], columns[0], rows[-1] + 1, columns[-1] + 1)

    @property
    def shape(self) -> Grid:
        return self.bottom - self.top, self.right - self.left

    @property
    def area(self) -> int:
        return self.shape[0] * self.shape[1]

    def __or__(self, other: "Rect") -> "Rect":
        return Rect(*map(min, self[:2], other[:2]), *map(max, self[2:], other[2:]))

    def __and__(self, other: "Rect") -> "Rect":
        return Rect(*map(max, self[:2], other[:2]), *map(min, self[2:], other[2:]))

    def grown(self, margin: int) -> "Rect":
        return Rect(*(x - margin for x in self[:2]), *(x + margin for x in self[2:]))

    def is_within(self, grid: Grid) -> bool:
        return min(self.shape) > 0 and self & Rect.whole(grid) == self

    def fits(self, shape: Grid) -> bool:
        return all(own <= side for own, side in zip(self.shape, shape, strict=True))

    def widened(self, shape: Grid, grid: Grid, step: int = 1) -> "Rect":
        """The rectangle of a larger shape that is centred on this one, as far as the grid allows.

        Its corner is a multiple of `step`, if all the arguments are.
        """
        top, left = (
            min(max(start - (side - own) // (2 * step) * step, 0), whole - side)
            for start, own, side, whole in zip(self[:2], self.shape, shape, grid, strict=True)
        )
        return Rect(top, left, top + shape[0], left + shape[1])

    def places(self, outer: "Rect") -> np.ndarray:
        """The numbers of its tokens [rows, columns] among those of a rectangle round it."""
        rows = np.arange(self.top, self.bottom)[:, None] - outer.top
        return rows * outer.shape[1] + np.arange(self.left, self.right) - outer.left


def seats_of(members: np.ndarray, count: int) -> np.ndarray:
    """For each of `count` things, its index in `members`, or len(members) if it is not there."""
    seats = np.full(count, len(members))
    seats[members] = np.arange(len(members))
    return seats


def encoder_tables(region: Rect, grid: Grid, tile_side: int) -> Arrays:
    """What `encode` takes to run on a region, whose corners are even. See `model.hiera`."""
    cells = Rect(*(x // 2 for x in region))
    rows, columns = cells.shape
    padding = [(0, -side % tile_side) for side in cells.shape]
    tiles = np.pad(cells.places(cells), padding, constant_values=cells.area)
    tiles = tiles.reshape(len(tiles) // tile_side, tile_side, -1, tile_side).swapaxes(1, 2)
    # A token outside the region takes the features of the nearest one inside.
    y = (np.arange(grid[0])[:, None] - region.top).clip(0, 2 * rows - 1)
    x = (np.arange(grid[1]) - region.left).clip(0, 2 * columns - 1)
    return {
        "cells": cells.places(Rect(0, 0, grid[0] // 2, grid[1] // 2)).ravel(),
        "tiles": tiles.reshape(-1, tile_side**2),
        "seats": seats_of(tiles.ravel(), cells.area + 1)[:-1],
        "sources": ((y // 2 * columns + x // 2) * 4 + y % 2 * 2 + x % 2).ravel(),
    }
