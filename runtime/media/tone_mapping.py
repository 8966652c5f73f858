"""HDR pictures as the ordinary ones that models are trained on, and that most screens show."""

import functools
import threading

import av
import numpy as np

# For PQ and HLG, by FFmpeg's numbers: the 10-bit luma of 130 nits, from which highlights are
# compressed, and of the 203 nits that become white.
_HDR_CURVES = {16: (533, 573), 18: (655, 721)}
_UNTAGGED, _BT2020 = 2, 9
_lock = threading.Lock()


def is_hdr(picture: av.VideoFrame) -> bool:
    return picture.color_trc in _HDR_CURVES


@functools.lru_cache(8)
def _graph(picture_form: str, curve: int, primaries: int) -> av.filter.Graph:
    """FFmpeg takes seconds to make the tables for a curve and primaries, so the graph is kept.

    Its colorimetric intent is exact up to white and clips there, so the highlights are rolled off
    first. Its perceptual intent would leave the whole picture dim.
    """
    knee, white = _HDR_CURVES[curve]
    rolled_off = f"{knee}+{white - knee}*(val-{knee})/(val-{knee}+{white - knee})"
    graph = av.filter.Graph()
    graph.link_nodes(
        graph.add("buffer", f"{picture_form}:time_base=1/25"),
        graph.add("lutyuv", f"y=if(lt(val,{knee}),val,{rolled_off})"),
        graph.add("scale", "out_primaries=bt709:out_transfer=bt709:intent=relative_colorimetric"),
        graph.add("format", "rgb24"),
        graph.add("buffersink"),
    ).configure()
    return graph


def tone_mapped(picture: av.VideoFrame) -> np.ndarray:
    """uint8 [H, W, 3] in BT.709, from a picture in 10-bit YUV of limited range."""
    if picture.color_primaries == _UNTAGGED:
        picture.color_primaries = _BT2020
    form = f"video_size={picture.width}x{picture.height}:pix_fmt={picture.format.name}"
    form += f":colorspace={picture.colorspace}:range={picture.color_range}"
    with _lock:
        graph = _graph(form, picture.color_trc, picture.color_primaries)
        graph.vpush(picture)
        return np.ascontiguousarray(graph.vpull().to_ndarray())
