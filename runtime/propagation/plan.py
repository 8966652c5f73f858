"""The passes that track a clip's objects, and the prompts that each mask depends on.

SAM 2 has a pass forward and a pass backward for each object, from its first prompt. AOT has one
pass forward for all objects, and one backward from each frame on which objects start.

A refill is a pass of one object, from a prompt back over frames on which it had no mask. Those are
the frames between a found object's entry and its finding, or those on which a marked object was not
recognised after a cut. A refill's masks take the place of any others.

A mask's prompt hash is a checksum of the annotations that its pass has met so far. A stored mask or
snapshot holds exactly while the plan gives it the same hash. Resuming, updating and undo follow.
"""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from trt_vos.runtime.prompts.prompt import Annotation, Annotations, in_order
from trt_vos.runtime.prompts.prompt_set import PromptSet
from trt_vos.runtime.propagation.ranges import Ranges, holds, range_holding
from trt_vos.storage import digest

FORWARD, BACKWARD = 1, -1
NO_END = 1 << 30  # stands for the last frame of a clip whose length is not known
Hashes = dict[int, str]  # the prompt hash of each object on one frame
Unrecognised = Callable[[int, str], Ranges]  # the frames on which an object is so, by id and hash


@dataclass(frozen=True)
class Stretch:
    """The frames of a pass from one that has annotations up to the next."""

    first: int
    annotations: Annotations  # those of its first frame
    ids: frozenset[int]
    hash: str


@dataclass(frozen=True, eq=False)
class Pass:
    """Objects that are tracked together, in one direction, from a blank memory."""

    direction: int
    stretches: Sequence[Stretch]
    last: int
    only: int | None  # its one object, where objects are tracked by themselves
    is_refill: bool = False

    @property
    def start(self) -> int:
        return self.stretches[0].first

    @property
    def frames(self) -> range:
        """The frames that it gives masks for. The start frame belongs to one pass alone."""
        if self.direction == BACKWARD:
            return range(self.last, self.start)
        return range(self.start + self.is_refill, self.last + 1)

    def is_on_the_way(self, frame: int, to: int) -> bool:
        """Whether it tracks `frame` before it comes to the frame `to`."""
        return self.start * self.direction <= frame * self.direction < to * self.direction

    def at(self, index: int) -> Stretch:
        sign = self.direction
        place = bisect_right(self.stretches, index * sign, key=lambda x: x.first * sign)
        return self.stretches[place - 1]

    def annotations_on(self, index: int) -> Annotations:
        stretch = self.at(index)
        return stretch.annotations if stretch.first == index else ()

    def last_unrecognised(
        self, unrecognised: Unrecognised, object_id: int, index: int, direction: int
    ) -> int | None:
        """How far from a frame an object stays unrecognised, or None if it is not so there."""
        last = None
        while index in self.frames:
            if not (run := range_holding(unrecognised(object_id, self.at(index).hash), index)):
                break
            last = run[direction == FORWARD]
            index = last + direction
        return last

    def is_marked_after(self, index: int, object_id: int) -> bool:
        """Whether the pass has yet to meet a mark that says where an object is."""
        later = (x for x in self.stretches if x.first * self.direction > index * self.direction)
        marks = (x for stretch in later for x in stretch.annotations if x.id == object_id)
        return any(x.locates and not x.removes for x in marks)

    def spans(self, frames: range) -> Iterator[tuple[Stretch, range]]:
        """Each stretch, with those of `frames` that it gives masks for."""
        low, stop = max(frames.start, self.frames.start), min(frames.stop, self.frames.stop)
        lasts = [*(x.first - self.direction for x in self.stretches[1:]), self.last]
        for stretch, last in zip(self.stretches, lasts, strict=True):
            first, last = sorted((stretch.first, last))
            if span := range(max(first, low), min(last + 1, stop)):
                yield stretch, span


class Plan:
    """The passes that a `PromptSet` needs.

    `salt` names the engine and the clip, and `length` is the clip's, if that is known.
    """

    def __init__(
        self,
        prompts: PromptSet,
        is_joint: bool,
        salt: str = "",
        length: int | None = None,
        unrecognised: Unrecognised = lambda object_id, hashed: [],
    ) -> None:
        self.prompts = prompts = prompts.acting(length)
        self._is_joint, self._salt = is_joint, salt
        stops = [NO_END, length or NO_END, NO_END if prompts.end is None else prompts.end + 1]
        self.frames = range(prompts.start, min(stops))
        self.first_start = min(prompts.first_frames.values(), default=None)
        self._used: set[tuple[int, int]] = set()  # the frame and id of each annotation that acts
        # The annotations of each group of objects that is tracked together, by frame.
        groups: dict[tuple[int, int], dict[int, list[Annotation]]]
        groups, self.refills = defaultdict(lambda: defaultdict(list)), list[Pass]()
        for x, first in prompts.first_frames.items():
            own = prompts.by_object[x]
            for index in (n for n in own if n >= first):
                groups[FORWARD, 0 if is_joint else x][index].append(own[index])
            for span in prompts.backward_spans(x):
                # Only the user's marks act on the way back. A removal by the search does not.
                behind = {n: [own[n]] for n in own if n in span and own[n].score is None}
                behind[span.stop] = [own[span.stop]]
                if span.stop == first and not prompts.is_found(x):
                    for index, annotations in behind.items():
                        groups[BACKWARD, first if is_joint else x][index] += annotations
                else:
                    self.refills.append(self._refill(BACKWARD, behind, span.start))
        passes = (x for key in sorted(groups) for x in self._passes(key[0], groups[key]))
        self.passes = [x for x in passes if x.frames]
        for marked in () if prompts.forward_only else self.passes:
            self.refills += self._refills_of(marked, unrecognised)
        self.refills = [x for x in self.refills if x.frames]
        self.passes += self.refills  # they come last, so that their hashes count
        self._bounds = np.array([(x.frames[0], x.frames[-1]) for x in self.passes]).reshape(-1, 2)

    def _passes(self, direction: int, by_frame: dict[int, list[Annotation]]) -> Iterator[Pass]:
        """A group's passes in one direction. A pass ends where its last object is removed."""

        def ended(last: int) -> Pass:
            return Pass(
                direction, stretches, last, None if self._is_joint else min(stretches[0].ids)
            )

        stretches: list[Stretch] = []
        ids = frozenset[int]()
        for index in sorted(by_frame)[::direction]:
            acting = in_order(x for x in by_frame[index] if x.starts or x.id in ids)
            self._used |= {(index, x.id) for x in acting}
            ids -= {x.id for x in acting if x.removes}
            if stretches and not ids:
                yield ended(index - direction)
                stretches, acting = [], in_order(x for x in acting if x.starts)
            ids |= {x.id for x in acting if x.starts}
            if acting:
                before = stretches[-1].hash if stretches else [self._salt, direction]
                hashed = digest([before, index, [x.checksum for x in acting]])[:16]
                stretches.append(Stretch(index, acting, ids, hashed))
        if stretches:
            yield ended(self.frames.stop - 1 if direction == FORWARD else self.frames.start)

    def _refill(self, direction: int, by_frame: dict[int, list[Annotation]], last: int) -> Pass:
        whole = next(self._passes(direction, by_frame))
        return replace(
            whole, last=min(last, whole.last, key=lambda x: x * direction), is_refill=True
        )

    def _refills_of(self, own: Pass, unrecognised: Unrecognised) -> Iterator[Pass]:
        """Those from the marks of a pass that end frames on which their object is unrecognised."""
        back = -own.direction
        for stretch in own.stretches[1:]:
            for x in (x for x in stretch.annotations if x.locates and not x.removes):
                last = own.last_unrecognised(unrecognised, x.id, stretch.first + back, back)
                if last is not None:
                    yield self._refill(back, {stretch.first: [replace(x, corrects=False)]}, last)

    def passes_in(self, frames: range, direction: int | None = None) -> list[Pass]:
        """The passes that give masks for any of these frames."""
        lows, highs = self._bounds.T
        numbers = np.flatnonzero((lows < frames.stop) & (highs >= frames.start))
        return [self.passes[n] for n in numbers if direction in (None, self.passes[n].direction)]

    def passes_on(self, index: int, direction: int | None = None) -> list[Pass]:
        return self.passes_in(range(index, index + 1), direction)

    def hashes(self, index: int) -> Hashes:
        """The prompt hash of each object that is tracked on a frame, and not left out there."""
        stretches = (x.at(index) for x in self.passes_on(index))
        absent = {x for x, ranges in self.prompts.absent_frames.items() if holds(ranges, index)}
        return {x: own.hash for own in stretches for x in own.ids if x not in absent}

    def starting_on(self, index: int) -> list[int]:
        """The objects that are prompted on a frame and are not tracked into it."""
        prompts = self.prompts
        starts = (x.id for x in prompts.annotations.get(index, ()) if x.starts)
        return [x for x in starts if not prompts.is_tracked_into(index, x)]

    @property
    def ignored(self) -> list[tuple[int, Annotation]]:
        """The corrections and removals on frames where their objects are not tracked."""
        annotations = sorted(self.prompts.annotations.items())
        return [(n, x) for n, own in annotations for x in own if (n, x.id) not in self._used]
