"""A camera that the server reads by itself, and the subscribers to its results."""

import asyncio
import json
import logging
import threading
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import partial

from trt_vos.failures import explained
from trt_vos.runtime.media.sources.live import Live
from trt_vos.runtime.media.sources.opening import open_source
from trt_vos.server import protocol
from trt_vos.server.connection import Connection, until_one_ends
from trt_vos.server.feed import Feed, Sent
from trt_vos.server.pool import Pool

_log = logging.getLogger(__name__)
_FIRST_PAUSE, _LONGEST_PAUSE = 0.5, 10.0  # seconds before another attempt
_BACKLOG = 32  # messages for one subscriber; one that reads too slowly loses the oldest


@dataclass
class CameraStatus:
    name: str
    connected: bool = False
    problem: str | None = None  # why it gives no results
    frames: int = 0  # that have come, over all connections
    tracked: int = 0
    subscribers: int = 0


class Camera:
    """Its URL may hold a password, so everything else calls it by its name."""

    def __init__(self, name: str, url: str, pool: Pool) -> None:
        self.status, self._url, self._pool = CameraStatus(name), url, pool
        self._stop = threading.Event()
        self._outboxes: set[asyncio.Queue[str]] = set()
        pool.metrics.cameras.labels(name).set_function(lambda: self.status.connected)

    def _publish(self, message: protocol.Reply) -> None:
        text = json.dumps(message | {"camera": self.status.name})
        for outbox in self._outboxes:
            if outbox.full():
                outbox.get_nowait()
            outbox.put_nowait(text)

    def _status_message(self) -> protocol.Reply:
        return {
            "type": "status",
            "connected": self.status.connected,
            "problem": self.status.problem,
        }

    def _note(self, is_connected: bool, problem: str | None) -> None:
        status = self.status
        if (is_connected, problem) != (status.connected, status.problem):
            status.connected, status.problem = is_connected, problem
            level = logging.WARNING if problem else logging.INFO
            _log.log(level, "camera %s: %s", status.name, problem or "connected")
            self._publish(self._status_message())

    def _read_once(self, feed: Feed, loop: asyncio.AbstractEventLoop) -> None:
        with closing(open_source(self._url)) as source:
            assert isinstance(source, Live)
            source.stop = self._stop
            loop.call_soon_threadsafe(self._note, True, None)
            for frame in source.frames():
                decoded = partial(getattr, frame, "pixels")
                feed.put(Sent(self.status.frames, decoded, self._pool.settings.search))
                self.status.frames += 1

    def _read(self, feed: Feed, loop: asyncio.AbstractEventLoop) -> None:
        pause = 0.0
        while not self._stop.wait(pause):
            before, problem = self.status.frames, "its stream has ended"
            try:
                self._read_once(feed, loop)
            except Exception as error:
                problem = str(explained(error)).splitlines()[0]
            with suppress(RuntimeError):  # the server has stopped
                loop.call_soon_threadsafe(self._note, False, problem)
            has_worked = self.status.frames > before
            pause = (
                _FIRST_PAUSE if has_worked else min(max(2 * pause, _FIRST_PAUSE), _LONGEST_PAUSE)
            )

    async def _track(self, feed: Feed) -> None:
        try:
            reply = await feed.reply()
        except Exception as error:
            reply = protocol.complaint(explained(error))
        if reply["type"] == "result":
            if self.status.connected:
                self._note(True, None)
            self.status.tracked += 1
            self._publish(reply)
            return
        # Its frames have another size now, its ids are used up, or tracking has failed.
        self._note(self.status.connected, reply["message"])
        await feed.reset()
        self._publish({"type": "reset"})
        await asyncio.sleep(_FIRST_PAUSE)

    async def run(self) -> None:
        """Track the camera until it is cancelled. Its objects outlast a lost connection."""
        feed = Feed(self._pool)
        # A daemon, because a stalled camera must not keep the process alive.
        reading = partial(self._read, feed, asyncio.get_running_loop())
        threading.Thread(target=reading, name="trt-vos-camera", daemon=True).start()
        try:
            while True:
                await feed.wait()
                await self._track(feed)
        finally:
            self._stop.set()
            await feed.reset()

    async def serve(self, connection: Connection) -> None:
        """Send a subscriber the camera's status, and then all that it publishes."""

        async def send() -> None:
            while True:
                await connection.send(await outbox.get())

        async def wait_for_close() -> None:
            while (await connection.socket.receive())["type"] == "websocket.receive":
                await connection.send(protocol.complaint("a camera takes no messages"))

        outbox: asyncio.Queue[str] = asyncio.Queue(_BACKLOG)
        outbox.put_nowait(json.dumps(self._status_message() | {"camera": self.status.name}))
        self._outboxes.add(outbox)
        self.status.subscribers += 1
        try:
            await until_one_ends(send(), wait_for_close())
        except TimeoutError:
            await connection.close(protocol.EXPIRED, "the results were not read")
        finally:
            self._outboxes.remove(outbox)
            self.status.subscribers -= 1
