"""A WebSocket whose client may stop reading, or leave, at any moment."""

import asyncio
import json
from collections.abc import Coroutine
from contextlib import suppress
from typing import Any

from fastapi import WebSocket, WebSocketDisconnect

from trt_vos.server import protocol


class Connection:
    def __init__(self, socket: WebSocket, idle_seconds: float) -> None:
        self.socket, self._idle_seconds = socket, idle_seconds

    async def send(self, reply: protocol.Reply | str) -> None:
        async with asyncio.timeout(self._idle_seconds):
            await self.socket.send_text(reply if isinstance(reply, str) else json.dumps(reply))

    async def close(self, code: int, message: str) -> None:
        with suppress(WebSocketDisconnect, TimeoutError, RuntimeError):  # it may have gone already
            await self.send(protocol.complaint(message))
            await self.socket.close(code)


async def until_one_ends(*works: Coroutine[Any, Any, None]) -> None:
    tasks = list(map(asyncio.create_task, works))
    try:
        with suppress(WebSocketDisconnect):
            await next(asyncio.as_completed(tasks))
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
