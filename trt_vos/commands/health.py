"""`trt-vos health`. A probe runs it every few seconds, so it imports little."""

import argparse
import json
import os
from contextlib import closing
from http.client import HTTPConnection, HTTPException

from trt_vos.errors import InputError, TrtVosError
from trt_vos.server import STREAM_PORT, TOKEN_VARIABLE

EXAMPLES = """\
trt-vos health              # exit with 0 if this machine's server can track
trt-vos health --port 9000  # ask the server on another port
"""
_SECONDS = 5


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = f"The server must run on this machine. Set {TOKEN_VARIABLE} to its token."
    parser.add_argument(
        "--port",
        type=int,
        default=STREAM_PORT,
        metavar="N",
        help="the port that the server listens on (default: %(default)s)",
    )


def run(options: argparse.Namespace) -> int:
    if not (token := os.environ.get(TOKEN_VARIABLE)):
        raise InputError(f"set {TOKEN_VARIABLE} to the server's token")
    try:
        with closing(HTTPConnection("127.0.0.1", options.port, _SECONDS)) as connection:
            connection.request("GET", "/api/health", headers={"Authorization": f"Bearer {token}"})
            response = connection.getresponse()
            health = json.load(response)
    except (OSError, HTTPException, ValueError, OverflowError) as error:
        cause = getattr(error, "strerror", None) or type(error).__name__
        raise TrtVosError(f"no trt-vos server answers on port {options.port}: {cause}") from error
    if response.status != 200:
        raise TrtVosError(health.get("detail") or f"the server answers {response.status}")
    print(json.dumps(health) if options.json else f"ok: {health['description']}")
    return 0
