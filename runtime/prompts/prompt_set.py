"""The marks on a clip, by frame, with undo and redo. It knows no files."""

from collections.abc import Mapping

from trt_vos.runtime.prompts.prompt import Annotation, Annotations, in_order

AnnotationsByFrame = Mapping[int, Annotations]


def adding(marks: Annotations, added: Annotations) -> Annotations:
    by_id: dict[int, Annotation] = {mark.id: mark for mark in marks}
    for mark in added:
        by_id[mark.id] = by_id[mark.id].followed_by(mark) if mark.id in by_id else mark
    return in_order(by_id.values())


class Annotations:
    def __init__(self) -> None:
        self.by_frame: AnnotationsByFrame = {}
        # Each step is a frame, and the marks to give it.
        self._undoing: list[tuple[int, Annotations]] = []
        self._redoing: list[tuple[int, Annotations]] = []

    def on(self, index: int) -> Annotations:
        return self.by_frame.get(index, ())

    def proposed(self, index: int, marks: Annotations) -> AnnotationsByFrame:
        """All marks as they would be after `set`."""
        return {frame: x for frame, x in {**self.by_frame, index: marks}.items() if x}

    def _swap(self, index: int, marks: Annotations) -> tuple[int, Annotations]:
        earlier = self.on(index)
        self.by_frame = self.proposed(index, marks)
        return index, earlier

    def set(self, index: int, marks: Annotations) -> None:
        self._undoing.append(self._swap(index, marks))
        self._redoing.clear()

    def undo(self) -> int | None:
        """The frame that changed, or None if there was nothing to undo."""
        if not self._undoing:
            return None
        self._redoing.append(self._swap(*self._undoing.pop()))
        return self._redoing[-1][0]

    def redo(self) -> int | None:
        if not self._redoing:
            return None
        self._undoing.append(self._swap(*self._redoing.pop()))
        return self._undoing[-1][0]
