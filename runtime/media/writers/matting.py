"""Gives a mask the soft edge that the picture shows, and takes the background's colour out of it.

Near an edge, a pixel is a mix of the object's colour and the background's, so its opacity is a
linear function of its colour. That function is fitted to the mask in each neighbourhood, as in the
guided filter of He, Sun and Tang. The edge then follows the picture, which moves smoothly, and no
longer the mask, which jitters.
"""

import math
from collections.abc import Sequence
from itertools import chain

import numpy as np
from PIL import Image
from scipy import ndimage

from trt_vos.runtime.inference.grid import Rect

# The fits are made on a grid of cells. A mask's error grows with its object, and so does a cell.
_CELLS_TO_OBJECT = 110
_MIN_CELL, _MAX_CELL = 1.5, 12  # pixels
# In cells:
_NEIGHBOURHOODS = (1, 3)  # their standard deviations
_REACH = 3  # no pixel changes that is further than this from the mask's edge
_MARGIN = 10  # round the object's box, for the fits to see

_NOISE = 2e-5  # the variance of colours from 0 to 1 that is taken to be noise
_CONTRAST = 1.15  # it makes what is nearly opaque or nearly clear wholly so
_POOR_FIT, _GOOD_FIT = 0.1, 0.5  # the share of the mask's variance that the colours explain
# An imperfect fit is pulled towards the mask, or a background's texture would show as haze. These
# are two sides of a cell, and the pull at each: only a large object shows hair that it would cut.
_PULL = (2, 3.5), (0.8, 0.25)
_PLAIN_EDGE = 0.8  # pixels of blur, where the picture shows no edge
_PAIRS = np.triu_indices(4)


def _by_cell(values: np.ndarray, cell: int) -> np.ndarray:
    """The mean of each cell."""
    return np.asarray(Image.fromarray(values.astype(np.float32, copy=False)).reduce(cell))


def _blurred(cells: np.ndarray, deviation: float) -> np.ndarray:
    return ndimage.gaussian_filter(cells, deviation, mode="nearest", truncate=2.5, axes=(-2, -1))


def _at_pixels(cells: np.ndarray, pixels: tuple[np.ndarray, ...], cell: int) -> np.ndarray:
    """[channels, pixels], interpolated from [channels, rows, columns]."""
    places = (np.array(pixels) + 0.5) / cell - 0.5
    return np.array([ndimage.map_coordinates(x, places, order=1, mode="nearest") for x in cells])


def _window(mask: np.ndarray) -> tuple[Rect, float]:
    """The part of the frame to work on, and the side of a cell in pixels."""
    box = Rect.around(mask)
    size = max(math.sqrt(np.count_nonzero(mask[box.slices])), max(box.shape) / 3)
    unit = min(max(size / _CELLS_TO_OBJECT, _MIN_CELL), _MAX_CELL)
    cell = round(unit)
    # The cells are fixed to the frame, so that a still part of the object keeps its edge.
    top, left = ((x // cell - _MARGIN) * cell for x in box[:2])
    bottom, right = (x + _MARGIN * cell for x in box[2:])
    return Rect(top, left, bottom, right) & Rect(0, 0, *mask.shape), unit


def _fits(colours: np.ndarray, mask: np.ndarray, near: np.ndarray, unit: float) -> np.ndarray:
    """For each cell [5, rows, columns]: the weights of R, G and B, an offset, and their quality.

    Only the cells that are `near` the edge are fitted. A better fit counts far more than a worse.
    """
    cell, channels = round(unit), [*colours, mask.astype(np.float32)]
    products = (channels[x] * channels[y] for x, y in zip(*_PAIRS, strict=True))
    moments = np.array([_by_cell(x, cell) for x in chain(channels, products)])
    total = np.zeros((6, *near.shape), np.float32)
    for deviation in (x * unit / cell for x in _NEIGHBOURHOODS):
        local = _blurred(moments, deviation)[:, near].T.astype(float)
        means, covariances = local[:, :4], np.empty((len(local), 4, 4))
        covariances[:, _PAIRS[0], _PAIRS[1]] = covariances[:, _PAIRS[1], _PAIRS[0]] = local[:, 4:]
        covariances -= means[:, :, None] * means[:, None]
        with_mask, variance = covariances[:, :3, 3], covariances[:, 3, 3].clip(0)
        of_colours = covariances[:, :3, :3] + _NOISE * np.eye(3)
        weights = np.linalg.solve(of_colours, with_mask[..., None])[..., 0]
        offset = means[:, 3] - (weights * means[:, :3]).sum(1)
        quality = ((weights * with_mask).sum(1) / (variance + 1e-4)).clip(0, 1)
        fits = np.zeros_like(total)
        fits[:, near] = [*weights.T, offset, quality, np.ones_like(offset)] * (quality**6 + 1e-3)
        total += _blurred(fits, 0.7 * deviation)
    return total[:5] / np.maximum(total[5], 1e-12)


def soft_matte(rgb: np.ndarray, mask: np.ndarray, others: np.ndarray | None = None) -> np.ndarray:
    """An object's opacity, uint8 [H, W], from a frame and its mask.

    `others` is the mask of objects that are cut out with it. It gets no edge where it meets them.
    """
    matte = mask * np.uint8(255)
    if not mask.any():
        return matte
    window, unit = _window(mask)
    own, cell = mask[window.slices], round(unit)
    kept = own if others is None else own | others[window.slices]
    edge = _by_cell(own & ~ndimage.binary_erosion(kept, border_value=1), cell) > 0
    if not edge.any():
        return matte
    distance = ndimage.distance_transform_edt(~edge) * cell / unit
    is_changed = (distance <= _REACH + 1).repeat(cell, 0).repeat(cell, 1)
    pixels = np.nonzero(is_changed[: own.shape[0], : own.shape[1]])
    colours = np.moveaxis(rgb[window.slices], 2, 0).astype(np.float32, order="C") / 255
    fits = _fits(colours, kept, distance <= _REACH + 4, unit)
    *weights, offset, quality, away = _at_pixels(np.array([*fits, distance]), pixels, cell)
    fitted = (weights * colours[:, pixels[0], pixels[1]]).sum(0) + offset
    plain, wide = (_blurred(kept.astype(np.float32), x)[pixels] for x in (_PLAIN_EDGE, unit))
    pull = np.interp(unit, *_PULL) * (1 - quality) * (2 * wide - 1)
    fitted = (0.5 + _CONTRAST * (fitted - 0.5) + pull).clip(0, 1)
    trust = ((quality - _POOR_FIT) / (_GOOD_FIT - _POOR_FIT)).clip(0, 1)
    trust *= (_REACH - away).clip(0, 1)
    matte[window.slices][pixels] = np.rint(255 * (plain + trust * (fitted - plain)))
    return matte


def remove_spill(planes: Sequence[np.ndarray], matte: np.ndarray, *, bleed: int = 0) -> None:
    """Take the background out of the partly opaque pixels, in a picture's RGB or 4:4:4 planes.

    Each such pixel starts from the object's colour nearby, and keeps what that and the background
    nearby do not explain. This is Forte and Pitié's blur fusion. Clear pixels up to `bleed` from
    the object get its colour too, for a video in which neighbours share their chroma.
    """
    if not matte.any():
        return
    window, unit = _window(matte > 0)
    part, cell = matte[window.slices], round(unit)
    shown = ndimage.maximum_filter(part, 2 * bleed + 1) if bleed else part
    pixels = np.nonzero((shown > 0) & (part < 255))
    opacity = part.astype(np.float32) / 255
    shares, estimates = opacity[pixels], []
    for weight in (
        np.square(np.square(x)) for x in (opacity, 1 - opacity)
    ):  # the purest count most
        sums = np.array(
            [_by_cell(x * weight, cell) for x in (*(y[window.slices] for y in planes), 1)]
        )
        sums = _blurred(sums, 1) + 0.01 * _blurred(sums, 4)
        *colour, count = _at_pixels(sums, pixels, cell)
        estimates.append(colour / np.maximum(count, 1e-20))
    for plane, front, back in zip(planes, *estimates, strict=True):
        seen = plane[window.slices]
        rest = seen[pixels] - shares * front - (1 - shares) * back
        seen[pixels] = np.rint(front + shares * rest).clip(0, plane[window.slices].max())
