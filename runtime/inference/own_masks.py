"""Brings a frame's predictions from the device, as a whole mask for each object."""

from collections.abc import Sequence

import numpy as np

from trt_vos.runtime.families.contract import Prediction
from trt_vos.runtime.inference.label_remap import LabelRemap
from trt_vos.runtime.inference.pipeline import Pipeline
from trt_vos.runtime.masks.frame_masks import Masks
from trt_vos.runtime.masks.logits import Logits, margins
from trt_vos.runtime.masks.object_mask import ObjectMask
from trt_vos.runtime.masks.packed import EMPTY, PackedMask


def _apart(predictions: Sequence[Prediction]) -> list[list[Prediction]]:
    """Groups whose crops do not overlap, so that one label map holds all of a group's masks."""
    groups: list[list[Prediction]] = []
    for new in predictions:
        free = (x for x in groups if not any(new.rect.overlaps(other.rect) for other in x))
        if group := next(free, None):
            group.append(new)
        else:
            groups.append([new])
    return groups


class OwnMasks:
    """A frame's masks, on their way from the device.

    Making one queues the merges and the downloads. Call `collect` after the next wait.
    """

    def __init__(self, pipeline: Pipeline, predictions: Sequence[Prediction]) -> None:
        self._pipeline, self._predictions = pipeline, predictions
        self._remap, merger = LabelRemap(pipeline.family.ids), pipeline.merger
        shown, merger.labels.holds = [x for x in predictions if not x.is_empty], None
        self._queued = []
        for group in filter(None, [shown] if pipeline.family.is_joint else _apart(shown)):
            merger.merge(group, self._remap)
            labels = pipeline.frame.sized.device.download(merger.labels.buffer)
            self._queued.append(
                (group, labels, [pipeline.device.download(x.logits) for x in group])
            )

    def _logits(self, group: list[Prediction], arrays: list[np.ndarray]) -> dict[int, Logits]:
        odds, rects = {}, {}
        for prediction, (logits,) in zip(group, arrays, strict=True):
            background = logits[0] if len(prediction.ids) > 1 else 0
            for channel, x in enumerate(prediction.ids):
                if x > 0:
                    odds[x], rects[x] = logits[channel] - background, prediction.rect
        if self._pipeline.family.is_joint:
            odds = dict(zip(odds, margins(np.array([*odds.values()])), strict=True))
        align_corners = self._pipeline.network.align_corners
        return {x: Logits.of(odds[x], rects[x], align_corners) for x in odds}

    def collect(self) -> Masks:
        confidence = {
            x: float(prediction.confidence[channel])
            for prediction in self._predictions
            for channel, x in enumerate(prediction.ids)
            if x > 0 and prediction.confidence is not None
        }
        objects = {x: ObjectMask(EMPTY, sure) for x, sure in confidence.items()}
        for group, labels, arrays in self._queued:
            for x, logits in self._logits(group, arrays).items():
                window = labels[logits.rect.slices] == self._remap.of(x)
                packed = PackedMask.of(window, logits.rect.top, logits.rect.left)
                objects[x] = ObjectMask(packed, confidence[x], logits=logits)
        masks = Masks(self._pipeline.frame.size, objects)
        if len(self._queued) == 1:  # no pixel is contested, so the device has the label map
            masks.labels = self._remap.decoded(self._queued[0][1])
            self._pipeline.merger.labels.holds = masks
        return masks
