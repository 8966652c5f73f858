"""Carries out a person's edits, and keeps the marked frame's masks in step with them."""

import logging
from collections.abc import Callable
from dataclasses import dataclass

from trt_vos.runtime.loop import Loop
from trt_vos.runtime.masks.frame_masks import Masks
from trt_vos.runtime.masks.packed import EMPTY, PackedMask
from trt_vos.runtime.prompts.history import Change
from trt_vos.runtime.prompts.prompt_set import PromptSet
from trt_vos.studio.edits import (
    Canvas,
    Click,
    Describe,
    Edit,
    FrameEdit,
    Join,
    Split,
    Stroke,
    Travel,
    check_in_range,
)
from trt_vos.studio.identities import Identities
from trt_vos.studio.previews import Previews, Shown

_log = logging.getLogger(__name__)
_SPECK = 9  # the pixels that a click changes where the model finds no part


@dataclass(frozen=True)
class Outcome:
    """The frame and the object that an edit was about."""

    frame: int | None = None
    id: int | None = None
    before_click: PackedMask | None = None  # the object's mask


class Editor:
    """Applies edits. `on_masks` is called when a frame is to be shown with other masks."""

    def __init__(self, loop: Loop, previews: Previews, on_masks: Callable[[], None]) -> None:
        self._loop, self._history, self._size = loop, loop.history, loop.source.size
        self._previews, self._on_masks = previews, on_masks
        # The last edit's subject, and the change that undoes it.
        self._latest: tuple[object, Change | None] = None, None

    def shown(self, index: int) -> Shown:
        """A frame's masks. Marks that they lack, as after a restart, are applied first."""
        prompts, previews = self._history.prompts, self._previews
        shown = previews.shown(prompts, index)
        behind = (x for x, status in shown.statuses.items() if status in ("untracked", "outdated"))
        if ids := [x for x in behind if prompts.annotation_of(index, x)]:
            previews.keep(
                prompts, index, previews.sketch(prompts, index, shown, ids), is_exact=False
            )
            self._on_masks()
            return previews.shown(prompts, index)
        return shown

    def _tried(self, old: PromptSet, edit: FrameEdit) -> tuple[PromptSet, Shown, Masks]:
        """The prompts after an edit, and the frame's masks before and after it."""
        index = edit.frame
        check_in_range(old, index)
        shown = (
            self.shown(index)
            if edit.adds
            else self._previews.shown(old, index, with_previews=False)
        )
        new = edit.applied(old, Canvas(self._size, shown.masks))
        ids = [edit.id] * (new.annotations != old.annotations or edit.adds)
        masks = self._previews.sketch(new, index, shown, ids)
        masks.check_distinct()
        return new, shown, masks

    def hover(self, click: Click) -> PackedMask | None:
        """The mask that a click would give its object."""
        own = self._tried(self._history.prompts, click)[2].objects.get(click.id)
        return own.packed if own and own.packed.area else None

    def found_no_part(self, click: Outcome) -> bool:
        """Whether a click has changed only the pixels under it."""
        if click.frame is None or click.id is None or click.before_click is None:
            return False
        before = click.before_click
        after = self._previews.shown(self._history.prompts, click.frame).masks.get(click.id, EMPTY)
        return 0 < abs(after.area - before.area) <= _SPECK

    def _record(self, edit: Edit, old: PromptSet, new: PromptSet, frame: int | None) -> None:
        """An edit that `continues` the one before it is undone together with that."""
        history, subject, amends = self._history, None, False
        if isinstance(edit, Describe | Stroke):
            subject = edit.kind, edit.id, frame
            is_next = subject == self._latest[0] and history.undoing[-1:] == [self._latest[1]]
            amends = edit.continues and is_next
        if new != old:
            history.record(old, new, frame, amends=amends)
            self._latest = subject, history.undoing[-1]

    def _travel(self, edit: Travel) -> Outcome:
        old = self._history.prompts
        frame = self._history.travel(back=edit.kind == "undo")
        new = self._history.prompts
        change = Change.between(old, new, frame)
        changed = [*(x for _, x, _ in change.annotations), *change.objects]
        restored = [x for x in new.ids if x not in old.ids]
        return Outcome(frame, next((x for x in [*restored, *changed] if x in new.ids), None))

    def _regroup(self, edit: Join | Split, next_id: int) -> Outcome:
        old = self._history.prompts
        identities = Identities(self._loop, old, lambda index: self._previews.shown(old, index))
        if isinstance(edit, Join):
            new, giver, taker = identities.joined(edit.id, edit.other), edit.other, edit.id
        else:
            new, giver, taker = identities.split(edit.id, edit.frame, next_id), edit.id, next_id
        identities.hand_over_masks(new, giver, taker)
        frame = edit.frame if isinstance(edit, Split) else None
        self._record(edit, old, new, frame)
        return Outcome(frame, taker)

    def apply(self, edit: Edit, next_id: int) -> Outcome:
        """Make an edit. Bad input changes nothing. `next_id` is free for a new object."""
        old = self._history.prompts
        if isinstance(edit, Travel):
            return self._travel(edit)
        if isinstance(edit, Join | Split):
            return self._regroup(edit, next_id)
        if not isinstance(edit, FrameEdit):
            self._record(edit, old, edit.applied(old), None)
            return Outcome()
        new, shown, masks = self._tried(old, edit)
        before = shown.masks.get(edit.id) if isinstance(edit, Click) else None
        if new.checksum != old.checksum:
            self._previews.keep(new, edit.frame, masks, is_exact=False)
            self._record(edit, old, new, edit.frame)
            for warning in masks.warnings:
                _log.warning("%s", warning)
        return Outcome(edit.frame, edit.id, before)
