"""The routes of `trt-vos serve`."""

import asyncio
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress

from fastapi import FastAPI, Response, WebSocket, WebSocketDisconnect
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from trt_vos.server import protocol
from trt_vos.server.base import new_app
from trt_vos.server.cameras import Camera, CameraStatus
from trt_vos.server.connection import Connection
from trt_vos.server.pool import Pool
from trt_vos.server.stream import Stream


def streams_app(pool: Pool, camera_urls: Mapping[str, str] | None = None) -> FastAPI:
    cameras = {name: Camera(name, url, pool) for name, url in (camera_urls or {}).items()}
    settings, metrics = pool.settings, pool.metrics
    ready = {"type": "ready", "protocol": protocol.PROTOCOL, "model": pool.engine.model}

    @asynccontextmanager
    async def running(_: FastAPI) -> AsyncIterator[None]:
        pool.health.start()
        tasks = [asyncio.create_task(camera.run()) for camera in cameras.values()]
        yield
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        await asyncio.to_thread(pool.close)

    app = new_app("trt-vos serve", pool.engine, pool.health.problem, running)
    metrics.streams.set_function(lambda: pool.open_streams)

    @app.get("/")
    async def routes() -> dict[str, str]:
        """Where to find the rest. `stream` is a WebSocket, which OpenAPI cannot describe."""
        named = {x: f"/api/{x}" for x in ("stream", "cameras", "health", "metrics")}
        return named | {"openapi": "/api/openapi.json"}

    @app.get("/api/metrics", response_class=PlainTextResponse)
    async def prometheus() -> Response:
        """Streams, frames, their latency and the process's memory, in Prometheus's text format."""
        return Response(generate_latest(metrics.registry), media_type=CONTENT_TYPE_LATEST)

    @app.get("/api/cameras")
    async def camera_list() -> list[CameraStatus]:
        """Each camera's state. Its results are on the WebSocket `/api/cameras/NAME`."""
        return [camera.status for camera in cameras.values()]

    @app.websocket("/api/cameras/{name}")
    async def subscribe(socket: WebSocket, name: str) -> None:
        await socket.accept()
        connection = Connection(socket, settings.idle_seconds)
        if name not in cameras:
            known = ", ".join(cameras) or "none"
            await connection.close(protocol.UNKNOWN, f"there is no such camera; it has {known}")
        elif cameras[name].status.subscribers >= settings.max_streams:
            full = f"the camera has {settings.max_streams} subscribers; raise --max-streams"
            await connection.close(protocol.TRY_LATER, full)
        else:
            with suppress(WebSocketDisconnect):
                await connection.send(ready)
                await cameras[name].serve(connection)

    @app.websocket("/api/stream")
    async def stream(socket: WebSocket) -> None:
        await socket.accept()
        connection, ending = Connection(socket, settings.idle_seconds), "closed"
        refusal = pool.health.problem()
        if pool.open_streams >= settings.max_streams:
            refusal = (
                f"the server has its {pool.open_streams} streams; try later, or raise --max-streams"
            )
        if refusal:
            metrics.endings.labels("refused").inc()
            await connection.close(protocol.TRY_LATER, refusal)
            return
        pool.open_streams += 1
        try:
            with suppress(WebSocketDisconnect):
                await connection.send(ready)
                ending = await Stream(connection, pool).run()
        finally:
            pool.open_streams -= 1
            metrics.endings.labels(ending).inc()

    return app
