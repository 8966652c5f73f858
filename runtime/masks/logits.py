"""Soft masks, from the coarse logits of a frame."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from trt_vos.runtime.inference.grid import Rect


def upsample(
    coarse: np.ndarray, size: Sequence[int], align_corners: bool = False, part: Rect | None = None
) -> np.ndarray:
    """Bilinear, as the stages do it. With a `part`, only that much of the result is made."""
    for axis in (1, 0):
        old, new = coarse.shape[axis], size[axis]
        centres = (np.arange(new) + 0.5) * old / new - 0.5
        place = np.linspace(0, old - 1, new) if align_corners else centres.clip(0, old - 1)
        place = place[part.slices[axis]] if part else place
        low = place.astype(int)
        share = np.expand_dims((place - low).astype(np.float32), 1 - axis)
        first = coarse.take(low, axis)
        coarse = first + (coarse.take(np.minimum(low + 1, old - 1), axis) - first) * share
    return coarse


@dataclass(frozen=True)
class Odds:
    """One object's coarse logits over its background's, in a part of the frame."""

    values: np.ndarray
    rect: Rect

    def covers_as(self, other: "Odds") -> bool:
        return (self.rect, self.values.shape) == (other.rect, other.values.shape)


def coverage(mask: np.ndarray, size: Sequence[int]) -> np.ndarray:
    """How much of each pixel a mask covers at another size, from 0 to 1."""
    from PIL import Image

    image = Image.fromarray(mask.astype(np.float32))
    return np.asarray(image.resize((size[1], size[0]), Image.Resampling.BILINEAR))


def log_odds(logits: np.ndarray, ids: Sequence[int], rect: Rect) -> dict[int, Odds]:
    """The odds of each channel that is an object's. A lone channel's background is 0."""
    background = logits[0] if len(ids) > 1 else 0
    return {x: Odds(logits[channel] - background, rect) for channel, x in enumerate(ids) if x > 0}


def _margin(own: Odds, others: list[Odds], align_corners: bool) -> np.ndarray:
    """How far an object leads the background and all others, at each pixel of its rectangle."""
    rect, rival = own.rect, np.zeros_like(own.values)
    for other in filter(own.covers_as, others):
        np.maximum(rival, other.values, out=rival)
    margin = upsample(own.values - rival, rect.shape, align_corners)
    for other in others:
        shared = rect & other.rect
        if min(shared.shape) > 0 and not own.covers_as(other):
            mine, theirs = (shared.moved(-x.top, -x.left) for x in (rect, other.rect))
            lead = upsample(own.values, rect.shape, part=mine)
            lead -= upsample(other.values, other.rect.shape, part=theirs)
            np.minimum(margin[mine.slices], lead, out=margin[mine.slices])
    return margin


def soft_mask(
    object_id: int, labels: np.ndarray, odds: Mapping[int, Odds], align_corners: bool
) -> np.ndarray:
    """Opacity from 0 to 255, which is at least 128 exactly where the object has the label.

    `odds` are those of the objects in `labels` that were tracked, not marked.
    """
    own = labels == object_id
    if object_id not in odds:
        return own * np.uint8(255)
    others = [values for other, values in odds.items() if other != object_id]
    margin, opacity = _margin(odds[object_id], others, align_corners), np.zeros(own.shape, np.uint8)
    opacity[odds[object_id].rect.slices] = 128 + 127.5 * np.tanh(margin / 2)
    opacity[(labels > 0) & ~np.isin(labels, list(odds))] = 0
    return np.where(own, np.maximum(opacity, 128), np.minimum(opacity, 127))
