"""Merges the predictions of a frame's objects or groups into one label map on the device."""

from collections.abc import Sequence

import numpy as np

from trt_vos.engines.manifest import OBJECTS, Stage
from trt_vos.runtime.backends.contract import Buffer
from trt_vos.runtime.codes import Codes
from trt_vos.runtime.families.contract import Prediction
from trt_vos.runtime.workspace import Call, Workspace

_BATCH_PIXELS = 1 << 22  # a call upsamples all of its objects at once, at 4 bytes a pixel


class Merger:
    def __init__(
        self, workspace: Workspace, stage: Stage, size: tuple[int, int], batch: int
    ) -> None:
        self._workspace, self._stage = workspace, stage
        sizes = {"height": size[0], "width": size[1]}
        fitting = max(1, _BATCH_PIXELS // (size[0] * size[1]))
        self._batch = 1
        self._gathered: Buffer | None = None
        if OBJECTS in stage.ranges:
            self._batch = min(batch, fitting)
            logits = stage.inputs["logits"]
            self._gathered = workspace.allocate(stage, logits, {OBJECTS: self._batch})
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
        self._calls: dict[tuple[int, ...], Call] = {}

    def _logits(self, predictions: Sequence[Prediction]) -> Buffer:
        if self._gathered is None:
            return predictions[0].logits
        for number, prediction in enumerate(predictions):
            self._workspace.device.copy(self._gathered.rows(number), prediction.logits)
        return self._gathered.rows(0, len(predictions))

    def _call(self, logits: Buffer, turn: int) -> Call:
        key = logits.address, logits.shape[0], turn
        if key not in self._calls:
            given = {f"{name}_before": x for name, x in self._carried[turn].items()}
            given |= self._carried[1 - turn] | {"logits": logits, "labels": self.labels}
            self._calls[key] = self._workspace.bind(self._stage, given, objects=logits.shape[0])
        return self._calls[key]

    def merge(self, predictions: Sequence[Prediction], codes: Codes) -> None:
        """Queue the merge. Where the stage gives a confidence, its prediction gets it."""
        device, starts = self._workspace.device, range(0, len(predictions), self._batch)
        for number, start in enumerate(starts):
            members = predictions[start : start + self._batch]
            call = self._call(self._logits(members), number % 2)
            device.upload(
                call["ids"], np.array([codes.of(x) for each in members for x in each.ids])
            )
            device.upload(call["place"], np.array([number == 0, len(starts) == 1]))
            call.run()
            if "confidence" in call.buffers:
                members[0].confidence = device.download(call["confidence"])
