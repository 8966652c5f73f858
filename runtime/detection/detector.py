"""Finds the boxes of objects on a frame, each with its class."""

import math
from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from trt_vos.engines.manifest import Network
from trt_vos.runtime.inference.workspace import Workspace
from trt_vos.runtime.masks.packed import Box
from trt_vos.runtime.prompts.prompt import Corners

MIN_SCORE = 0.9
_PADDING = (124, 116, 104)  # ImageNet's mean colour


@dataclass(frozen=True)
class Detection:
    class_name: str
    score: float
    box: Corners

    @property
    def pixels(self) -> Box:
        """The whole pixels that the box touches."""
        left, top, right, bottom = self.box
        return int(left), int(top), math.ceil(right), math.ceil(bottom)


class Detector:
    def __init__(self, workspace: Workspace, network: Network) -> None:
        self._workspace, self._network = workspace, network
        self._call = workspace.call(network.stages["detect"], {})

    def _run(self, picture: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        call, device = self._call, self._workspace.device
        device.upload(call["image"], picture.transpose(2, 0, 1) / np.float32(255))
        call.run()
        probabilities, boxes = (
            device.download(call["probabilities"]),
            device.download(call["boxes"]),
        )
        self._workspace.finish()
        return probabilities.astype(float), boxes.astype(float)

    def detect(
        self, rgb: np.ndarray, classes: Collection[str] = (), min_score: float = MIN_SCORE
    ) -> list[Detection]:
        """Objects of these classes, or of any, with the surest first."""
        from PIL import Image  # `make gpu-check` imports this module, and has no Pillow

        height, width = rgb.shape[:2]
        tall, wide = self._network.height, self._network.width
        # Padding above and below a picture spoils DETR's boxes, so a very wide one is squeezed.
        filled = min(wide, math.ceil(width * tall / height))
        margin = (wide - filled) // 2
        picture = Image.new("RGB", (wide, tall), _PADDING)
        resized = Image.fromarray(rgb).resize((filled, tall), Image.Resampling.BILINEAR)
        picture.paste(resized, (margin, 0))
        probabilities, boxes = self._run(np.asarray(picture))
        centres, sizes = boxes[:, :2], boxes[:, 2:]
        corners = np.stack([centres - sizes / 2, centres + sizes / 2], 1) * (wide, 1) - (margin, 0)
        corners = (corners / (filled, 1)).clip(0, 1) * (width, height)
        found = [
            Detection(self._network.classes[row.argmax()], row.max(), tuple(box.ravel().tolist()))
            for row, box in zip(probabilities, corners, strict=True)
            if row.max() >= min_score and (box[1] - box[0]).min() >= 1
        ]
        wanted = (x for x in found if not classes or x.class_name in classes)
        return sorted(wanted, key=lambda x: -x.score)
