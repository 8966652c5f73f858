"""`trt-vos serve`."""

import argparse
import re
from pathlib import Path

from trt_vos import cuda
from trt_vos.commands import listening
from trt_vos.commands import options as shared
from trt_vos.errors import InputError
from trt_vos.runtime.detection.detector import MIN_SCORE
from trt_vos.runtime.detection.search import EVERY, search_options
from trt_vos.runtime.engine import Engine
from trt_vos.runtime.masks.labels import check_size
from trt_vos.server import STREAM_PORT, TOKEN_VARIABLE
from trt_vos.server.pool import Pool, Settings
from trt_vos.server.streams import streams_app

EXAMPLES = """\
trt-vos serve --detect person --camera door=rtsp://192.0.2.7/main  # track a camera's people
trt-vos serve                                                      # track clients' streams
trt-vos serve --max-streams 16                                     # take 16 streams at once
"""


def _camera(text: str) -> tuple[str, str]:
    if not (match := re.fullmatch(r"([\w.-]{1,64})=((?:\w+://|camera:|/dev/video).+)", text, re.A)):
        raise argparse.ArgumentTypeError(
            "write it as NAME=URL, such as door=rtsp://192.0.2.7/main; "
            "a name has letters, digits and -._"
        )
    return match[1], match[2]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    sources = parser.add_argument_group("cameras and streams")
    add = sources.add_argument
    add(
        "--camera",
        type=_camera,
        action="append",
        default=[],
        metavar="NAME=URL",
        help="track this camera, and publish its results at /api/cameras/NAME. It needs --detect; "
        "repeat the flag for more cameras",
    )
    shared.add_detection(sources)
    add(
        "--max-streams",
        type=shared.count(1, 1000),
        default=Settings.max_streams,
        metavar="N",
        help="how many streams may be open at once, and how many subscribers each camera may have "
        "(default: %(default)s)",
    )
    add(
        "--max-frame",
        type=shared.size,
        default=Settings.max_frame,
        metavar="HxW",
        help="the largest frame that a client may send, in landscape or portrait (default: "
        "2160x4096)",
    )
    add(
        "--idle-seconds",
        type=shared.number(0.1, 86400),
        default=Settings.idle_seconds,
        metavar="S",
        help="close a stream that sends no frame for S seconds (default: %(default)s)",
    )
    listening.add_arguments(parser, port=STREAM_PORT)


def _check_uses_gpu(options: argparse.Namespace, engine: Engine) -> None:
    """Nobody reads a service's first line, and on the CPU it would drop nearly every frame."""
    is_as_asked = engine.gpu is not None or options.device == "cpu" or options.backend == "openvino"
    # A GPU whose driver does not load still has its device file.
    if not is_as_asked and (cuda.gpu_names() or any(Path("/dev").glob("nvidia[0-9]*"))):
        raise InputError(
            f"this machine has a GPU, but the server would run {engine.description}; "
            "mend that, or pass --device cpu"
        )


def run(options: argparse.Namespace) -> int:
    cameras = dict(options.camera)
    shared.check_detection(options)
    check_size(options.max_frame[0], options.max_frame[1], "--max-frame")
    if len(cameras) < len(options.camera):
        raise InputError("two cameras have the same name")
    if cameras and options.detect is None:
        raise InputError("nobody marks a camera's objects, so name them, as in --detect person")
    with listening.hosting(options) as (host, engine):
        _check_uses_gpu(options, engine)
        every, score = options.detect_every or EVERY, options.detect_score or MIN_SCORE
        search = search_options(engine.manifest, options.detect, every, score)
        settings = Settings(options.max_streams, options.idle_seconds, options.max_frame, search)
        app = streams_app(Pool(engine, settings), cameras)
        stream = host.url("ws", "/api/stream")
        # A service's output is a log, which must not hold a token that outlasts the process.
        shown = (
            stream.replace(host.access.token, f"${TOKEN_VARIABLE}")
            if host.has_given_token
            else stream
        )
        facts = {"url": host.url("http", "/"), "stream": stream, "token": host.access.token}
        listening.announce(
            options, host, f"Streams are taken at {shown}\nCtrl-C stops it.", **facts
        )
        host.run(app)
    return 0
