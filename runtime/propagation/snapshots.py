"""Saved tracker states, from which a pass can start again. Their number and size are bounded."""

import re
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from trt_vos.runtime.inference.state import State, write_state
from trt_vos.runtime.propagation.plan import Pass, Plan

MAX_FILES, MAX_BYTES = 32, 1 << 30
_NAME = re.compile(r"(\d+)-(\d+)-([0-9a-f]{16})\.npz")
_JOINT = 0  # stands for the object of a joint pass's snapshots


@dataclass(frozen=True)
class Snapshot:
    owner: int
    index: int  # the last frame that it has tracked
    hash: str
    path: Path
    size: int

    def is_of(self, own: Pass) -> bool:
        is_within = own.is_on_the_way(self.index, own.last + own.direction)
        return is_within and own.at(self.index).hash == self.hash


class Snapshots:
    """The snapshots in one folder.

    It keeps up to `max_files` for each object, or for all that are tracked jointly.

    The newest snapshot stays, whatever the limits. While it `is_read_only`, nothing is saved.
    """

    def __init__(
        self, folder: Path, max_files: int = MAX_FILES, is_read_only: bool = False
    ) -> None:
        self._folder, self.max_files, self.is_read_only = folder, max_files, is_read_only
        self._oldest_first: dict[int, list[Snapshot]] = defaultdict(list)  # by owner
        for path in sorted(folder.glob("*.npz"), key=lambda x: x.stat().st_mtime_ns):
            self._add(path)

    def _add(self, path: Path) -> None:
        if match := _NAME.fullmatch(path.name):
            owner, size = int(match[1]), path.stat().st_size
            kept = [x for x in self._oldest_first[owner] if x.path != path]
            self._oldest_first[owner] = [
                *kept,
                Snapshot(owner, int(match[2]), match[3], path, size),
            ]

    def _all(self) -> list[Snapshot]:
        return [x for own in self._oldest_first.values() for x in own]

    def nearest(self, own: Pass, index: int) -> Snapshot | None:
        """A pass's last snapshot on its way to a frame."""
        known = self._oldest_first[own.only or _JOINT]
        found = (x for x in known if own.is_on_the_way(x.index, index) and x.is_of(own))
        return max(found, key=lambda x: x.index * own.direction, default=None)

    def discard(self, snapshot: Snapshot) -> None:
        self._oldest_first[snapshot.owner].remove(snapshot)
        if not self.is_read_only:
            snapshot.path.unlink(missing_ok=True)

    def keep_only(self, frames: Collection[int]) -> None:
        for snapshot in self._all():
            if snapshot.index not in frames:
                self.discard(snapshot)

    def _least_useful(self, owner: int, plan: Plan) -> Snapshot:
        """A snapshot that an edit has outdated, or else the one nearest to its neighbours."""
        known = self._oldest_first[owner]
        passes = [x for x in plan.passes if (x.only or _JOINT) == owner]
        gaps: dict[Snapshot, float] = dict.fromkeys(known[:-1] or known, -1)
        for own in passes:
            current = sorted(
                (x for x in known if x.is_of(own)), key=lambda x: x.index * own.direction
            )
            places = [own.start, *(x.index for x in current), float("inf")]
            for snapshot, before, after in zip(current, places, places[2:], strict=False):
                if snapshot in gaps:
                    gaps[snapshot] = abs(after - before)
        return min(gaps, key=gaps.__getitem__)

    def save(self, plan: Plan, own: Pass, index: int, state: State) -> None:
        owner = own.only or _JOINT
        path = self._folder / f"{owner}-{index}-{own.at(index).hash}.npz"
        self._folder.mkdir(parents=True, exist_ok=True)
        write_state(path, state)
        self._add(path)
        while len(self._oldest_first[owner]) > max(1, self.max_files):
            self.discard(self._least_useful(owner, plan))
        while len(known := self._all()) > 1 and sum(x.size for x in known) > MAX_BYTES:
            counts = {x: len(files) - (x == owner) / 2 for x, files in self._oldest_first.items()}
            self.discard(self._least_useful(max(counts, key=counts.__getitem__), plan))
