"""Carries out a person's edits, and keeps the marked frame's masks in step with them."""

import logging
from collections.abc import Callable

from trt_vos.errors import InputError
from trt_vos.runtime.masks.frame_masks import Masks
from trt_vos.runtime.masks.packed import PackedMask
from trt_vos.runtime.prompts.history import History
from trt_vos.runtime.prompts.prompt_set import PromptSet
from trt_vos.studio.edits import Canvas, Click, Edit, FrameEdit, Travel
from trt_vos.studio.previews import Previews, Shown

_log = logging.getLogger(__name__)


class Editor:
    """Applies edits. `on_masks` is called when a frame is to be shown with other masks."""

    def __init__(
        self,
        history: History,
        previews: Previews,
        size: tuple[int, int],
        on_masks: Callable[[], None],
    ) -> None:
        self._history, self._previews, self._size, self._on_masks = (
            history,
            previews,
            size,
            on_masks,
        )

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

    def _tried(self, old: PromptSet, edit: FrameEdit) -> tuple[PromptSet, Masks]:
        index = edit.frame
        if not old.covers(index):
            raise InputError("this frame is outside the range; widen that to mark it")
        shown = (
            self.shown(index)
            if edit.adds
            else self._previews.shown(old, index, with_previews=False)
        )
        new = edit.applied(old, Canvas(self._size, shown.masks))
        masks = self._previews.sketch(new, index, shown, [edit.id])
        masks.check_distinct()
        return new, masks

    def hover(self, click: Click) -> PackedMask | None:
        """The mask that a click would give its object."""
        own = self._tried(self._history.prompts, click)[1].objects.get(click.id)
        return own.packed if own else None

    def apply(self, edit: Edit) -> int | None:
        """Make an edit, and return the frame that it changed. Bad input changes nothing."""
        history, old = self._history, self._history.prompts
        if isinstance(edit, Travel):
            return history.travel(back=edit.kind == "undo")
        if not isinstance(edit, FrameEdit):
            if (new := edit.applied(old)) != old:
                history.record(old, new)
            return None
        new, masks = self._tried(old, edit)
        if new.annotations != old.annotations:
            self._previews.keep(new, edit.frame, masks, is_exact=False)
            history.record(old, new, edit.frame)
            for warning in masks.warnings:
                _log.warning("%s", warning)
        return edit.frame
