"""Finds prominent objects of no known class, by clicking all over a frame and ranking the masks."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from PIL import Image, ImageFilter

from trt_vos.runtime.detection.subjects import MIN_SHARE, prominence
from trt_vos.runtime.inference.prompter import Prompter, stability
from trt_vos.runtime.masks.logits import upsample
from trt_vos.runtime.prompts.prompt import Annotation

_CLICKS = 80
_MIN_QUALITY, _MIN_STABILITY = 0.7, 0.8
_MIN_AREA, _MAX_AREA = 0.002, 0.6  # shares of the frame
_MAX_BORDER = 0.2  # of an outline on the frame's edge; sky, floor and walls have more


@dataclass
class _Proposal:
    logits: np.ndarray
    prominence: float


def _grown(mask: np.ndarray, radius: int) -> np.ndarray:
    return np.asarray(Image.fromarray(mask * np.uint8(255)).filter(ImageFilter.BoxBlur(radius))) > 0


def _prominence(mask: np.ndarray, colours: np.ndarray) -> float:
    """High for a large, central region that is unlike its surroundings and off the edges."""
    if not _MIN_AREA <= mask.mean() <= _MAX_AREA:
        return 0.0
    rows, columns = np.nonzero(mask)
    strip = max(1, len(mask) // 24)
    sides = (mask[:strip], mask[-strip:], mask.T[:strip], mask.T[-strip:])
    contacts = [int(side.any(0).sum()) for side in sides]
    on_border = sum(contacts) / (2 * (np.ptp(rows) + np.ptp(columns) + 2))
    if on_border > _MAX_BORDER:
        return 0.0
    inside = np.bincount(colours[mask], minlength=512) / len(rows)
    contrast = 1.0
    for others in (_grown(mask, len(mask) // 16) & ~mask, ~mask):
        outside = np.bincount(colours[others], minlength=512) / others.sum()
        contrast *= 1 - np.minimum(inside, outside).sum()
    centre = columns.mean() / mask.shape[1], rows.mean() / mask.shape[0]
    return float(prominence(mask.mean(), *centre) * contrast * 0.6 ** np.count_nonzero(contacts))


def _clicks() -> np.ndarray:
    """Places from 0 to 1 on a sunflower's spiral, which is densest where subjects usually are."""
    number = np.arange(_CLICKS) + 0.5
    radius, angle = 0.52 * (number / _CLICKS) ** 0.8, number * np.pi * (3 - 5**0.5)
    return (0.5 + radius[:, None] * np.stack([np.cos(angle), np.sin(angle)], 1)).clip(0.05, 0.95)


def _candidates(prompter: Prompter, rgb: np.ndarray) -> Iterator[_Proposal]:
    height, width = prompter.size
    colours = None
    for x, y in _clicks():
        found = prompter.candidates(Annotation(1, ((x * width, y * height),)))
        maps, scores = found.logits, found.scores
        if colours is None:
            small = np.asarray(Image.fromarray(rgb).resize(maps.shape[:0:-1], Image.Resampling.BOX))
            colours = (small >> 5) @ np.array([64, 8, 1])
        for logits, quality in zip(maps[1:], scores[1:], strict=True):
            if quality >= _MIN_QUALITY and stability(logits, 1.0) >= _MIN_STABILITY:
                yield _Proposal(logits, float(quality) ** 2 * _prominence(logits > 0, colours))


def find_objects(prompter: Prompter, rgb: np.ndarray, most: int) -> np.ndarray:
    ranked = sorted(_candidates(prompter, rgb), key=lambda found: -found.prominence)
    labels = np.zeros(prompter.size, np.uint8)
    taken: list[np.ndarray] = []
    for found in ranked:
        if len(taken) == most or found.prominence <= MIN_SHARE * ranked[0].prominence:
            break
        mask = found.logits > 0
        if all((mask & other).sum() < 0.3 * min(mask.sum(), other.sum()) for other in taken):
            taken.append(mask)
            labels[(upsample(found.logits, prompter.size) > 0) & (labels == 0)] = len(taken)
    return labels
