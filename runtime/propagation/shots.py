"""Finds the cuts between a clip's shots."""

from fractions import Fraction

import av
import numpy as np

_CUT_SCORE = 8.0  # FFmpeg's default of 10 misses cuts between shots that move
_CUT_SIDE = 128  # pictures are thinned out to about this size


class CutFinder:
    """Scores frames with FFmpeg's `scdet` filter. They must come in order."""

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
