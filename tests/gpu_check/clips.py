"""A whole clip in NV12 through the tracking loop, which begins each frame early on a GPU."""

import tempfile
import time
from contextlib import closing
from fractions import Fraction
from pathlib import Path

import numpy as np
import torch

from trt_vos.runtime.backends.planes import DevicePlane
from trt_vos.runtime.engine import Engine
from trt_vos.runtime.inference.core import Core
from trt_vos.runtime.inference.pixels import Yuv
from trt_vos.runtime.loop import Loop, Storage
from trt_vos.runtime.media.sources.contract import Frame, Source
from trt_vos.runtime.prompts.history import History
from trt_vos.runtime.prompts.prompt import annotations_of
from trt_vos.runtime.prompts.prompt_set import PromptSet
from trt_vos.runtime.propagation.mask_store import MaskStore


def as_nvdec_leaves_it(plane):
    """On the GPU, with a gap after each line."""
    lines = torch.from_numpy(np.pad(plane.reshape(len(plane), -1), [(0, 0), (0, 128)])).cuda()
    torch.cuda.synchronize()
    return DevicePlane(lines, 0, lines.data_ptr(), lines.shape[1], plane.shape)


class _Decoded(Source):
    """It plays the pictures there and back, so that nothing jumps."""

    def __init__(self, pictures, count):
        self._pictures = pictures + pictures[-2:0:-1]
        self.size, self.count = pictures[0].size, count

    def frames(self, first=0, last=None):
        for index in range(first, self.count):
            own = self._pictures[index % len(self._pictures)]
            yield Frame(index, str(index), Yuv(*own.planes, own.encoding), Fraction(index, 30))

    def backward(self, first, last):
        raise AssertionError("the objects are marked on the first frame")


def _pipelined(engine, source, marks):
    masks, times = [], []
    with tempfile.TemporaryDirectory() as work:
        store = MaskStore(Path(work, "masks.sqlite"), is_temporary=True)
        storage = Storage(History(PromptSet(annotations={0: marks})), store)
        with closing(store), Loop(engine, source, storage) as loop:
            for plan, frame in loop.walk(range(source.count)):
                masks.append([x.packed for x in loop.masks(plan, frame.index).objects.values()])
                times.append(time.perf_counter())
    return masks, np.diff(times)


def _frame_by_frame(engine, source, marks):
    with closing(Core(engine, source.size)) as core:
        steps = (core.step(x.pixels, () if x.index else marks) for x in source.frames())
        return [[own.packed for own in x.objects.values()] for x in steps]


def pipelined_clip(case, backend, frames, mask, count, on_gpu=True):
    """Its masks must be those of a run that does one frame at a time."""
    pictures, marks = list(map(Yuv.of, frames)), annotations_of(mask.shape, mask, ())
    places = {"the host": pictures}
    if on_gpu:
        places["the GPU"] = [Yuv(*map(as_nvdec_leaves_it, x.planes), x.encoding) for x in pictures]
    with closing(Engine(backend.manifest, backend)) as engine:
        expected = _frame_by_frame(engine, _Decoded(pictures, count), marks)
        for place, own in places.items():
            found, seconds = _pipelined(engine, _Decoded(own, count), marks)
            yield {
                "case": f"{case}, {count} frames from {place}",
                "passed": found == expected and any(x.area for x in found[-1]),
                "fps": round(len(seconds) / float(seconds.sum()), 1),
                "frame_ms": round(1e3 * float(np.median(seconds)), 2),
            }
