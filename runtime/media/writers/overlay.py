"""The overlay video: H.264 in 4:2:0, which browsers play, with the source's timing."""

import logging
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
from av.container import OutputContainer

from trt_vos.runtime.media.sources.contract import Frame, Source
from trt_vos.runtime.media.writers.painting import ClassOf, Painter

_log = logging.getLogger(__name__)
_TICK = Fraction(1, 120000)  # exact for 24, 25, 30, 50 and 60, and for their 1000/1001 forms
X264_OPTIONS = {"preset": "ultrafast", "crf": "23"}
_BT709 = _LIMITED_RANGE = 1


def _configure(encoder: av.VideoCodecContext, source: Source) -> None:
    encoder.height, encoder.width = (side + side % 2 for side in source.size)
    encoder.pix_fmt, encoder.time_base, encoder.framerate = "nv12", _TICK, source.rate
    encoder.sample_aspect_ratio, encoder.thread_type = source.pixel_aspect, "AUTO"
    encoder.colorspace = encoder.color_primaries = encoder.color_trc = _BT709
    encoder.color_range = _LIMITED_RANGE


def _opened(
    path: Path, source: Source, codec: str, options: dict[str, str]
) -> tuple[OutputContainer, av.VideoStream]:
    with ExitStack() as opened:
        container = opened.enter_context(
            av.open(f"file:{path}", "w", "mp4", options={"movflags": "+faststart"})
        )
        stream = container.add_stream(codec, source.rate, options)
        assert isinstance(stream, av.VideoStream)
        _configure(stream.codec_context, source)
        stream.time_base = _TICK
        container.start_encoding()
        opened.pop_all()
    return container, stream


def _encoder(path: Path, source: Source, gpu: int | None) -> tuple[OutputContainer, av.VideoStream]:
    """The file, with NVENC if that opens, or else with x264."""
    if gpu is not None:
        options = {"gpu": str(gpu), "preset": "p1", "rc": "constqp", "qp": "23", "bf": "0"}
        try:
            with_nvenc = _opened(path, source, "h264_nvenc", options)
        except (av.FFmpegError, ValueError) as error:
            message = "encoding the overlay on the CPU (NVENC, which needs driver 570, fails: %s)"
            _log.info(message, error)
        else:
            _log.info("encoding the overlay with NVENC")
            return with_nvenc
    return _opened(path, source, "libx264", X264_OPTIONS)


@contextmanager
def overlay_writer(
    path: Path, source: Source, gpu: int | None = None, class_of: ClassOf = lambda _: None
) -> Iterator[Callable[[Frame, np.ndarray], None]]:
    painter = Painter(class_of)
    origin: Fraction | None = None
    pts = -1
    container, stream = _encoder(path, source, gpu)
    with container:

        def encode(picture: av.VideoFrame | None) -> None:
            for packet in stream.encode(picture):
                packet.duration = round(1 / source.rate / _TICK)  # only the last frame's counts
                container.mux(packet)

        def write(frame: Frame, labels: np.ndarray) -> None:
            nonlocal origin, pts
            origin = frame.time if origin is None else origin
            pts = max(pts + 1, round((frame.time - origin) / _TICK))
            picture = painter.paint(frame.pixels, labels, frame.name)
            picture.pts, picture.time_base = pts, _TICK
            encode(picture)

        yield write
        encode(None)
