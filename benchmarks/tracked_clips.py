"""The clips of DAVIS folders, tracked by `sam2.1-tiny` from their first masks, beside their truth.

The results are kept in build/bench/tracked, so that only the first benchmark waits for them.
"""

from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from models import command
from PIL import Image

from trt_vos.jobs.batch import clips
from trt_vos.jobs.request import Request
from trt_vos.runtime.media.sources.contract import Frame
from trt_vos.runtime.media.sources.opening import open_source


@dataclass(frozen=True)
class TrackedClip:
    name: str
    request: Request
    truth: list[np.ndarray]
    found: list[np.ndarray]

    def frames(self) -> Iterator[Frame]:
        with closing(open_source(self.request.video)) as source:
            yield from source.frames()


def _label_maps(folder: Path) -> list[np.ndarray]:
    return [np.asarray(Image.open(path)) for path in sorted(folder.glob("*.png"))]


def tracked_clips(engine: str, roots: Iterable[str]) -> Iterator[TrackedClip]:
    for root in map(Path, roots):
        out = Path("build/bench/tracked", root.name)
        command("batch", root, "--engine", engine, "--split", "val", "--out", out)
        for request in clips.find(root, Request("", out), "val"):
            truth, found = _label_maps(request.mask), _label_maps(request.out / "masks")
            yield TrackedClip(request.out.name, request, truth, found)


def iou(first: np.ndarray, second: np.ndarray) -> float:
    either = np.count_nonzero(first | second)
    return np.count_nonzero(first & second) / either if either else 1.0
