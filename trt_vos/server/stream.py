"""One client's stream of frames and prompts."""

import asyncio
import logging
from functools import partial
from itertools import count

from trt_vos.errors import InputError
from trt_vos.failures import explained
from trt_vos.runtime.detection.search import search_options
from trt_vos.runtime.masks.labels import MAX_OBJECTS
from trt_vos.runtime.prompts.prompt_file import PromptEntry
from trt_vos.server import protocol
from trt_vos.server.connection import Connection, until_one_ends
from trt_vos.server.feed import Feed, Sent
from trt_vos.server.pool import Pool

MAX_MARKED_FRAMES = 4  # that wait; beyond them, the client's messages are not read
_log = logging.getLogger(__name__)


class Stream:
    def __init__(self, connection: Connection, pool: Pool) -> None:
        self._connection, self._pool, self._feed = connection, pool, Feed(pool)
        self._answered = asyncio.Event()
        # For the frames that follow:
        self._raw: protocol.Raw | None = None
        self._search = pool.settings.search
        self._entries: list[PromptEntry] = []

    def _obey(self, text: str) -> None:
        said = protocol.parsed(text)
        if isinstance(said, protocol.Raw):
            self._raw = said
        elif isinstance(said, protocol.Detect):
            manifest, classes = self._pool.engine.manifest, said.classes or None
            self._search = search_options(manifest, classes, said.every, said.score)
        elif len(self._entries) + len(said.prompts) > MAX_OBJECTS:
            raise InputError(f"a frame may have up to {MAX_OBJECTS} prompts")
        else:
            self._entries += said.prompts

    async def _read(self) -> None:
        numbers, largest = count(), self._pool.settings.max_frame
        while (message := await self._connection.socket.receive())["type"] == "websocket.receive":
            if (content := message.get("bytes")) is None:
                try:
                    await self._feed.on_thread(partial(self._obey, message["text"]))
                except InputError as error:
                    await self._connection.send(protocol.complaint(error))
                continue
            decoded = partial(protocol.decoded, content, self._raw, largest)
            self._feed.put(Sent(next(numbers), decoded, self._search, self._entries))
            self._entries = []
            while len(self._feed) > MAX_MARKED_FRAMES + 1:
                self._answered.clear()
                await self._answered.wait()

    async def _answer(self) -> None:
        while True:
            async with asyncio.timeout(self._pool.settings.idle_seconds):
                await self._feed.wait()
            reply = await self._feed.reply()
            self._answered.set()
            await self._connection.send(reply)

    async def run(self) -> str:
        """Serve the stream until it ends, and return how it did."""
        try:
            await until_one_ends(self._read(), self._answer())
        except TimeoutError:
            idle = f"the stream was idle for {self._pool.settings.idle_seconds:g} seconds"
            await self._connection.close(protocol.EXPIRED, idle)
            return "expired"
        except Exception as error:
            _log.warning("a stream failed: %s", explained(error))
            await self._connection.close(protocol.FAILED, str(explained(error)))
            return "failed"
        finally:
            await self._feed.reset()
        return "closed"
