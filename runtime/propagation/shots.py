"""Signs of a wrong mask that the model's own confidence misses: cuts, and jumps in area."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection
from fractions import Fraction

import av
import numpy as np

from trt_vos.runtime.masks.labels import areas
from trt_vos.runtime.media.sources.contract import Frame
from trt_vos.runtime.propagation.ranges import Ranges, include

UNCERTAIN_BELOW = 0.7
_JUMP = 1.3  # the ratio of an area to that on the frame before, or its inverse
_CUT_SCORE = 8.0  # FFmpeg's default of 10 misses cuts between shots that move
_CUT_SIDE = 128  # pictures are thinned out to about this size


class CutFinder:
    """FFmpeg's `scdet` filter. Frames must come in order."""

    def __init__(self) -> None:
        self._graph: av.filter.Graph | None = None
        self._seen = 0

    def starts_shot(self, rgb: np.ndarray) -> bool:
        step = max(1, max(rgb.shape) // _CUT_SIDE)
        small = av.VideoFrame.from_ndarray(np.ascontiguousarray(rgb[::step, ::step]), "rgb24")
        if self._graph is None:
            self._graph = graph = av.filter.Graph()
            source = graph.add_buffer(
                None, small.width, small.height, small.format, time_base=Fraction(1)
            )
            graph.link_nodes(source, graph.add("scdet"), graph.add("buffersink")).configure()
        self._graph.vpush(small)
        score = float(self._graph.vpull().metadata["lavfi.scd.score"])
        self._seen += 1
        # It scores a change against the one before, so on the second frame fast motion is a cut.
        return self._seen > 2 and score >= _CUT_SCORE


class Doubts:
    """Watches a result's frames, forward or backward. `marked_on` gives the ids marked on one."""

    def __init__(self, marked_on: Callable[[int], Collection[int]]) -> None:
        self.cuts: list[int] = []  # the first frame of each new shot
        self.jumps: dict[int, Ranges] = defaultdict(list)
        self._marked_on = marked_on
        self.start_afresh()

    def start_afresh(self) -> None:
        """The next frame is not compared with the last one."""
        self._finder, self._last_index = CutFinder(), -1
        self._last_areas: Counter[int] | None = None

    def see(self, frame: Frame, labels: np.ndarray) -> None:
        later, self._last_index = max(frame.index, self._last_index), frame.index
        if self._finder.starts_shot(frame.rgb):
            self.cuts.append(later)
        pixels, marked = areas(labels), self._marked_on(later)
        if self._last_areas is not None:
            for object_id in {*pixels, *self._last_areas}:
                smaller, larger = sorted((pixels[object_id], self._last_areas[object_id]))
                if larger > _JUMP * smaller and object_id not in marked:
                    include(self.jumps[object_id], later)
        self._last_areas = pixels
