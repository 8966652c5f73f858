"""What the streams and cameras of `trt-vos serve` share."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass

from trt_vos.runtime.detection.search import SearchOptions
from trt_vos.runtime.engine import Engine
from trt_vos.runtime.inference.pixels import Pixels
from trt_vos.runtime.inference.turns import Account
from trt_vos.runtime.tracker import Tracker
from trt_vos.server.batching import Batcher
from trt_vos.server.health import Health
from trt_vos.server.metrics import Metrics

_MAX_THREADS = 4096  # they are made as needed, and each stream uses at most two


@dataclass(frozen=True)
class Settings:
    max_streams: int = 8
    idle_seconds: float = 60
    max_frame: tuple[int, int] = (2160, 4096)  # either way round
    search: SearchOptions | None = None


class Pool:
    """The engine, once it has tracked a frame. Each stream takes its turns on a thread."""

    def __init__(self, engine: Engine, settings: Settings) -> None:
        self.engine, self.settings = engine, settings
        engine.takes_turns = True  # one frame uses all of a CPU's cores
        self._workspace = engine.acquire_workspace()
        self.health = Health(engine, self._workspace.queue)
        self._batcher = Batcher(engine.batch if engine.manifest.has_crops else 1)
        self.threads = ThreadPoolExecutor(_MAX_THREADS, "trt-vos-stream")
        self.metrics, self.open_streams = Metrics(), 0

    def choosing_frame(self) -> AbstractContextManager[None]:
        """On a CPU the wait for a turn is long, so a stream chooses its latest frame only then."""
        is_slow = self._workspace.device.is_host and self._batcher.width == 1
        return self._workspace.queue.turn(Account()) if is_slow else nullcontext()

    def share_batch(self, tracker: Tracker, frame: Pixels) -> None:
        """A stream with many objects fills batches by itself, and must not hold others up."""
        if 0 < len(tracker.objects) < self._batcher.width:
            self._batcher.predict(tracker, frame)

    def close(self) -> None:
        self.health.stop()
        self._workspace.release()
