"""Carries out a person's edits, and keeps the marked frame's masks in step with them."""

import logging
from collections.abc import Callable

from trt_vos.errors import InputError
from trt_vos.runtime.masks.packed import PackedMask
from trt_vos.runtime.prompts.prompt import Annotation
from trt_vos.studio.document import PromptSet
from trt_vos.studio.edits import Canvas, Click, Edit, FrameEdit, Travel
from trt_vos.studio.journal import Journal
from trt_vos.studio.previews import Preview, Previews, Status
from trt_vos.studio.stored import Regions, StoredMasks

_log = logging.getLogger(__name__)


def _warn_of_late_starts(old: PromptSet, new: PromptSet) -> None:
    """Only the objects of the first marked frame are tracked backward, which can surprise."""
    for object_id, first in new.first_frames.items():
        was_late = old.first_frames.get(object_id, old.route.origin) > old.route.origin
        if first > new.route.origin and not was_late:
            title = new.objects[object_id].title
            _log.warning(
                "%s is tracked from frame %d on; if it shows sooner, mark it there too",
                title,
                first,
            )


class Editor:
    """`on_masks` is called when a frame is to be shown with other masks."""

    def __init__(
        self,
        journal: Journal,
        previews: Previews,
        stored: StoredMasks,
        size: tuple[int, int],
        on_masks: Callable[[], None],
    ) -> None:
        self._journal, self._previews, self._stored = journal, previews, stored
        self._size, self._on_masks = size, on_masks

    def shown(self, index: int) -> tuple[Status, Regions]:
        """Marks that the frame's masks do not show yet, as after a restart, are applied first."""
        document = self._journal.document
        status, regions = self._previews.shown(document, index)
        if index in document.marks and status in ("untracked", "outdated"):
            self._previews.keep(document, index, self._previews.sketch(document, index, regions))
            self._on_masks()
            return self._previews.shown(document, index)
        return status, regions

    def _tried(self, edit: FrameEdit) -> tuple[PromptSet, Preview]:
        old, index = self._journal.document, edit.frame
        if not old.covers(index):
            raise InputError("this frame is outside the range; widen that to mark it")
        status, shown = self.shown(index) if edit.adds else ("", self._stored.regions(index) or {})
        new = edit.applied(old, Canvas(self._size, shown))
        if status == "tracked" and new.route.origin == index < old.route.origin:
            # This frame becomes the first, so the objects that reached it must start here too.
            for x in shown.keys() - {edit.id}:
                new = new.with_mark(index, x, Annotation(x, mask=shown[x]))
        return new, self._previews.sketch(new, index, shown)

    def hover(self, click: Click) -> PackedMask | None:
        """The mask that a click would give its object."""
        return self._tried(click)[1].regions.get(click.id)

    def apply(self, edit: Edit) -> int | None:
        """Returns the frame that it changed. Bad input changes nothing."""
        old = self._journal.document
        if isinstance(edit, Travel):
            return self._journal.travel(back=edit.kind == "undo")
        if not isinstance(edit, FrameEdit):
            self._journal.record(edit.applied(old))
            return None
        new, preview = self._tried(edit)
        if new.marks != old.marks:
            self._previews.keep(new, edit.frame, preview)
            self._journal.record(new, edit.frame)
            for warning in preview.warnings:
                _log.warning("%s", warning)
            _warn_of_late_starts(old, new)
        return edit.frame
