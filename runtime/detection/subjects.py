"""Chooses a frame's main objects among those that the detector finds."""

import math
from collections.abc import Callable

import numpy as np

from trt_vos.runtime.detection.detector import Detection
from trt_vos.runtime.prompts.prompt import Corners

_SPREAD = 0.4  # the distance from the centre, in frames, at which prominence falls to 1/e
MIN_SHARE = 0.4  # of the best prominence, for a further object


def prominence(area: float, x: float, y: float) -> float:
    """How much a thing stands out, from its share of the frame and its centre from 0 to 1."""
    return math.sqrt(area) * math.exp(-((math.hypot(x - 0.5, y - 0.5) / _SPREAD) ** 2))


def _rank(detection: Detection, size: tuple[int, int]) -> float:
    start, end = np.reshape(detection.box, (2, 2)) / size[::-1]
    return detection.score * prominence((end - start).prod(), *(start + end) / 2)


def subjects(
    detections: list[Detection],
    size: tuple[int, int],
    most: int,
    mask_in: Callable[[Corners], np.ndarray],
) -> tuple[np.ndarray, dict[int, str]]:
    """Labels 1, 2, ... and their classes."""
    ranked = sorted(detections, key=lambda x: -_rank(x, size))
    labels, classes = np.zeros(size, np.uint8), dict[int, str]()
    for detection in ranked:
        if len(classes) == most or _rank(detection, size) < MIN_SHARE * _rank(ranked[0], size):
            break
        mask = mask_in(detection.box)
        own = mask & (labels == 0)
        if 2 * np.count_nonzero(own) > np.count_nonzero(mask):  # else it is taken already
            classes[len(classes) + 1] = detection.class_name
            labels[own] = len(classes)
    return labels, classes
