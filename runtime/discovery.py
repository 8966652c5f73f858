"""Finds a frame's most prominent objects, by clicking on a grid and ranking what comes back."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from PIL import Image, ImageFilter

from trt_vos.runtime.mattes import upsample
from trt_vos.runtime.prompter import Prompt, Prompter, stability

_GRID = 8
_LEAST_QUALITY, _LEAST_STABILITY = 0.7, 0.8
_LEAST_AREA, _MOST_AREA = 0.002, 0.6  # shares of the frame
_MOST_BORDER = 0.2  # of an outline on the frame's edge; sky, floor and walls have more
_LEAST_SHARE = 0.4  # of the best prominence


@dataclass
class _Candidate:
    logits: np.ndarray
    prominence: float


def _grown(mask: np.ndarray, radius: int) -> np.ndarray:
    return np.asarray(Image.fromarray(mask * np.uint8(255)).filter(ImageFilter.BoxBlur(radius))) > 0


def _prominence(mask: np.ndarray, colours: np.ndarray) -> float:
    """High for a large, central region that is unlike its surroundings and off the edges."""
    if not _LEAST_AREA <= mask.mean() <= _MOST_AREA:
        return 0.0
    rows, columns = np.nonzero(mask)
    border = sum(int(edge.sum()) for edge in (mask[0], mask[-1], mask[:, 0], mask[:, -1]))
    on_border = border / (2 * (np.ptp(rows) + np.ptp(columns) + 2))
    if on_border > _MOST_BORDER:
        return 0.0
    inside = np.bincount(colours[mask], minlength=512) / len(rows)
    contrast = 1.0
    for others in (_grown(mask, len(mask) // 16) & ~mask, ~mask):
        outside = np.bincount(colours[others], minlength=512) / others.sum()
        contrast *= 1 - np.minimum(inside, outside).sum()
    offset = np.hypot(rows.mean() / mask.shape[0] - 0.5, columns.mean() / mask.shape[1] - 0.5)
    return float(
        mask.mean() ** 0.5 * contrast * np.exp(-((offset / 0.4) ** 2)) * (1 - 3 * on_border)
    )


def _candidates(prompter: Prompter, rgb: np.ndarray) -> Iterator[_Candidate]:
    height, width = prompter.size
    colours = None
    for row, column in np.ndindex(_GRID, _GRID):
        # Shifting each row and column a little lets the grid hit thin things too.
        x, y = (
            (column + (row * 3 % _GRID + 0.5) / _GRID),
            (row + (column * 3 % _GRID + 0.5) / _GRID),
        )
        maps, scores = prompter.candidates(Prompt(1, [(x * width / _GRID, y * height / _GRID)]))
        if colours is None:
            small = np.asarray(Image.fromarray(rgb).resize(maps.shape[:0:-1], Image.Resampling.BOX))
            colours = (small >> 5) @ np.array([64, 8, 1])
        for logits, quality in zip(maps[1:], scores[1:], strict=True):
            if quality >= _LEAST_QUALITY and stability(logits, 1.0) >= _LEAST_STABILITY:
                yield _Candidate(logits, float(quality) ** 2 * _prominence(logits > 0, colours))


def find_objects(prompter: Prompter, rgb: np.ndarray, most: int) -> np.ndarray:
    ranked = sorted(_candidates(prompter, rgb), key=lambda found: -found.prominence)
    labels = np.zeros(prompter.size, np.uint8)
    taken: list[np.ndarray] = []
    for found in ranked:
        if len(taken) == most or found.prominence <= _LEAST_SHARE * ranked[0].prominence:
            break
        mask = found.logits > 0
        if all((mask & other).sum() < 0.3 * min(mask.sum(), other.sum()) for other in taken):
            taken.append(mask)
            labels[(upsample(found.logits, prompter.size) > 0) & (labels == 0)] = len(taken)
    return labels
