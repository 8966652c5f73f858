"""The routes of `trt-vos serve`."""

from contextlib import suppress

from fastapi import FastAPI, Response, WebSocket, WebSocketDisconnect
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from trt_vos.server.base import new_app
from trt_vos.server.stream import Pool, Stream

PROTOCOL = 1
_TRY_LATER = 1013  # a code of closing


def streams_app(pool: Pool) -> FastAPI:
    app, metrics = new_app("trt-vos serve", pool.engine), pool.metrics
    metrics.streams.set_function(lambda: pool.open_streams)

    @app.get("/")
    async def routes() -> dict[str, str]:
        """Where to find the rest. `stream` is a WebSocket, which OpenAPI cannot describe."""
        named = {x: f"/api/{x}" for x in ("stream", "health", "metrics")}
        return named | {"openapi": "/api/openapi.json"}

    @app.get("/api/metrics", response_class=PlainTextResponse)
    async def prometheus() -> Response:
        """Streams, frames, their latency and the process's memory, in Prometheus's text format."""
        return Response(generate_latest(metrics.registry), media_type=CONTENT_TYPE_LATEST)

    @app.websocket("/api/stream")
    async def stream(socket: WebSocket) -> None:
        await socket.accept()
        own, ending = Stream(socket, pool), "closed"
        if pool.open_streams >= pool.max_streams:
            metrics.endings.labels("refused").inc()
            full = (
                f"the server has its {pool.max_streams} streams; try later, or raise --max-streams"
            )
            await own.close(_TRY_LATER, full)
            return
        pool.open_streams += 1
        try:
            with suppress(WebSocketDisconnect):
                about = {"protocol": PROTOCOL, "model": pool.engine.model}
                await socket.send_json({"type": "ready", **about})
                ending = await own.run()
        finally:
            pool.open_streams -= 1
            metrics.endings.labels(ending).inc()

    return app
