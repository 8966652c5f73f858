"""One client's stream: frames wait in an inbox, and only the latest is tracked."""

import asyncio
import logging
import time
from collections import deque
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from itertools import count

from fastapi import WebSocket, WebSocketDisconnect

from trt_vos.errors import InputError
from trt_vos.failures import explained
from trt_vos.runtime.engine import Engine
from trt_vos.runtime.masks.labels import MAX_OBJECTS
from trt_vos.runtime.prompts.prompt import combined
from trt_vos.runtime.prompts.prompt_file import PromptEntry
from trt_vos.runtime.result import ObjectResult
from trt_vos.runtime.tracker import Tracker
from trt_vos.server import protocol
from trt_vos.server.metrics import Metrics

MAX_MARKED_FRAMES = 4  # that wait; beyond them, the client's messages are not read
_FAILED, _EXPIRED = 1011, 4408  # codes of closing
_log = logging.getLogger(__name__)


class Pool:
    """The engine, and the turns that streams take on it."""

    def __init__(self, engine: Engine, max_streams: int, idle_seconds: float) -> None:
        self.engine, self.max_streams, self.idle_seconds = engine, max_streams, idle_seconds
        # One frame uses all of a CPU's cores, and a GPU overlaps the work of several.
        at_once = 1 if engine.gpu is None else max_streams
        self.threads = ThreadPoolExecutor(at_once, "trt-vos-stream")
        self.turns = asyncio.Semaphore(at_once)
        self.metrics, self.open_streams = Metrics(), 0


@dataclass(frozen=True)
class _Sent:
    number: int
    content: bytes
    raw: protocol.Raw | None
    entries: Sequence[PromptEntry]
    arrived: float


class Stream:
    def __init__(self, socket: WebSocket, pool: Pool) -> None:
        self._socket, self._pool, self._tracker = socket, pool, Tracker(pool.engine)
        self._inbox: deque[_Sent] = deque()
        self._changed = asyncio.Condition()
        self._dropped = 0  # since the last result

    async def _send(self, reply: protocol.Reply) -> None:
        async with asyncio.timeout(self._pool.idle_seconds):  # the client may have stopped reading
            await self._socket.send_json(reply)

    async def _put(self, sent: _Sent) -> None:
        """Queue a frame. It takes the place of the one before it, unless that has prompts."""
        async with self._changed:
            if self._inbox and not self._inbox[-1].entries:
                self._inbox.pop()
                self._dropped += 1
                self._pool.metrics.frames.labels("dropped").inc()
            await self._changed.wait_for(lambda: len(self._inbox) <= MAX_MARKED_FRAMES)
            self._inbox.append(sent)
            self._changed.notify_all()

    async def _read(self) -> None:
        numbers, raw, entries = count(), None, list[PromptEntry]()
        while (message := await self._socket.receive())["type"] == "websocket.receive":
            if (content := message.get("bytes")) is not None:
                await self._put(_Sent(next(numbers), content, raw, entries, time.monotonic()))
                entries = []
                continue
            try:
                said = protocol.parsed(message["text"])
                if isinstance(said, protocol.Raw):
                    raw = said
                elif len(entries) + len(said.prompts) > MAX_OBJECTS:
                    raise InputError(f"a frame may have up to {MAX_OBJECTS} prompts")
                else:
                    entries = entries + said.prompts
            except InputError as error:
                await self._send({"type": "error", "frame": None, "message": str(error)})

    def _result(self, sent: _Sent) -> protocol.Reply:
        try:
            rgb = protocol.decoded(sent.content, sent.raw)
            parts = (x for entry in sent.entries for x in entry.parts(rgb.shape[:2]))
            masks = self._tracker.advance(rgb, combined(parts, rgb.shape[:2]))
        except InputError as error:
            self._pool.metrics.frames.labels("refused").inc()
            return {"type": "error", "frame": sent.number, "message": str(error)}
        objects = [protocol.described(ObjectResult(x, masks)) for x in masks.objects]
        self._pool.metrics.frames.labels("tracked").inc()
        self._pool.metrics.seconds.observe(time.monotonic() - sent.arrived)
        warnings = masks.warnings
        return {"type": "result", "frame": sent.number, "objects": objects, "warnings": warnings}

    async def _answer(self) -> None:
        pool = self._pool
        while True:
            async with asyncio.timeout(pool.idle_seconds), self._changed:
                await self._changed.wait_for(lambda: self._inbox)
            async with pool.turns:  # the frame is chosen only now, so that it is the latest
                async with self._changed:
                    sent, dropped, self._dropped = self._inbox.popleft(), self._dropped, 0
                    self._changed.notify_all()
                tracking = asyncio.wrap_future(pool.threads.submit(self._result, sent))
                try:
                    reply = await asyncio.shield(tracking)
                finally:
                    await asyncio.wait([tracking])  # its tracker must not be closed under it
            await self._send(reply | {"dropped": dropped})

    async def close(self, code: int, message: str) -> None:
        with suppress(WebSocketDisconnect, TimeoutError, RuntimeError):  # it may have gone already
            await self._send({"type": "error", "frame": None, "message": message})
            await self._socket.close(code)

    async def run(self) -> str:
        """Serve the stream until it ends, and return how it did."""
        tasks = [asyncio.create_task(self._read()), asyncio.create_task(self._answer())]
        try:
            await next(asyncio.as_completed(tasks))
        except WebSocketDisconnect:
            pass
        except TimeoutError:
            seconds = self._pool.idle_seconds
            await self.close(_EXPIRED, f"the stream was idle for {seconds:g} seconds")
            return "expired"
        except Exception as error:
            _log.warning("a stream failed: %s", explained(error))
            await self.close(_FAILED, str(explained(error)))
            return "failed"
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)
            await asyncio.to_thread(self._tracker.close)
        return "closed"
