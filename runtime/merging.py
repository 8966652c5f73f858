"""Merges the predictions of a frame's objects or groups into one label map on the device."""

from collections.abc import Sequence

import numpy as np

from trt_vos.engines.manifest import Stage
from trt_vos.runtime.families.contract import Prediction
from trt_vos.runtime.workspace import Call, Workspace


class Merger:
    def __init__(self, workspace: Workspace, stage: Stage, height: int, width: int) -> None:
        self._workspace, self._stage = workspace, stage
        sizes = {"height": height, "width": width}
        self.labels = workspace.allocate(stage, stage.outputs["labels"], sizes)
        # Calls take turns to read one set of running results and write the other.
        self._carried = [
            {
                name: workspace.allocate(stage, tensor, sizes)
                for name, tensor in stage.outputs.items()
                if f"{name}_before" in stage.inputs
            }
            for _ in range(2)
        ]
        self._calls: dict[tuple[int, int], Call] = {}

    def _call(self, prediction: Prediction, turn: int) -> Call:
        key = prediction.logits.address, turn
        if key not in self._calls:
            given = {f"{name}_before": x for name, x in self._carried[turn].items()}
            given |= self._carried[1 - turn] | {"logits": prediction.logits, "labels": self.labels}
            self._calls[key] = self._workspace.bind(self._stage, given)
        return self._calls[key]

    def merge(self, predictions: Sequence[Prediction]) -> None:
        """Queue the merge, and give each prediction a confidence if it has none."""
        device = self._workspace.device
        for number, prediction in enumerate(predictions):
            call = self._call(prediction, number % 2)
            device.upload(call["ids"], np.array(prediction.ids))
            device.upload(call["place"], np.array([number == 0, len(predictions) == 1]))
            call.run()
            if prediction.confidence is None:
                prediction.confidence = device.download(call["confidence"])
