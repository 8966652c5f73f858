"""Tracks any part of a clip along a route, from the nearest state that it has.

The masks depend on the engine, the clip and the route alone, never on where tracking restarted.
"""

import logging
import time
import zlib
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, contextmanager
from typing import TYPE_CHECKING

from trt_vos.errors import InputError, explaining_damage
from trt_vos.runtime.detection.search import SearchOptions
from trt_vos.runtime.inference.core import Core, blank_state, check_fits
from trt_vos.runtime.inference.state import Roster, State
from trt_vos.runtime.inference.state_file import read_state
from trt_vos.runtime.masks.frame_masks import Masks
from trt_vos.runtime.media.sources.contract import Frame, Source
from trt_vos.runtime.propagation.plan import Route
from trt_vos.runtime.propagation.snapshots import Snapshot, Snapshots

if TYPE_CHECKING:
    from trt_vos.runtime.detection.association import Scout

_log = logging.getLogger(__name__)
_MIN_SPACING, _MAX_SPACING = 10, 100  # frames between snapshots
Tracked = Generator[tuple[Frame, Masks], None, None]
_Place = tuple[int, str]  # the last frame that was committed, and its lineage
_BLANK, _UNKNOWN = (-1, "blank"), (-1, "unknown")


def picture_key(frame: Frame) -> tuple[int, int]:
    return frame.index, zlib.crc32(frame.rgb.tobytes())


@contextmanager
def naming(frame: Frame) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"frame {frame.name}: {error}") from error


def _place(route: Route, index: int | None) -> _Place:
    return _BLANK if index is None else (index, route.lineage(index))


class Walker:
    """A snapshot is also due after `save_seconds` of tracking. `on_save` is called after each.

    With a `search`, routes must lead only forward.
    """

    def __init__(
        self,
        core: Core,
        source: Source,
        snapshots: Snapshots | None = None,
        *,
        search: SearchOptions | None = None,
        is_soft: bool = True,
        save_seconds: float = 60,
        on_save: Callable[[], None] = lambda: None,
    ) -> None:
        self._core, self._source, self._snapshots = core, source, snapshots
        self._is_soft, self._save_seconds, self._on_save = is_soft, save_seconds, on_save
        self._scout: Scout | None = None
        if search:
            from trt_vos.runtime import scout  # SciPy takes a while to import

            self._scout = scout.Scout(core, search)
        self._place = _BLANK
        self._predicted: object = None  # names the frame that awaits its commit
        self._unsaved_frames, self._unsaved_seconds = 0, 0.0

    def _take_up(self, state: State) -> None:
        self._core.restore(state)
        if self._scout:
            self._scout.roster = state.header.roster or Roster()

    def _restore(self, snapshot: Snapshot) -> bool:
        self._place = _UNKNOWN
        try:
            with explaining_damage(snapshot.path, "it is dropped"):
                state = read_state(snapshot.path)
                check_fits(self._core.engine, state.header, snapshot.path)
                self._take_up(state)
        except InputError as error:
            _log.warning("%s, so tracking restarts from an earlier frame", error)
            return False
        return True

    def _go_near(self, route: Route, index: int | None) -> int | None:
        """Take up the last known state on the way to a frame, and return that state's frame."""
        here = self._place[0]
        if self._place == _place(route, index):
            return index
        is_on_the_way = (
            index is not None and route.leads_to(here, index) and self._place == _place(route, here)
        )
        while index is not None and self._snapshots:
            snapshot = self._snapshots.nearest(route, index)
            if snapshot is None or (is_on_the_way and route.leads_to(snapshot.index, here)):
                break
            is_on_the_way = False
            if self._restore(snapshot):
                self._arrive(_place(route, snapshot.index))
                return snapshot.index
            self._snapshots.discard(snapshot)
        if is_on_the_way:
            return here
        if self._place != _BLANK:
            self._take_up(blank_state(self._core.engine))
            self._arrive(_BLANK)
        return None

    def _arrive(self, place: _Place) -> None:
        self._place, self._predicted = place, None
        self._unsaved_frames, self._unsaved_seconds = 0, 0.0

    def _predict(self, route: Route, frame: Frame, is_previewed: bool) -> None:
        marks = route.marks_on(frame.index)
        key = picture_key(frame) if marks or is_previewed else None
        removed = [x.id for x in marks if x.removes and x.id in self._core.ids]
        if key is None or key != self._predicted or removed:
            place, self._place, self._predicted = self._place, _UNKNOWN, None
            for object_id in removed:
                self._core.remove(object_id)
            self._core.predict(frame.rgb, key)
            self._place, self._predicted = _UNKNOWN if removed else place, key

    def _finished(self, masks: Masks) -> Masks:
        return self._core.softened(masks) if self._is_soft else masks

    def _step(self, route: Route, frame: Frame) -> Masks:
        began = time.monotonic()
        self._predict(route, frame, is_previewed=False)
        self._place, self._predicted = _UNKNOWN, None
        with naming(frame):
            marks, scout = route.marks_on(frame.index), self._scout
            masks = self._finished(
                scout.commit(frame.rgb, marks) if scout else self._core.commit(marks)
            )
        self._place = _place(route, frame.index)
        self._unsaved_frames += 1
        self._unsaved_seconds += time.monotonic() - began
        return masks

    def save(self, route: Route) -> None:
        """Keep a snapshot of the frame that was tracked last."""
        index = self._place[0]
        if self._snapshots and self._unsaved_frames and self._place == _place(route, index):
            state = self._core.snapshot()
            state.header.roster = self._scout.roster if self._scout else None
            self._snapshots.save(route, index, state)
            self._unsaved_frames, self._unsaved_seconds = 0, 0.0
            self._on_save()

    def _save_if_due(self, route: Route, index: int) -> None:
        if self._snapshots:
            spacing = max(self._source.count or 0, index) // max(1, self._snapshots.most)
            is_far = self._unsaved_frames >= min(max(spacing, _MIN_SPACING), _MAX_SPACING)
            if is_far or self._unsaved_seconds > self._save_seconds:
                self.save(route)

    def _track(self, route: Route, after: int | None, last: int | None) -> Tracked:
        """Up to `last`, or the clip's end. Frames up to `after` are tracked only if need be."""
        step = -1 if last is not None and last < route.origin else 1
        while True:
            index = self._go_near(route, after)
            if last is not None and index == last:
                return
            first = route.origin if index is None else index + step
            if last is not None and step < 0:
                frames = self._source.backward(last, first)
            else:
                frames = self._source.frames(first, last)
            with closing(frames):
                for frame in frames:
                    if step < 0 and index is None and frame.index != first:
                        return  # the clip ends before the origin
                    masks, index = self._step(route, frame), frame.index
                    yield frame, masks
                    if after is None or route.distance(index) > route.distance(after):
                        after = index
                    if self._place != _place(route, index):
                        break  # the caller has looked at another frame meanwhile
                    self._save_if_due(route, index)
                else:
                    return
            if after == last:
                return

    def walk(self, route: Route, first: int, last: int | None) -> Tracked:
        """Frames `first` to `last` of one leg, after any that are tracked again to get there."""
        return self._track(route, route.before(first), last)

    def approach(self, route: Route, index: int) -> Tracked:
        """Track up to the frame before this one, for `preview`."""
        before = route.before(index)
        if before is None:
            self._go_near(route, None)
        else:
            yield from self._track(route, before, before)
            self.save(route)

    def preview(self, route: Route, frame: Frame) -> Masks:
        """A frame's masks, which are not committed. A second preview tracks nothing again."""
        if self._place != _place(route, route.before(frame.index)):
            raise InputError(f"the video ends before frame {route.origin}, the first marked")
        self._predict(route, frame, is_previewed=True)
        with naming(frame):
            marks, scout = route.marks_on(frame.index), self._scout
            return self._finished(
                scout.preview(frame.rgb, marks) if scout else self._core.preview(marks)
            )
