"""What `studio` and `serve` share: where they listen, and how they say so and stop."""

import argparse
import json
import logging
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress

from trt_vos.commands import options as shared
from trt_vos.commands.signals import interrupting_on_sigterm
from trt_vos.runtime.engine import Engine
from trt_vos.server.hosting import Host

_log = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser, port: int) -> None:
    shared.add_engine(parser)
    add = parser.add_argument_group("network").add_argument
    add(
        "--host",
        default="127.0.0.1",
        help="the address to listen on (default: %(default)s, which only this machine can reach)",
    )
    add(
        "--port",
        type=shared.count(0, 65535),
        default=port,
        metavar="N",
        help="the port to listen on; 0 picks a free one (default: %(default)s)",
    )
    add(
        "--allow-host",
        action="append",
        default=[],
        metavar="NAME",
        help="also accept requests addressed to this host name, such as a proxy's; repeat the "
        "flag for more names",
    )
    shared.add_backend(parser)


@contextmanager
def hosting(options: argparse.Namespace) -> Iterator[tuple[Host, Engine]]:
    """Ctrl-C or SIGTERM is the normal end of the block."""
    host = Host(options.host, options.port, options.allow_host)
    with suppress(KeyboardInterrupt), closing(host), interrupting_on_sigterm():
        if not host.access.is_local:
            _log.warning("other machines can connect, and nothing is encrypted; prefer a tunnel")
        engine = shared.loaded_engine(options)
        _log.info("%s", engine.description)
        yield host, engine


def announce(options: argparse.Namespace, host: Host, sentence: str, **facts: str) -> None:
    """Begin to listen, and say where."""
    host.listen()
    print(json.dumps(facts) if options.json else sentence, flush=True)
