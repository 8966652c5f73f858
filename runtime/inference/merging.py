"""Merges the predictions of a frame's objects or groups into one label map on the device."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np

from trt_vos.engines.manifest import Network
from trt_vos.runtime.backends.contract import Device
from trt_vos.runtime.families.contract import Prediction
from trt_vos.runtime.inference.current_frame import Shared
from trt_vos.runtime.inference.label_remap import LabelRemap
from trt_vos.runtime.inference.workspace import Workspace


class Merger(Protocol):
    """Makes label maps from predictions, for one size of frame. Trackers share it."""

    labels: Shared  # at the frame's size, in `LabelRemap`

    def merge(self, predictions: Sequence[Prediction], codes: LabelRemap, own: Device) -> None:
        """Queue the merge. Any confidence is downloaded by the tracker's `own` device."""

    def warm_up(self) -> None: ...


class GroupMerger:
    """Merges AOT's groups of objects."""

    def __init__(self, sized: Workspace, network: Network, size: tuple[int, int]) -> None:
        self._device = sized.device
        self._call = sized.bind(network.stages["merge"], {}, height=size[0], width=size[1])
        self.labels = Shared(self._call["labels"])

    def merge(self, predictions: Sequence[Prediction], codes: LabelRemap, own: Device) -> None:
        call = self._call
        for number, prediction in enumerate(predictions):
            for name in ("best", "owner", "background") if number else ():
                self._device.copy(call[f"{name}_before"], call[name])
            self._device.copy(call["logits"], prediction.logits)
            ids = np.array([codes.of(x) for x in prediction.ids])
            call.upload(ids=ids, place=np.array([number == 0, len(predictions) == 1]))
            call.run()
            prediction.confidence = own.download(call["confidence"])

    def warm_up(self) -> None:
        self._call.run()


class CropMerger:
    """Pastes SAM 2's crops into the frame."""

    def __init__(self, sized: Workspace, network: Network, size: tuple[int, int]) -> None:
        self._device, sizes = sized.device, {"height": size[0], "width": size[1]}
        self._paste = sized.bind(network.stages["paste"], {}, **sizes)
        self._label = sized.bind(network.stages["label"], self._paste.outputs, **sizes)
        self.labels = Shared(self._label["labels"])

    def merge(self, predictions: Sequence[Prediction], codes: LabelRemap, own: Device) -> None:
        device, paste = self._device, self._paste
        device.clear(paste["best_before"])
        for number, prediction in enumerate(predictions):
            if number:
                device.copy(paste["best_before"], paste["best"])
            logits, code = prediction.logits, codes.of(prediction.ids[0])
            device.copy(paste["logits"].viewed(logits.shape), logits)
            paste.upload(placement=np.array([*prediction.rect, *logits.shape[2:], code]))
            paste.run()
        self._label.run()

    def warm_up(self) -> None:
        self._paste.upload(placement=np.array([0, 0, 1, 1, 1, 1, 0]))
        self._paste.run()
        self._label.run()
