"""The overlay video: H.264 in 4:2:0, which browsers play, with the source's timing."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from fractions import Fraction
from pathlib import Path

import av
import numpy as np

from trt_vos.runtime.media.sources.contract import Frame, Source
from trt_vos.runtime.media.writers.painting import ClassOf, Painter

_log = logging.getLogger(__name__)
_TICK = Fraction(1, 120000)  # exact for 24, 25, 30, 50 and 60, and for their 1000/1001 forms
_BT709 = _LIMITED_RANGE = 1


def _encoder(height: int, width: int, gpu: int | None) -> tuple[str, dict[str, str]]:
    """The name and the options of NVENC if it opens, or else of x264."""
    if gpu is not None:
        options = {"gpu": str(gpu), "preset": "p1", "rc": "constqp", "qp": "23", "bf": "0"}
        try:
            trial = av.VideoCodecContext.create("h264_nvenc", "w")
            trial.height, trial.width, trial.pix_fmt = height, width, "yuv420p"
            trial.time_base, trial.options = _TICK, dict(options)
            trial.open()
        except (av.FFmpegError, ValueError) as error:
            _log.info("encoding the overlay on the CPU (NVENC does not open: %s)", error)
        else:
            _log.info("encoding the overlay with NVENC")
            return "h264_nvenc", options
    return "libx264", {"preset": "ultrafast", "crf": "23"}


@contextmanager
def overlay_writer(
    path: Path, source: Source, gpu: int | None = None, class_of: ClassOf = lambda _: None
) -> Iterator[Callable[[Frame, np.ndarray], None]]:
    painter = Painter(class_of)
    origin: Fraction | None = None
    pts = -1
    height, width = (side + side % 2 for side in source.size)
    codec, options = _encoder(height, width, gpu)
    with av.open(f"file:{path}", "w", "mp4", options={"movflags": "+faststart"}) as container:
        stream = container.add_stream(codec, source.rate, options)
        assert isinstance(stream, av.VideoStream)
        stream.height, stream.width, stream.pix_fmt = height, width, "yuv420p"
        encoder = stream.codec_context
        encoder.time_base = stream.time_base = _TICK
        encoder.sample_aspect_ratio = source.pixel_aspect
        encoder.colorspace = encoder.color_primaries = encoder.color_trc = _BT709
        encoder.color_range = _LIMITED_RANGE

        def encode(picture: av.VideoFrame | None) -> None:
            for packet in stream.encode(picture):
                packet.duration = round(1 / source.rate / _TICK)  # only the last frame's counts
                container.mux(packet)

        def write(frame: Frame, labels: np.ndarray) -> None:
            nonlocal origin, pts
            origin = frame.time if origin is None else origin
            pts = max(pts + 1, round((frame.time - origin) / _TICK))
            picture = painter.paint(frame.rgb, labels, frame.name)
            picture.pts, picture.time_base = pts, _TICK
            encode(picture)

        yield write
        encode(None)
        container.start_encoding()  # makes the file even if it has no frame
