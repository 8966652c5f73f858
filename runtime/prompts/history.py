"""A clip's prompts as they are edited, with undo and redo."""

import threading
from collections.abc import Iterator
from dataclasses import dataclass, replace

from trt_vos.runtime.detection.search import SearchOptions, SearchState
from trt_vos.runtime.prompts.prompt import Annotation
from trt_vos.runtime.prompts.prompt_set import ObjectInfo, PromptSet

Search = tuple[SearchOptions | None, SearchState]


@dataclass(frozen=True)
class Change:
    """What differs from one `PromptSet` to another. None takes something back."""

    frame: int | None  # the one that was edited
    objects: dict[int, ObjectInfo | None]
    annotations: list[tuple[int, int, Annotation | None]]  # each after its frame and id
    start: int
    end: int | None
    search: Search | None = None  # the one to go on with, if the edit began a search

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

    def __init__(self, prompts: PromptSet, search: SearchOptions | None = None) -> None:
        self.prompts = prompts
        self.undoing: list[Change] = []
        self.redoing: list[Change] = []
        self.revision = 0  # counts the edits that change masks
        self.search_options, self.search = search, SearchState()
        self.lock = threading.RLock()

    def _edit(
        self,
        prompts: PromptSet,
        undoing: list[Change],
        redoing: list[Change],
        search: Search | None,
    ) -> None:
        self.revision += prompts.checksum != self.prompts.checksum or search is not None
        self.prompts, self.undoing, self.redoing = prompts, undoing, redoing
        if search:
            self.search_options, self.search = search

    def record(
        self, old: PromptSet, new: PromptSet, frame: int | None = None, *, amends: bool = False
    ) -> None:
        """Make the edit that leads from `old` to `new`. Objects found since `old` stay.

        If it `amends` the last edit, one undo takes back both.
        """
        with self.lock:
            prompts = Change.between(old, new, frame).applied(self.prompts)
            before = self.undoing[-1].applied(self.prompts) if amends else self.prompts
            earlier = self.undoing[:-1] if amends else self.undoing
            self._edit(prompts, [*earlier, Change.between(prompts, before, frame)], [], None)

    def begin_search(self, options: SearchOptions, first_id: int, *, amends: bool = False) -> None:
        """Search the clip from its start, as an edit. Undoing it removes all that it has found.

        If it `amends` the last edit, one undo takes back both.
        """
        with self.lock:
            earlier = self.search_options, replace(self.search, next_id=first_id)
            undoing = [*self.undoing]
            change = undoing.pop() if amends else Change.between(self.prompts, self.prompts, None)
            search = options, SearchState(next_id=first_id)
            self._edit(self.prompts, [*undoing, replace(change, search=earlier)], [], search)

    def travel(self, *, back: bool) -> int | None:
        """Undo or redo an edit, if there is one, and return its frame."""
        with self.lock:
            behind, ahead = (self.undoing, self.redoing) if back else (self.redoing, self.undoing)
            if not behind:
                return None
            frame, search, prompts = behind[-1].frame, behind[-1].search, self.prompts
            if back and search:
                for x in filter(prompts.is_found, prompts.ids):
                    prompts = prompts.without_object(x) if x >= search[1].next_id else prompts
            prompts = behind[-1].applied(prompts)
            current = (self.search_options, self.search) if search else None
            reverse = replace(Change.between(prompts, self.prompts, frame), search=current)
            behind, ahead = behind[:-1], [*ahead, reverse]
            self._edit(prompts, behind if back else ahead, ahead if back else behind, search)
            return frame

    def within_reach(self, steps: int) -> Iterator[PromptSet]:
        """The prompts, and those that undo and redo lead to, up to so many marks away."""
        with self.lock:
            now, stacks = self.prompts, (self.undoing, self.redoing)
        yield now
        for changes in stacks:
            prompts = now
            for change in [x for x in reversed(changes) if x.annotations][:steps]:
                yield (prompts := change.applied(prompts))

    def add_found(self, found: PromptSet) -> None:
        """Add prompts that trt-vos made itself. They are no edit of their own."""
        with self.lock:
            self.prompts = found.followed_by(self.prompts)
