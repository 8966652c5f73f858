"""Reads exported videos back."""

import av
import numpy as np

from trt_vos.runtime.media.planes import planes_of


def pictures_in(path):
    with av.open(str(path)) as container:
        stream = container.streams.video[0]
        # FFmpeg's own VP9 decoder drops alpha.
        is_vp9 = stream.codec_context.name == "vp9"
        decoder = av.CodecContext.create("libvpx-vp9", "r") if is_vp9 else stream.codec_context
        pictures = [x for packet in container.demux(stream) for x in decoder.decode(packet)]
        for picture in pictures:
            picture.time_base = stream.time_base
        return pictures


def times_in(path):
    return [x.pts * x.time_base for x in pictures_in(path)]


def alpha_in(path):
    def alpha(picture):
        if len(picture.planes) < 4:
            return picture.to_ndarray(format="rgb24")[..., 0]
        plane = planes_of(picture)[3]
        return plane >> (picture.format.components[3].bits - 8)

    return np.array([alpha(x) for x in pictures_in(path)])


def sound_in(path):
    """When its tone starts, and when it ends."""
    with av.open(str(path)) as container:
        resampler = av.AudioResampler("flt", "mono")
        parts = [y for x in container.decode(audio=0) for y in resampler.resample(x)]
    samples, rate = np.hstack([x.to_ndarray()[0] for x in parts]), parts[0].sample_rate
    loud = np.flatnonzero(np.abs(samples) > 0.2)
    return parts[0].time + loud[[0, -1]] / rate
