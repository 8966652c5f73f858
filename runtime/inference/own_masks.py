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


def apart(predictions: Sequence[Prediction]) -> list[list[Prediction]]:
    """Groups of objects whose extents do not overlap, so that one label map holds them whole."""
    groups: list[list[Prediction]] = []
    for new in predictions:
        free = (x for x in groups if not any(new.extent.overlaps(other.extent) for other in x))
        if group := next(free, None):
            group.append(new)
        else:
            groups.append([new])
    return groups


class OwnMasks:
    """A frame's masks, on their way from the device, with a label map for each group of objects.

    Making one queues the merges and the downloads. Call `collect` after the next wait.
    """

    def __init__(
        self, pipeline: Pipeline, groups: Sequence[Sequence[Prediction]], with_logits: bool
    ) -> None:
        self._pipeline, self._remap = pipeline, LabelRemap(pipeline.family.ids)
        self._groups, self._labels, merger = [x for x in groups if x], [], pipeline.merger
        merger.labels.holds = None
        self._name = object()
        for group in self._groups:
            merger.merge(group, self._remap, pipeline.device)
            self._labels.append(pipeline.device.download(merger.labels.buffer))
        merger.labels.holds = self._name
        wants_logits = with_logits or len(self._groups) > 1  # they decide contested pixels
        self._shown = [x for group in groups for x in group]
        self._arrays = [pipeline.device.download(x.logits) for x in self._shown if wants_logits]

    @property
    def are_whole(self) -> bool:
        """Whether the objects of each group are apart, now that their extents are known."""
        return all(len(apart([x for x in group if not x.is_empty])) <= 1 for group in self._groups)

    def logits(self) -> dict[int, Logits]:
        """Each object's logits, which are read now if they were not downloaded."""
        pipeline, odds, rects = self._pipeline, {}, {}
        arrays, self._arrays = (
            self._arrays or [pipeline.device.read(x.logits) for x in self._shown],
            [],
        )
        for prediction, (logits,) in zip(self._shown, arrays, strict=True):
            logits = logits - logits[0] if len(prediction.ids) > 1 else logits  # the background's
            for channel, x in prediction.objects:
                odds[x], rects[x] = logits[channel], prediction.rect
        if odds and pipeline.family.is_joint:
            odds = dict(zip(odds, margins(np.array([*odds.values()])), strict=True))
        return {x: Logits.of(odds[x], rects[x], pipeline.network.align_corners) for x in odds}

    def collect(self, predictions: Sequence[Prediction]) -> Masks:
        """The masks of all these predictions. Those that are in no group are empty."""
        logits, packed = self.logits() if self._arrays else {}, {}
        for group, labels in zip(self._groups, self._labels, strict=True):
            for rect, x in ((own.extent, x) for own in group for _, x in own.objects):
                packed[x] = PackedMask.of(labels[rect.slices] == self._remap.of(x), *rect[:2])
        logits = {x: own for x, own in logits.items() if packed[x].area}
        objects = {
            x: ObjectMask(
                packed.get(x, EMPTY), float(own.confidence[channel]), logits=logits.get(x)
            )
            for own in predictions
            for channel, x in own.objects
            if own.confidence is not None
        }
        masks = Masks(self._pipeline.frame.size, objects)
        if self._pipeline.family.is_joint and self._labels:
            masks.labels = self._remap.decoded(self._labels[0])
            if (on_device := self._pipeline.merger.labels).holds is self._name:
                on_device.holds = masks
        return masks
