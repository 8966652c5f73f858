"""Applies clicks to a mask that exists. Each click changes only the part that it lands on.

The decoder is asked in two ways. With the object's memory it is safe, but it repeats the tracking's
mistake and so gives too little. Without, it finds a whole missing part, but it may as well give the
background round the click. So a part from either must earn trust; benchmarks/corrections.py
measures the outcome.
"""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy import ndimage

from trt_vos.runtime.inference.prompter import Candidates, Prompter, TrackedFeatures
from trt_vos.runtime.prompts.prompt import Annotation, Point

_MIN_TRUST, _MIN_TRUST_WITH_MEMORY = 0.4, 0.3
_HARMLESS_SHARE = 0.015  # of the object's area: a part this small needs no trust
_NEAR_OUTLINE = 0.05  # times the square root of the object's area
_Pixel = tuple[int, int]  # row and column
Recall = Callable[[_Pixel], TrackedFeatures | None]  # gives the object's tracking round a click


def _pixel(point: Point, size: tuple[int, ...]) -> _Pixel:
    return min(int(point[1]), size[0] - 1), min(int(point[0]), size[1] - 1)


def _around(pixel: _Pixel, radius: int) -> tuple[slice, ...]:
    return tuple(slice(max(0, x - radius), x + radius + 1) for x in pixel)


def _depths(mask: np.ndarray) -> np.ndarray:
    """Each pixel's distance from the outside of a mask, which must not be empty."""
    depths, box = np.zeros(mask.shape, np.float32), ndimage.find_objects(mask.view(np.uint8))[0]
    depths[box] = ndimage.distance_transform_edt(np.pad(mask[box], 1))[1:-1, 1:-1]
    return depths


def _anchor(mask: np.ndarray, click: _Pixel) -> Point:
    """A point that is deep inside the mask and far from the click."""
    rows, columns = np.nonzero(mask)
    best = (_depths(mask)[mask] * np.hypot(rows - click[0], columns - click[1])).argmax()
    return float(columns[best]), float(rows[best])


def _share(mask: np.ndarray, whole: np.ndarray) -> float:
    """How much of `whole` lies in `mask`; all of it, if it is empty."""
    area = np.count_nonzero(whole)
    return np.count_nonzero(mask & whole) / area if area else 1.0


class _Click:
    """One corrective click on a mask.

    `others` is the label map of the objects that `current` cannot share a pixel with.
    """

    def __init__(self, point: Point, current: np.ndarray, others: np.ndarray) -> None:
        self._pixel = pixel = _pixel(point, current.shape)
        self._current, self._area = current, np.count_nonzero(current)
        self._is_negative = bool(current[pixel])
        self._side = current == self._is_negative  # the inside of the mask, or its outside
        # The one object that may lose pixels: this one, or another that is clicked on.
        self._giver = current if self._is_negative else (others == others[pixel]) & (others > 0)
        self._free = self._side & (current | (others == 0))

    def _trust(self, part: np.ndarray, candidate: np.ndarray, predicted_iou: float) -> float:
        # People click within what they mean, so a click on its very edge speaks against a part.
        depths = _depths(part)
        centrality = depths[self._pixel] / depths.max()
        # A candidate that lacks the rest of the object shows something else. That must be hit well.
        belonging = max(_share(candidate, self._current & ~part), 0.8 * centrality)
        # A click seldom means to take most of an object away.
        left = _share(~part, self._giver)
        aim = centrality ** (0.5 if self._is_negative else 0.25)
        return float(predicted_iou * belonging * math.sqrt(left) * aim)

    def _best_part(
        self, decoded: Candidates, room: np.ndarray, min_trust: float, spared: list[_Pixel]
    ) -> np.ndarray:
        """The most trusted connected part round the click where a candidate and the mask differ."""
        best, max_trust = np.zeros_like(room), -math.inf
        for number, predicted_iou in enumerate(decoded.scores):
            candidate = decoded.mask(number)
            differing = (candidate != self._current) & room
            if not differing[self._pixel]:
                continue
            numbers = ndimage.label(differing)[0]
            part = numbers == numbers[self._pixel]
            is_harmless = np.count_nonzero(part) <= _HARMLESS_SHARE * self._area
            needed = -math.inf if is_harmless else min_trust
            # Trust is slow to work out, and is never above the predicted IoU.
            if predicted_iou < max(needed, max_trust) or any(part[x] for x in spared):
                continue
            trust = self._trust(part, candidate, predicted_iou)
            if trust >= needed and trust > max_trust:
                best, max_trust = part, trust
        return best

    def change(self, prompter: Prompter, asked: Annotation, recall: Recall) -> np.ndarray:
        """The pixels that it turns over. `asked` is what the decoder is given."""
        current, contested = self._current, self._free | (self._side & self._giver)
        spared = [_pixel(x, current.shape) for x in asked.points] if self._is_negative else []
        # A click close to the outline is about the outline, and not about what lies beyond it.
        reach = round(_NEAR_OUTLINE * math.sqrt(self._area))
        min_trust = _MIN_TRUST if self._side[_around(self._pixel, reach)].all() else math.inf
        # Without memory, a negative click alone does not say what is to stay.
        anchors = (_anchor(current, self._pixel),) if self._is_negative else ()
        plain = prompter.candidates(replace(asked, points=asked.points + anchors), current)
        if (recalled := recall(self._pixel)) is None:
            return self._best_part(plain, contested, min_trust, spared)
        # Only memory can tell whose a pixel is.
        by_memory = prompter.candidates(asked, recalled)
        part = self._best_part(by_memory, contested, _MIN_TRUST_WITH_MEMORY, spared)
        return part | self._best_part(plain, self._free, min_trust, spared)


def refined(
    prompter: Prompter,
    mark: Annotation,
    current: np.ndarray,
    others: np.ndarray,
    recall: Recall,
) -> np.ndarray:
    """An object's mask after its corrective clicks.

    Each click is decoded by itself, so that a further one never spoils what the others did.
    """
    grown = current.copy()
    for point in mark.points:
        if not current[_pixel(point, current.shape)]:
            asked = Annotation(mark.id, points=(point,))
            grown |= _Click(point, current, others).change(prompter, asked, recall)
    result = grown.copy()
    for point in mark.negative_points:
        if grown[_pixel(point, current.shape)]:
            asked = replace(mark, negative_points=(point,))
            result &= ~_Click(point, grown, others).change(prompter, asked, recall)

    # Whatever the decoder says, a click is obeyed where it lands.
    for radius in (1, 0):
        for wanted, points in ((True, mark.points), (False, mark.negative_points)):
            for point in points:
                result[_around(_pixel(point, current.shape), radius)] = wanted
    return result
