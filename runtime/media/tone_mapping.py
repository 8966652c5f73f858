"""HDR pictures as the ordinary ones that models are trained on, and that most screens show."""

import functools
import threading

import av
import numpy as np

_HDR_CURVES = (16, 18)  # FFmpeg's numbers for PQ and HLG
_UNTAGGED, _BT2020 = 2, 9
_lock = threading.Lock()


def is_hdr(picture: av.VideoFrame) -> bool:
    return picture.color_trc in _HDR_CURVES


@functools.lru_cache(8)
def _graph(picture_form: str, *tags: int) -> av.filter.Graph:
    """FFmpeg takes seconds to make the tables for each set of tags, so the graph is kept."""
    graph = av.filter.Graph()
    graph.link_nodes(
        graph.add("buffer", f"{picture_form}:time_base=1/25"),
        graph.add("scale", "out_primaries=bt709:out_transfer=bt709:intent=perceptual"),
        graph.add("format", "rgb24"),
        graph.add("buffersink"),
    ).configure()
    return graph


def tone_mapped(picture: av.VideoFrame) -> np.ndarray:
    """uint8 [H, W, 3] in BT.709."""
    if picture.color_primaries == _UNTAGGED:
        picture.color_primaries = _BT2020
    form = f"video_size={picture.width}x{picture.height}:pix_fmt={picture.format.name}"
    form += f":colorspace={picture.colorspace}:range={picture.color_range}"
    with _lock:
        graph = _graph(form, picture.color_trc, picture.color_primaries)
        graph.vpush(picture)
        return np.ascontiguousarray(graph.vpull().to_ndarray())
