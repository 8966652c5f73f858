"""What a mask file cannot hold: each object's score, its hidden parts and the detector's boxes.

The file has a line of JSON for each frame that was written. A frame's last line counts.
"""

import json
import math
import re
import threading
from array import array
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from trt_vos.errors import InputError
from trt_vos.ownership import PRIVATE
from trt_vos.runtime.masks import rle
from trt_vos.runtime.masks.frame_masks import Boxes, Masks

FORMAT = 1
METADATA = f"{PRIVATE}/frames.jsonl"
_START = re.compile(rb'\{"format": (\d+), "frame": (\d{1,9}),')


@dataclass(frozen=True)
class FrameMetadata:
    scores: dict[int, float] = field(default_factory=dict)
    covered: dict[int, rle.Rle] = field(default_factory=dict)
    boxes: Boxes = field(default_factory=dict)

    @classmethod
    def of(cls, masks: Masks) -> "FrameMetadata":
        objects = masks.objects
        behind = (x for x, own in objects.items() if masks.visible_area(x) < own.packed.area)
        scores = {x: round(own.confidence, 3) for x, own in objects.items()}
        covered = {x: rle.encode(masks.mask(x) & (masks.labels != x)) for x in behind}
        known = {x: score for x, score in scores.items() if not math.isnan(score)}
        return cls(known, covered, masks.boxes)

    def whole_mask(self, labels: np.ndarray, object_id: int) -> np.ndarray:
        mask = labels == object_id
        if object_id in self.covered:  # the mask file may have been painted over since
            mask |= rle.decode(self.covered[object_id]) & (labels > 0)
        return mask


class MetadataFile:
    def __init__(self, folder: Path) -> None:
        self.path = folder / METADATA
        self._offsets = array("q")  # of each frame's line, or -1
        self._indexed = 0  # bytes
        self._indexing = threading.Lock()

    def append(self, index: int, details: FrameMetadata) -> None:
        line = json.dumps({"format": FORMAT, "frame": index, **vars(details)})
        self.path.parent.mkdir(exist_ok=True)
        with self.path.open("a", encoding="ascii") as file:
            file.write("\n" + line)  # so that a line cut short spoils no other

    def _index_new_lines(self) -> None:
        with self._indexing, self.path.open("rb") as file:
            file.seek(self._indexed)
            for line in file:
                if start := _START.match(line):
                    version, index = map(int, start.groups())
                    if version > FORMAT:
                        raise InputError(f"{self.path} is from a newer trt-vos; upgrade trt-vos")
                    self._offsets.extend([-1] * (index + 1 - len(self._offsets)))
                    self._offsets[index] = self._indexed
                self._indexed += len(line) * line.endswith(b"\n")

    def read(self, index: int) -> FrameMetadata | None:
        """A frame's metadata. A copy of a result without its hidden folder has none."""
        if not self.path.exists():
            return None
        self._index_new_lines()
        if index >= len(self._offsets) or self._offsets[index] < 0:
            return None
        with self.path.open("rb") as file:
            file.seek(self._offsets[index])
            try:
                line = json.loads(file.readline())
            except ValueError:
                return None
        scores, covered, boxes = (
            {int(x): y for x, y in line.get(key, {}).items()}
            for key in ("scores", "covered", "boxes")
        )
        return FrameMetadata(scores, covered, boxes)
