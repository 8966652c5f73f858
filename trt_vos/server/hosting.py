"""Listens on a port, and runs an application there behind the guard."""

import asyncio
import ipaddress
import os
import re
import secrets
import socket
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import uvicorn
from starlette.types import ASGIApp
from uvicorn.protocols.http.h11_impl import H11Protocol

from trt_vos.errors import InputError
from trt_vos.server import TOKEN_VARIABLE
from trt_vos.server.guard import Access, Guard

MAX_MESSAGE_BYTES = 32 << 20  # a raw frame of 4096x2160 fits
_SHUTDOWN_SECONDS, _REQUEST_SECONDS = 3, 10


def _token() -> str:
    token = os.environ.get(TOKEN_VARIABLE) or secrets.token_urlsafe(24)
    if not re.fullmatch(r"[\w.~-]{16,}", token, re.ASCII):
        raise InputError(f"{TOKEN_VARIABLE} must be 16 or more letters, digits or any of -._~")
    return token


class _Impatient(H11Protocol):
    """Closes a connection on which no whole request comes. Uvicorn would keep it for good."""

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._watch()

    def _watch(self) -> None:
        self.loop.call_later(_REQUEST_SECONDS, self._close_if_idle, self.cycle)

    def _close_if_idle(self, earlier: object) -> None:
        if self.transport.is_closing() or self.transport.get_protocol() is not self:  # a WebSocket
            return
        if self.cycle is earlier and (earlier is None or self.cycle.response_complete):
            self.transport.close()
        else:
            self._watch()


class Host:
    """It has its port from the start. Connections wait after `listen`, and `run` answers them."""

    def __init__(self, host: str, port: int, other_names: Sequence[str]) -> None:
        token, self._place = _token(), f"{host}, port {port}"
        self.has_given_token = bool(os.environ.get(TOKEN_VARIABLE))
        self._socket = socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET)
        self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, os.name == "posix")
        with self._explaining():
            self._socket.bind((host, port))
        # Without it, a response that is sent in two parts waits 40 ms for an acknowledgement.
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        bound, port = self._socket.getsockname()[:2]
        address = ipaddress.ip_address(bound)
        self.access = Access(token, [host, *other_names], address.is_loopback)
        name = "localhost" if address.is_unspecified else f"[{host}]" if ":" in host else host
        self.address = f"{name}:{port}"

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            self.close()
            raise InputError(
                f"cannot listen on {self._place}: {error.strerror}; choose another --host or --port"
            ) from error

    def listen(self) -> None:
        with self._explaining():
            self._socket.listen()

    def url(self, scheme: str, path: str) -> str:
        return f"{scheme}://{self.address}{path}?token={self.access.token}"

    def close(self) -> None:
        self._socket.close()

    def run(self, app: ASGIApp) -> None:
        """Serve until Ctrl-C or SIGTERM, which is raised again once the connections are closed."""
        config = uvicorn.Config(
            Guard(app, self.access),
            http=_Impatient,
            log_level="warning",
            access_log=False,  # addresses hold the token
            proxy_headers=False,
            ws_max_size=MAX_MESSAGE_BYTES,
            ws_per_message_deflate=False,
            timeout_graceful_shutdown=_SHUTDOWN_SECONDS,
        )
        uvicorn.Server(config).run([self._socket])
