"""Listens on a port, and runs an application there behind the guard."""

import ipaddress
import os
import re
import secrets
import socket
from collections.abc import Sequence

import uvicorn
from starlette.types import ASGIApp

from trt_vos.errors import InputError
from trt_vos.server.guard import Access, Guard

MAX_MESSAGE_BYTES = 32 << 20  # a raw frame of 4096x2160 fits
_TOKEN_VARIABLE = "TRT_VOS_TOKEN"
_SHUTDOWN_SECONDS = 3


def _token() -> str:
    token = os.environ.get(_TOKEN_VARIABLE) or secrets.token_urlsafe(24)
    if not re.fullmatch(r"[\w.~-]{16,}", token, re.ASCII):
        raise InputError(f"{_TOKEN_VARIABLE} must be 16 or more letters, digits or any of -._~")
    return token


class Host:
    """Connections wait from the moment that it is made, and are answered during `run`."""

    def __init__(self, host: str, port: int, other_names: Sequence[str]) -> None:
        token, family = _token(), socket.AF_INET6 if ":" in host else socket.AF_INET
        try:
            self._socket = socket.create_server((host, port), family=family)
        except OSError as error:
            cause = str(error.strerror).partition(" (")[0]
            raise InputError(
                f"cannot listen on {host}, port {port}: {cause}; choose another --host or --port"
            ) from error
        # Without it, a response that is sent in two parts waits 40 ms for an acknowledgement.
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        bound, port = self._socket.getsockname()[:2]
        address = ipaddress.ip_address(bound)
        self.access = Access(token, [host, *other_names], address.is_loopback)
        name = "localhost" if address.is_unspecified else f"[{host}]" if ":" in host else host
        self.address = f"{name}:{port}"

    def url(self, scheme: str, path: str) -> str:
        return f"{scheme}://{self.address}{path}?token={self.access.token}"

    def close(self) -> None:
        self._socket.close()

    def run(self, app: ASGIApp) -> None:
        """Serve until Ctrl-C or SIGTERM, which is raised again once the connections are closed."""
        config = uvicorn.Config(
            Guard(app, self.access),
            log_level="warning",
            access_log=False,  # addresses hold the token
            proxy_headers=False,
            ws_max_size=MAX_MESSAGE_BYTES,
            ws_per_message_deflate=False,
            timeout_graceful_shutdown=_SHUTDOWN_SECONDS,
        )
        uvicorn.Server(config).run([self._socket])
