"""Takes one frame of each of several trackers from the device's queue to its masks."""

from collections.abc import Sequence

from trt_vos.runtime.families.contract import Prediction
from trt_vos.runtime.inference.own_masks import OwnMasks, apart
from trt_vos.runtime.inference.pipeline import Pipeline


class Predicting:
    """One tracker's prediction of its frame at hand. It goes in rounds, each ended by a wait."""

    masks: OwnMasks

    def __init__(
        self, pipeline: Pipeline, step: int, predictions: Sequence[Prediction], with_logits: bool
    ) -> None:
        self.pipeline, self.predictions = pipeline, predictions
        self.name, self._step, self._with_logits = pipeline.frame.name, step, with_logits

    def _merge(self) -> None:
        """Before the wait, objects are grouped by where they were. That is seldom wrong."""
        shown = [x for x in self.predictions if not x.is_empty]
        groups = [shown] if self.pipeline.family.is_joint else apart(shown)
        self.masks = OwnMasks(self.pipeline, groups, self._with_logits)

    def needs_more(self) -> bool:
        """Whether another round is needed, after a wait."""
        family = self.pipeline.family
        self.pipeline.device.forget_transfers()
        return family.retry(self._step) or not (family.is_joint or self.masks.are_whole)

    @staticmethod
    def queue(together: Sequence["Predicting"]) -> None:
        """Queue the next round. The trackers' crops share batches."""
        first, *others = (x.pipeline.family for x in together)
        first.queue(others)
        for each in together:
            each._merge()
