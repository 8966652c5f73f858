"""Which frames of a run are done, which objects it met, and where each showed or was uncertain."""

from collections import defaultdict

from trt_vos.results.record import Progress, Record
from trt_vos.runtime.masks.frame_masks import Masks
from trt_vos.runtime.propagation.plan import Route
from trt_vos.runtime.propagation.ranges import Ranges, gaps, include, within
from trt_vos.runtime.propagation.shots import UNCERTAIN_BELOW


class Ledger:
    def __init__(self, route: Route) -> None:
        self._route = route
        self.done = range(route.origin, route.origin)
        self.dropped = 0  # frames among those, which a live source skipped
        self.length: int | None = None  # of the clip, once its end has been met
        self.detected: dict[int, tuple[int, str]] = {}  # an object's first frame, and its class
        self._shown: dict[int, Ranges] = defaultdict(list)
        self.uncertain: dict[int, Ranges] = defaultdict(list)
        self.warnings: dict[int, list[str]] = {}

    @property
    def frames(self) -> int:
        return len(self.done) - self.dropped

    def absent(self, object_id: int) -> Ranges:
        return gaps(self._shown[object_id], self.done)

    def take_over(self, earlier: Record, start: int, end: int | None) -> None:
        """Count as done what an earlier run did, as far as its marks were the same."""
        if (progress := earlier.progress) is None:
            return
        self.length = progress.length
        stop = progress.high if end is None else min(progress.high, end + 1)
        wanted = range(max(progress.low, start), stop)
        self.done = done = self._route.unchanged(progress.origin, progress.marks, wanted)
        self.warnings = {index: x for index, x in progress.warnings.items() if index in done}
        for x in earlier.objects:
            self._shown[x.id] = gaps(x.absent, done)
            self.uncertain[x.id] = within(x.uncertain, done)
            if earlier.detect and x.class_name and x.prompted in done:
                self.detected[x.id] = x.prompted, x.class_name

    def record(self, index: int, masks: Masks) -> None:
        """Frames come next to those that are done, at either end."""
        gap = max(1, index + 1 - self.done.stop)
        self.dropped += gap - 1
        self.done = range(min(self.done.start, index), max(self.done.stop, index + 1))
        for object_id, class_name in masks.classes.items():
            self.detected.setdefault(object_id, (index, class_name))
        for object_id in masks.areas():
            include(self._shown[object_id], index, gap)
            if masks.confidence.get(object_id, 1) < UNCERTAIN_BELOW:
                include(self.uncertain[object_id], index, gap)

    def progress(self) -> Progress:
        route, done = self._route, self.done
        warnings = dict(sorted(self.warnings.items()))
        return Progress(route.origin, done.start, done.stop, route.checksums, self.length, warnings)
