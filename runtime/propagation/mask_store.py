"""Each object's masks, by frame and prompt hash, in an SQLite file so that memory stays flat."""

import errno
import json
import math
import sqlite3
import threading
import zlib
from collections import defaultdict
from collections.abc import Container, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from trt_vos.errors import InputError
from trt_vos.runtime.inference.grid import Rect
from trt_vos.runtime.masks.frame_masks import Boxes
from trt_vos.runtime.masks.logits import Logits
from trt_vos.runtime.masks.object_mask import ObjectMask
from trt_vos.runtime.masks.packed import PackedMask, deflated
from trt_vos.runtime.propagation.plan import Hashes, Plan
from trt_vos.runtime.propagation.ranges import (
    Ranges,
    exclude,
    gaps,
    holds,
    include,
    joined,
    outside,
    within,
    without,
)

FORMAT = 1
UNKNOWN_HASHES = {0: "unknown"}  # no object has this id
_VERSIONS = 3  # of each object's mask on a frame, so that an undo needs no tracking
# With an exclusive lock, the log needs no shared memory, which network drives lack.
_SETTINGS = "PRAGMA locking_mode=EXCLUSIVE; PRAGMA journal_mode=WAL; PRAGMA synchronous={};"
_KEY_AND_FLAGS = "frame, object, hash, shown, uncertain, jumps, unrecognised"
_SCHEMA = f"""BEGIN;
CREATE TABLE masks ({_KEY_AND_FLAGS}, facts, bits, logits);
CREATE INDEX by_frame ON masks ({_KEY_AND_FLAGS});
CREATE TABLE boxes (frame INTEGER PRIMARY KEY, boxes);
CREATE TABLE delivered (frame INTEGER PRIMARY KEY, hashes);
PRAGMA user_version={FORMAT}; COMMIT;"""


class StoredMask(NamedTuple):
    """A mask with its prompt hash and its review flags."""

    hash: str
    mask: ObjectMask
    is_uncertain: bool = False
    jumps: bool = False  # whether its area is far from that on the frame tracked before


@dataclass
class Coverage:
    """The frames on which an object has a mask, and those of them with pixels or a review flag."""

    stored: Ranges = field(default_factory=list)
    shown: Ranges = field(default_factory=list)
    uncertain: Ranges = field(default_factory=list)
    jumps: Ranges = field(default_factory=list)
    unrecognised: Ranges = field(default_factory=list)


def _encoded(own: ObjectMask) -> tuple[str, bytes, bytes | None]:
    packed, logits = own.packed, own.logits
    confidence = None if math.isnan(own.confidence) else own.confidence
    grid = logits and (logits.levels.shape, logits.rect, logits.align_corners)
    kinds = own.is_prompted, own.is_unrecognised, own.is_unsure
    facts = packed.box, packed.area, packed.checksum, confidence, grid, kinds
    levels = deflated(logits.levels.tobytes()) if logits else None
    return json.dumps(facts), packed.packed, levels


def _decoded(facts: str, bits: bytes, levels: bytes) -> ObjectMask:
    box, area, checksum, confidence, grid, (is_prompted, *recognition) = json.loads(facts)
    logits = None
    if grid:
        values = np.frombuffer(zlib.decompress(levels), np.uint8).reshape(grid[0])
        logits = Logits(values, Rect(*grid[1]), grid[2])
    packed = PackedMask(tuple(box), area, checksum, bits)
    confidence = math.nan if confidence is None else confidence
    return ObjectMask(packed, confidence, is_prompted, logits, *recognition)


class MaskStore:
    """The masks of one clip, for any thread.

    Any thread may use it. Unless it `is_temporary`, it is a draft until `keep` is called.
    """

    def __init__(self, path: Path, *, is_temporary: bool = False) -> None:
        self.path, self._lock, self._commits = path, threading.RLock(), is_temporary
        self._coverage: dict[int, dict[str, Coverage]] = defaultdict(dict)  # by id and hash
        self._latest: tuple[int, Mapping[int, StoredMask]] = -1, {}  # what was last stored anew
        self.spared: Container[str] = ()  # the hashes whose masks no newer version pushes out
        self.revision = 0  # rises when `unrecognised` changes, which a plan depends on
        with self._using():
            self._database = database = sqlite3.connect(path, check_same_thread=False)
            database.executescript(_SETTINGS.format("OFF" if is_temporary else "NORMAL"))
            (version,) = database.execute("PRAGMA user_version").fetchone()
            if version > FORMAT:
                raise InputError(f"{path} has format {version}, from a newer trt-vos; upgrade it")
            if not version:
                database.executescript(_SCHEMA)
            self._read_coverage()

    @contextmanager
    def _using(self) -> Iterator[None]:
        with self._lock:
            try:
                yield
            except sqlite3.Error as error:
                code = getattr(error, "sqlite_errorcode", None)
                if code == sqlite3.SQLITE_FULL:
                    raise OSError(errno.ENOSPC, "No space left on device") from error
                if code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
                    remedy = "delete it, and the masks are read from their files"
                    raise InputError(f"{self.path} is damaged; {remedy}") from error
                raise

    def _run(self, statement: str, *values: object) -> list[Any]:
        with self._using():
            return self._database.execute(statement, values).fetchall()

    def _commit(self) -> None:
        with self._using():
            if self._commits:
                self._database.commit()

    def keep(self) -> None:
        """Save all changes so far, and from now on each as it is made."""
        self._commits = True
        self._commit()

    def close(self) -> None:
        """A file that holds nothing is deleted."""
        with self._using():
            self._database.rollback()
            is_used = self._run("SELECT 1 FROM masks UNION ALL SELECT 1 FROM delivered LIMIT 1")
            self._database.close()
        if not is_used:
            self.path.unlink()

    def _cover(self, first: int, last: int, object_id: int, hashed: str, *flags: bool) -> None:
        coverage = self._coverage[object_id].setdefault(hashed, Coverage())
        for ranges, is_set in zip(vars(coverage).values(), (True, *flags), strict=True):
            if is_set:
                include(ranges, first, last)

    def _read_coverage(self) -> None:
        self._coverage.clear()
        for row in self._database.execute(f"SELECT frame, {_KEY_AND_FLAGS} FROM masks"):
            self._cover(*row)
        self.revision += 1

    def _ranges(self, object_id: int, hashed: str) -> Coverage:
        return self._coverage.get(object_id, {}).get(hashed) or Coverage()

    def unrecognised(self, object_id: int, hashed: str) -> Ranges:
        with self._lock:
            return list(self._ranges(object_id, hashed).unrecognised)

    def has(self, index: int, hashes: Hashes) -> bool:
        with self._lock:
            return all(holds(self._ranges(*x).stored, index) for x in hashes.items())

    def put(self, index: int, masks: Mapping[int, StoredMask], since: int | None = None) -> bool:
        """Store the masks that are not here yet, and return whether there were any.

        They stand for all the frames `since` an earlier one, where a live source has dropped some.
        """
        with self._lock:
            new = {x: own for x, own in masks.items() if not self.has(index, {x: own.hash})}
            for x, own in new.items():
                query = "SELECT rowid, hash FROM masks WHERE frame=? AND object=? ORDER BY rowid"
                rows = self._run(query, index, x) if len(self._coverage[x]) >= _VERSIONS else ()
                for row, hashed in [y for y in rows if y[1] not in self.spared][: 1 - _VERSIONS]:
                    self._run("DELETE FROM masks WHERE rowid=?", row)
                    self.revision += holds(self._ranges(x, hashed).unrecognised, index)
                    for ranges in vars(self._ranges(x, hashed)).values():
                        exclude(ranges, index)
                mask, shown = own.mask, own.mask.packed.area > 0
                is_uncertain = own.is_uncertain if shown else mask.is_unsure
                flags = map(bool, (shown, is_uncertain, own.jumps, mask.is_unrecognised))
                facts: tuple[Any, ...] = x, own.hash, *flags
                statement = "INSERT INTO masks VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)"
                self._run(statement, index, *facts, *_encoded(own.mask))
                self._cover(index if since is None else since, index, *facts)
                self.revision += mask.is_unrecognised
            self._commit()
            self._latest = index, new
            return bool(new)

    def get(self, index: int, hashes: Hashes | None = None) -> dict[int, ObjectMask]:
        """A frame's masks that have these hashes, or with none each object's latest mask."""
        frame, latest = self._latest
        if frame == index and hashes == {x: own.hash for x, own in latest.items()}:
            return {x: own.mask for x, own in latest.items()}
        query = "SELECT object, hash, facts, bits, logits FROM masks WHERE frame=? ORDER BY rowid"
        rows = {
            x[0]: x[2:]
            for x in self._run(query, index)
            if hashes is None or hashes.get(x[0]) == x[1]
        }
        return {x: _decoded(*row) for x, row in rows.items()}

    def copy(self, giver: int, taker: int, hashes: Mapping[str, str]) -> None:
        """Give an object the masks and boxes of another. `hashes` has the taker's for each."""
        statement = """INSERT INTO masks
            SELECT frame, ?3, ?4, shown, uncertain, jumps, unrecognised, facts, bits, logits
            FROM masks WHERE object=?1 AND hash=?2
            AND frame NOT IN (SELECT frame FROM masks WHERE object=?3 AND hash=?4)"""
        with self._using():
            for old, new in hashes.items():
                if self._ranges(giver, old).stored:
                    self._run(statement, giver, old, taker, new)
            for (index,) in self._run("SELECT frame FROM boxes"):
                if giver in (boxes := self.boxes(index)) and taker not in boxes:
                    self.put_boxes(index, {taker: boxes[giver]})
            self._commit()
            self._read_coverage()

    def put_boxes(self, index: int, boxes: Boxes) -> None:
        """Those of other objects stay, since they may come from an earlier search."""
        every = {**self.boxes(index), **boxes}
        self._run("REPLACE INTO boxes VALUES (?, ?)", index, json.dumps([*every.items()]))
        self._commit()

    def boxes(self, index: int) -> Boxes:
        """What the detector saw of each object, if it looked at the frame."""
        rows = self._run("SELECT boxes FROM boxes WHERE frame=?", index)
        return {x: list(map(tuple, own)) for x, own in json.loads(rows[0][0])} if rows else {}

    def keep_only(self, frames: range) -> None:
        """Delete the masks of all other frames."""
        with self._using():
            self.forget_outside(frames)
            self._read_coverage()

    def forget_outside(self, frames: range) -> None:
        """Free the room of all other frames' masks. They still count as tracked."""
        self._latest = self._latest if self._latest[0] in frames else (-1, {})
        for table in ("masks", "boxes", "delivered"):
            self._run(f"DELETE FROM {table} WHERE frame<? OR frame>=?", frames.start, frames.stop)
        self._commit()

    def coverage(self, plan: Plan, frames: range) -> dict[int, Coverage]:
        """Each object's masks among these frames that are up to date."""
        found: dict[int, Coverage] = defaultdict(Coverage)
        with self._lock:
            for own in plan.passes_in(frames):
                for stretch, span in own.spans(frames):
                    for x in stretch.ids:
                        for name, ranges in vars(self._ranges(x, stretch.hash)).items():
                            total = getattr(found[x], name)
                            if own.is_refill:
                                total[:] = outside(total, span)
                            for part in within(ranges, span):
                                include(total, *part)
        for x, absent in plan.prompts.absent_frames.items():
            found[x] = Coverage(*(without(ranges, absent) for ranges in vars(found[x]).values()))
        return found

    def missing(self, plan: Plan, direction: int | None = None) -> dict[int, Ranges]:
        """The frames on which each object has yet to be tracked, in one direction or in both."""
        found: dict[int, Ranges] = defaultdict(list)
        with self._lock:
            for own in plan.passes_in(plan.frames, direction):
                for stretch, span in own.spans(plan.frames):
                    for x in stretch.ids:
                        found[x] += gaps(self._ranges(x, stretch.hash).stored, span)
        return {x: joined(ranges) for x, ranges in found.items()}

    def ever_stored(self, object_id: int) -> Ranges:
        """The frames on which an object has a mask, whether it is up to date or not."""
        with self._lock:
            versions = self._coverage.get(object_id, {}).values()
            return joined(x for coverage in versions for x in coverage.stored)

    def delivered(self, index: int) -> Hashes | None:
        """The hashes with which a frame was last written to files, or given to the caller."""
        rows = self._run("SELECT hashes FROM delivered WHERE frame=?", index)
        return dict(json.loads(rows[0][0])) if rows else None

    def deliver(self, index: int, hashes: Hashes) -> None:
        self._run("REPLACE INTO delivered VALUES (?, ?)", index, json.dumps([*hashes.items()]))
        self._commit()

    def outdate_deliveries(self) -> None:
        """Make every frame count as delivered with masks that no plan has."""
        self._run("UPDATE delivered SET hashes=?", json.dumps([*UNKNOWN_HASHES.items()]))
        self._commit()

    @property
    def extent(self) -> range:
        """The frames from the first to the last that has been delivered."""
        query = "SELECT (SELECT min(frame) FROM delivered), (SELECT max(frame) FROM delivered)"
        ((first, last),) = self._run(query)
        return range(0) if first is None else range(first, last + 1)
