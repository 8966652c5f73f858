"""A clip's prompts as they are edited, with undo and redo."""

import threading
from dataclasses import dataclass, replace

from trt_vos.runtime.detection.search import SearchState
from trt_vos.runtime.prompts.prompt import Annotation
from trt_vos.runtime.prompts.prompt_set import ObjectInfo, PromptSet


@dataclass(frozen=True)
class Change:
    """What differs from one `PromptSet` to another. None takes something back."""

    frame: int | None  # the one that was edited
    objects: dict[int, ObjectInfo | None]
    annotations: list[tuple[int, int, Annotation | None]]  # each after its frame and id
    start: int
    end: int | None

    @classmethod
    def between(cls, old: PromptSet, new: PromptSet, frame: int | None) -> "Change":
        ids = sorted({*old.objects, *new.objects})
        objects = {x: new.objects.get(x) for x in ids if old.objects.get(x) != new.objects.get(x)}
        places = {(n, x) for side in (old, new) for x, own in side.by_object.items() for n in own}
        differing = (x for x in sorted(places) if old.annotation_of(*x) != new.annotation_of(*x))
        annotations = [(*x, new.annotation_of(*x)) for x in differing]
        return cls(frame, objects, annotations, new.start, new.end)

    def applied(self, old: PromptSet) -> PromptSet:
        objects = {x: info for x, info in {**old.objects, **self.objects}.items() if info}
        changed = old.changed({(index, x): own for index, x, own in self.annotations})
        return replace(changed, objects=objects, start=self.start, end=self.end)


class History:
    """One thread may edit it while another adds the objects that the detector finds."""

    def __init__(self, prompts: PromptSet) -> None:
        self.prompts = prompts
        self.undoing: list[Change] = []
        self.redoing: list[Change] = []
        self.revision = 0  # counts the edits that change masks
        self.search = SearchState()
        self.lock = threading.RLock()

    def _edit(self, prompts: PromptSet, undoing: list[Change], redoing: list[Change]) -> None:
        self.revision += prompts.checksum != self.prompts.checksum
        self.prompts, self.undoing, self.redoing = prompts, undoing, redoing

    def record(self, old: PromptSet, new: PromptSet, frame: int | None = None) -> None:
        """Make the edit that leads from `old` to `new`. Objects found since `old` stay."""
        with self.lock:
            prompts = Change.between(old, new, frame).applied(self.prompts)
            self._edit(prompts, [*self.undoing, Change.between(prompts, self.prompts, frame)], [])

    def travel(self, *, back: bool) -> int | None:
        """Undo or redo an edit, if there is one, and return its frame."""
        with self.lock:
            behind, ahead = (self.undoing, self.redoing) if back else (self.redoing, self.undoing)
            if not behind:
                return None
            frame, prompts = behind[-1].frame, behind[-1].applied(self.prompts)
            behind, ahead = behind[:-1], [*ahead, Change.between(prompts, self.prompts, frame)]
            self._edit(prompts, *((behind, ahead) if back else (ahead, behind)))
            return frame

    def add_found(self, found: PromptSet) -> None:
        """Add prompts that trt-vos made itself. They are no edit, so no undo takes them back."""
        with self.lock:
            self.prompts = found.followed_by(self.prompts)
