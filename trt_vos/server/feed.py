"""The frames of one client or camera: they wait in an inbox, and only the latest is tracked."""

import asyncio
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from typing import TypeVar

from trt_vos.errors import InputError
from trt_vos.runtime.detection.search import SearchOptions
from trt_vos.runtime.inference.pixels import Pixels
from trt_vos.runtime.masks.frame_masks import Masks
from trt_vos.runtime.prompts.prompt import combined
from trt_vos.runtime.prompts.prompt_file import PromptEntry
from trt_vos.runtime.prompts.prompt_set import ObjectInfo
from trt_vos.runtime.tracker import Tracker
from trt_vos.server import protocol
from trt_vos.server.pool import Pool

_Outcome = TypeVar("_Outcome")


@dataclass(frozen=True)
class Sent:
    number: int
    decoded: Callable[[], Pixels]
    search: SearchOptions | None
    entries: Sequence[PromptEntry] = ()
    arrived: float = field(default_factory=time.monotonic)
    unix_time: float = field(default_factory=time.time)  # of its arrival


class Feed:
    """Any thread may `put`. The rest is for the event loop on which it was made."""

    def __init__(self, pool: Pool) -> None:
        self._pool, self._tracker, self._loop = (
            pool,
            Tracker(pool.engine),
            asyncio.get_running_loop(),
        )
        self._inbox: deque[Sent] = deque()
        self._lock, self._has_frames = threading.Lock(), asyncio.Event()
        self._dropped = 0  # since the last result
        self._search: SearchOptions | None = None
        self._named: dict[int, ObjectInfo] = {}  # by prompts

    def __len__(self) -> int:
        return len(self._inbox)

    def put(self, sent: Sent) -> None:
        """Queue a frame. It takes the place of the one before it, unless that has prompts."""
        with self._lock:
            if self._inbox and not self._inbox[-1].entries:
                self._inbox.pop()
                self._dropped += 1
                self._pool.metrics.frames.labels("dropped").inc()
            self._inbox.append(sent)
        self._loop.call_soon_threadsafe(self._has_frames.set)

    async def wait(self) -> None:
        while not self._inbox:
            self._has_frames.clear()
            await self._has_frames.wait()

    async def on_thread(self, work: Callable[[], _Outcome]) -> _Outcome:
        """If it is cancelled, it still waits for the work, whose tracker must not be closed."""
        working = asyncio.wrap_future(self._pool.threads.submit(work))
        try:
            return await asyncio.shield(working)
        finally:
            await asyncio.wait([working])

    def _advance(self, sent: Sent) -> Masks:
        frame = sent.decoded()
        annotations = combined((x for y in sent.entries for x in y.parts(frame.size)), frame.size)
        if sent.search != self._search:
            self._tracker.search_for(sent.search)
            self._search = sent.search
        if not annotations:
            self._pool.share_batch(self._tracker, frame)
        return self._tracker.advance(frame, annotations)

    def _objects(self, entries: Sequence[PromptEntry], masks: Masks) -> list[protocol.Reply]:
        named, classes = self._named, self._tracker.classes
        for entry in entries:
            x = entry.id or 0
            earlier = ObjectInfo(x) if entry.remove else named.get(x, ObjectInfo(x))
            class_name = entry.class_name or earlier.class_name
            named[x] = ObjectInfo(x, name=entry.name or earlier.name, class_name=class_name)
        self._named = {x: own for x, own in named.items() if x in masks.objects}
        known = (named.get(x, ObjectInfo(x)) for x in masks.objects)
        return [
            protocol.described(replace(x, class_name=x.class_name or classes.get(x.id)), masks)
            for x in known
        ]

    def _has_prompts(self) -> bool:
        with self._lock:
            return bool(self._inbox[0].entries)

    def _reply(self) -> protocol.Reply:
        pool = self._pool
        with nullcontext() if self._has_prompts() else pool.choosing_frame():
            with self._lock:
                sent, dropped, self._dropped = self._inbox.popleft(), self._dropped, 0
            try:
                masks = self._advance(sent)
            except InputError as error:
                pool.metrics.frames.labels("refused").inc()
                return protocol.complaint(error, sent.number) | {"dropped": dropped}
            except Exception as error:
                pool.health.note_failure(error)
                raise
        if masks.objects:
            pool.health.note_success()
        about = {"frame": sent.number, "time": sent.unix_time, "dropped": dropped}
        objects = self._objects(sent.entries, masks)
        pool.metrics.frames.labels("tracked").inc()
        pool.metrics.seconds.observe(time.monotonic() - sent.arrived)
        return {"type": "result", **about, "objects": objects, "warnings": masks.warnings}

    async def reply(self) -> protocol.Reply:
        """Track the next frame, of which there must be one."""
        return await self.on_thread(self._reply)

    async def reset(self) -> None:
        """Forget all objects, and free their memory."""
        earlier, self._tracker, self._search = self._tracker, Tracker(self._pool.engine), None
        await self.on_thread(earlier.close)
