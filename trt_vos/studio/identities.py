"""Joins two objects that are one, and splits one that changes into another."""

from collections.abc import Callable, Mapping
from dataclasses import replace

from trt_vos.errors import InputError
from trt_vos.runtime.loop import Loop
from trt_vos.runtime.masks.packed import PackedMask
from trt_vos.runtime.prompts.prompt import Annotation
from trt_vos.runtime.prompts.prompt_set import ObjectInfo, PromptSet
from trt_vos.runtime.propagation.plan import BACKWARD, FORWARD
from trt_vos.runtime.propagation.ranges import Ranges, joined, range_holding, without
from trt_vos.studio.previews import Shown

Marks = Mapping[int, Annotation]  # of one object, by frame


def _with_marks(prompts: PromptSet, info: ObjectInfo, marks: Marks) -> PromptSet:
    changes = {(index, info.id): replace(x, id=info.id) for index, x in marks.items()}
    return prompts.without_object(info.id).with_object(info).changed(changes)


def _is_carried_forward(marks: Marks, index: int) -> bool:
    earlier = [x for n, x in marks.items() if n < index and (x.starts or x.removes)]
    return bool(earlier) and earlier[-1].starts


class Identities:
    """Works on one set of prompts. `shown_on` gives a frame's masks under those."""

    def __init__(self, loop: Loop, prompts: PromptSet, shown_on: Callable[[int], Shown]) -> None:
        self._loop, self._prompts, self._shown_on = loop, prompts, shown_on
        self._plan = loop.plan_of(prompts)

    def _marks(self, object_id: int) -> Marks:
        if object_id not in self._plan.prompts.first_frames:
            raise InputError(f"{self._prompts.info(object_id).title} has no marks")
        return self._plan.prompts.by_object[object_id]

    def _mask(self, object_id: int, index: int) -> PackedMask | None:
        shown = self._shown_on(index)
        if shown.statuses.get(object_id) in ("untracked", "outdated"):
            title = self._prompts.info(object_id).title
            raise InputError(f"{title} is not up to date on frame {index}; press Track first")
        return shown.masks.get(object_id)

    def _since(self, object_id: int, index: int) -> int | None:
        """From which frame an object shows without a break, on its way back from a start."""
        spans = [x for x in self._plan.prompts.backward_spans(object_id) if x.stop == index]
        if not spans:
            return None
        self._mask(object_id, index - 1)
        run = range_holding(
            self._loop.store.coverage(self._plan, spans[0])[object_id].shown, index - 1
        )
        return run[0] if run else None

    def _may_show(self, object_id: int) -> Ranges:
        """The frames on which an object shows, or has yet to be tracked."""
        store, plan = self._loop.store, self._plan
        missing = store.missing(plan).get(object_id, [])
        untracked = without(missing, self._prompts.info(object_id).absent_frames)
        return [*store.coverage(plan, plan.frames)[object_id].shown, *untracked]

    def _joined_mark(self, ids: tuple[int, int], index: int, first: int) -> Annotation | None:
        """The joined object's mark on a frame where either has one."""
        marks = {x: own for x in ids if (own := self._marks(x).get(index))}
        owner = min(marks, key=lambda x: not marks[x].locates)
        mark, other = marks[owner], ids[owner == ids[0]]
        starters = (x for x in marks if marks[x].starts and index > first)
        since = min((n for x in starters if (n := self._since(x, index)) is not None), default=None)
        mark = mark if index == first or not mark.starts else replace(mark, since=since)
        if (others := self._mask(other, index)) is None:
            goes_on = other not in marks and _is_carried_forward(self._marks(other), index)
            if goes_on and mark.starts and not _is_carried_forward(self._marks(owner), index):
                return replace(mark, removes=True)  # the other's memory has lost the object
            return None if goes_on and mark.removes and not mark.starts else mark
        later = min((n for n, x in self._marks(other).items() if x.starts and n > index), default=0)
        since = self._since(other, later)
        if (
            mark.removes
            and not mark.starts
            and index > first
            and since is not None
            and since <= index
        ):
            return replace(mark, score=1.0)  # like a search's, it spares the other's way back
        size = self._loop.source.size
        both = others.mask(size)
        if mask := self._mask(owner, index):
            mask.paint(both, True)
        return Annotation(
            owner,
            mask=PackedMask.of(both),
            removes=index > first and any(x.removes for x in marks.values()),
            corrects=index < first,
            score=mark.score if mark.starts else None,
            since=mark.since,
        )

    def joined(self, object_id: int, other: int) -> PromptSet:
        """One object takes the marks of both. On a marked frame, it gets both masks."""
        if object_id == other:
            raise InputError("an object cannot be joined with itself")
        ids, prompts, marks = (object_id, other), self._prompts, dict[int, Annotation]()
        frames = sorted({*self._marks(object_id), *self._marks(other)})
        first, is_ended = min(self._plan.prompts.first_frames[x] for x in ids), False
        for index in frames:
            if mark := self._joined_mark(ids, index, first):
                # After the user's removal, only the user's mark starts an object again.
                marks[index] = mark = replace(mark, score=None) if is_ended else mark
                is_ending = mark.removes and mark.score is None and index > first
                is_ended = (is_ended or is_ending) and not mark.starts
        kept, gone = map(prompts.info, ids)
        info = replace(gone.followed_by(kept), hidden=kept.hidden)
        may_show = joined([*self._may_show(object_id), *self._may_show(other)])
        info = replace(info, absent_frames=without(info.absent_frames, may_show))
        return _with_marks(prompts.without_object(other), info, marks)

    def split(self, object_id: int, index: int, new_id: int) -> PromptSet:
        """The part that does not hold the object's first mark becomes a new object."""
        marks, info = self._marks(object_id), self._prompts.info(object_id)
        first = self._plan.prompts.first_frames[object_id]
        step = FORWARD if index > first else BACKWARD
        border, last_kept = (index, index - 1) if step == FORWARD else (index - 1, index)
        if (mask := self._mask(object_id, border) if border >= 0 else None) is None:
            raise InputError(
                f"{info.title} does not show on frame {border}; to split it, go to the first frame "
                "on which its mask is on the other object"
                if step == FORWARD
                else f"{info.title} does not show before this frame, so it cannot be split here"
            )
        moved = {n: x for n, x in marks.items() if (n - border) * step >= 0}
        kept = {n: x for n, x in marks.items() if n not in moved}
        if step == BACKWARD:
            moved[border] = Annotation(
                new_id, mask=mask, score=marks[first].score, since=marks[first].since
            )
        elif _is_carried_forward(marks, border):
            moved[border] = Annotation(new_id, mask=mask)
        if step == FORWARD and not _is_carried_forward(marks, border):
            # Its frames before the border were tracked back from a mark that is now the other's.
            since = min(
                (x.since for x in moved.values() if x.since is not None and x.since < border),
                default=None,
            )
            if before := self._mask(object_id, last_kept):
                kept[last_kept] = Annotation(object_id, mask=before, since=since)
        new_info = replace(info, id=new_id, name=None, colour=None)
        prompts = _with_marks(_with_marks(self._prompts, info, kept), new_info, moved)
        for x, beyond in ((object_id, border), (new_id, last_kept)):
            if prompts.is_tracked_into(beyond, x):
                prompts = prompts.changed({(beyond, x): Annotation(x, removes=True)})
        return prompts

    def hand_over_masks(self, prompts: PromptSet, giver: int, taker: int) -> None:
        """Where the new prompts track the `taker` just as the `giver` was, copy the masks."""
        if self._loop.core.is_joint:
            return
        blank, marks = replace(prompts, objects={}, annotations={}), prompts.by_object[taker]
        plans = (
            self._loop.plan_of(_with_marks(blank, ObjectInfo(x), marks)) for x in (giver, taker)
        )
        givers, takers = (
            {(x.direction, x.start, y.first): y.hash for x in plan.passes for y in x.stretches}
            for plan in plans
        )
        self._loop.store.copy(giver, taker, {givers[x]: takers[x] for x in givers if x in takers})
