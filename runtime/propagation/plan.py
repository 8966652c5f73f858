"""The order in which frames are tracked, and so which marks each frame's masks depend on.

Tracking begins at the origin, the first frame on which an object starts. From there one leg runs
forward and one backward, and neither sees the other's marks.
"""

from bisect import bisect_right
from collections.abc import Mapping

from trt_vos.runtime.prompts.prompt import Annotations
from trt_vos.runtime.prompts.prompt_set import AnnotationsByFrame
from trt_vos.storage import digest

_DIGITS = 16


class Route:
    def __init__(
        self, marks: AnnotationsByFrame, start: int = 0, forward_only: bool = False
    ) -> None:
        self._marks = marks
        starts = [index for index, found in marks.items() if any(x.starts for x in found)]
        self.first_start = min(starts, default=None)
        self.origin = start if forward_only or self.first_start is None else self.first_start
        self.checksums = {
            index: digest([mark.checksum for mark in marks[index]])[:_DIGITS]
            for index in sorted(marks)
        }
        self._legs = {step: self._leg(step) for step in (1, -1)}

    def _leg(self, step: int) -> tuple[list[int], list[str]]:
        """The distances from the origin at which the lineage changes, and what it becomes."""
        distances, lineages = [0], [digest([self.origin, self.checksums.get(self.origin)])]
        for index in sorted(self.checksums)[::step]:
            if (distance := (index - self.origin) * step) > 0:
                distances.append(distance)
                lineages.append(digest([lineages[-1], index, self.checksums[index]]))
        return distances, lineages

    def marks_on(self, index: int) -> Annotations:
        return self._marks.get(index, ())

    def mended_on(self, index: int) -> set[int]:
        """The objects that are tracked backward to a frame, so that marks on it correct them."""
        behind = self.marks_on(self.origin) if index < self.origin else ()
        return {mark.id for mark in behind if mark.starts}

    def lineage(self, index: int) -> str:
        """A checksum of all the marks that a frame's masks depend on."""
        distances, lineages = self._legs[-1 if index < self.origin else 1]
        return lineages[bisect_right(distances, self.distance(index)) - 1][:_DIGITS]

    def distance(self, index: int) -> int:
        return abs(index - self.origin)

    def before(self, index: int) -> int | None:
        """The frame that is tracked just before this one."""
        return None if index == self.origin else index + (1 if index < self.origin else -1)

    def leads_to(self, earlier: int, index: int) -> bool:
        """Whether `earlier` is on the way to `index`, or is that frame."""
        return min(self.origin, index) <= earlier <= max(self.origin, index)

    def unchanged(self, origin: int, checksums: Mapping[int, str], frames: range) -> range:
        """Those of `frames` that have the same masks on an earlier route as on this one."""
        marked = {*checksums, *self.checksums}
        changed = [x for x in marked if checksums.get(x) != self.checksums.get(x)]
        if origin != self.origin or origin in changed:
            return range(self.origin, self.origin)
        low = max([frames.start, *(x + 1 for x in changed if x < origin)])
        return range(low, min([frames.stop, *(x for x in changed if x > origin)]))
