"""Lets in only the server's owner, and no page of another site."""

import ipaddress
import secrets
from collections.abc import Collection
from dataclasses import dataclass
from urllib.parse import urlsplit

from starlette.datastructures import MutableHeaders
from starlette.requests import HTTPConnection
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

PUBLIC = "/page"  # the studio's scripts and styles, which are the same for everyone
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; base-uri 'none'; frame-ancestors 'none'",
    "Referrer-Policy": "no-referrer",  # the page's address holds the token
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


@dataclass(frozen=True)
class Access:
    token: str
    host_names: Collection[str] = ()  # besides localhost
    is_local: bool = True  # it listens on this machine alone

    def knows_host(self, header: str) -> bool:
        """Another site can point a name of its own at this machine, but never an address."""
        try:
            name = urlsplit(f"//{header}").hostname or ""
            if name in ("localhost", *(x.lower() for x in self.host_names)):
                return True
            return ipaddress.ip_address(name).is_loopback or not self.is_local
        except ValueError:
            return False

    def refusal(self, request: HTTPConnection) -> tuple[int, str] | None:
        host, origin = request.headers.get("host", ""), request.headers.get("origin")
        if not self.knows_host(host):
            return 403, "this server does not go by that name; start it with --allow-host"
        if origin not in (None, f"http://{host}", f"https://{host}"):
            return 403, "pages of other sites may not use this server"
        if request.scope["path"].startswith(f"{PUBLIC}/"):
            return None
        scheme, _, bearer = request.headers.get("authorization", "").partition(" ")
        token = bearer if scheme.lower() == "bearer" else request.query_params.get("token", "")
        if not secrets.compare_digest(token.encode(), self.token.encode()):
            return 401, "the token is missing or wrong; use the address that trt-vos printed"
        return None


class Guard:
    def __init__(self, app: ASGIApp, access: Access) -> None:
        self._app, self._access = app, access

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        app = self._app
        if scope["type"] != "lifespan" and (found := self._access.refusal(HTTPConnection(scope))):
            app = JSONResponse({"detail": found[1]}, found[0])
        await app(scope, receive, send_with_headers)
