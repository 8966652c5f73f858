"""Saved tracker states along a route, from which tracking can start again. They are bounded."""

import re
from dataclasses import dataclass
from pathlib import Path

from trt_vos.runtime.inference.state import State
from trt_vos.runtime.inference.state_file import write_state
from trt_vos.runtime.propagation.plan import Route
from trt_vos.storage import digest

MAX_FILES, MAX_BYTES = 32, 1 << 30
_NAME = re.compile(r"(\d+)-[0-9a-f]{16}\.npz")


@dataclass(frozen=True)
class Snapshot:
    index: int  # the last frame that it has tracked
    path: Path
    size: int


class Snapshots:
    """`inputs` names the engine and the clip. The newest snapshot stays, whatever the limits."""

    def __init__(self, folder: Path, inputs: str = "", most: int = MAX_FILES) -> None:
        self._folder, self._inputs, self.most = folder, inputs, most
        self._oldest_first = [
            Snapshot(int(match[1]), path, path.stat().st_size)
            for path in sorted(folder.glob("*.npz"), key=lambda x: x.stat().st_mtime_ns)
            if (match := _NAME.fullmatch(path.name))
        ]

    def path(self, route: Route, index: int) -> Path:
        return self._folder / f"{index}-{digest([self._inputs, route.lineage(index)])[:16]}.npz"

    def _on(self, route: Route) -> list[Snapshot]:
        return [x for x in self._oldest_first if x.path == self.path(route, x.index)]

    def nearest(self, route: Route, index: int) -> Snapshot | None:
        """The last one on the way to a frame, or on it."""
        found = [x for x in self._on(route) if route.leads_to(x.index, index)]
        return max(found, key=lambda x: route.distance(x.index), default=None)

    def discard(self, snapshot: Snapshot) -> None:
        self._oldest_first.remove(snapshot)
        snapshot.path.unlink(missing_ok=True)

    def keep_only(self, frames: range) -> None:
        for snapshot in [x for x in self._oldest_first if x.index not in frames]:
            self.discard(snapshot)

    def clear(self) -> None:
        self.keep_only(range(0))

    def _min_useful(self, route: Route) -> Snapshot:
        """One that an edit has outdated, or else the one that leaves the shortest gap."""
        current = self._on(route)
        if outdated := [x for x in self._oldest_first if x not in current]:
            return outdated[0]
        places = sorted({route.origin, *(x.index for x in current)})

        def gap(snapshot: Snapshot) -> float:
            if snapshot.index == route.origin:
                return 0
            place = places.index(snapshot.index)
            if not 0 < place < len(places) - 1:  # a leg's furthest
                return float("inf")
            return places[place + 1] - places[place - 1]

        return min(current[:-1], key=gap)

    def save(self, route: Route, index: int, state: State) -> None:
        path = self.path(route, index)
        self._folder.mkdir(parents=True, exist_ok=True)
        write_state(path, state)
        kept = [x for x in self._oldest_first if x.path != path]
        self._oldest_first = [*kept, Snapshot(index, path, path.stat().st_size)]
        while len(self._oldest_first) > 1 and (
            len(self._oldest_first) > self.most
            or sum(x.size for x in self._oldest_first) > MAX_BYTES
        ):
            self.discard(self._min_useful(route))
