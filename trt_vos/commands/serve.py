"""`trt-vos serve`."""

import argparse

from trt_vos.commands import listening
from trt_vos.commands import options as shared
from trt_vos.server.stream import Pool
from trt_vos.server.streams import streams_app


def add_arguments(parser: argparse.ArgumentParser) -> None:
    listening.add_arguments(parser, port=8000)
    parser.add_argument(
        "--max-streams",
        type=shared.count(1, 1000),
        default=8,
        metavar="N",
        help="a further one is refused (default 8)",
    )
    parser.add_argument(
        "--idle-seconds",
        type=shared.number(0.1, 86400),
        default=60,
        metavar="S",
        help="a stream that sends no frame for so long is closed (default 60)",
    )


def run(options: argparse.Namespace) -> int:
    with listening.hosting(options) as (host, engine):
        app = streams_app(Pool(engine, options.max_streams, options.idle_seconds))
        stream = host.url("ws", "/api/stream")
        sentence = f"Streams are taken at {stream}\nCtrl-C stops it."
        facts = {"url": host.url("http", "/"), "stream": stream, "token": host.access.token}
        listening.announce(options, sentence, **facts)
        host.run(app)
    return 0
