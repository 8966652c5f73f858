"""The studio's long tasks: tracking, finding objects, and working out a mark's exact mask."""

from collections.abc import Callable, Iterable
from contextlib import closing

from trt_vos.jobs.request import Request
from trt_vos.results.open_result import OpenResult
from trt_vos.runtime.detection.association import SAME
from trt_vos.runtime.detection.search import known_classes
from trt_vos.runtime.masks.frame_masks import Masks
from trt_vos.runtime.prompts.prompt import Annotation, from_labels
from trt_vos.runtime.prompts.prompt_set import ObjectInfo, PromptSet
from trt_vos.runtime.propagation.plan import FORWARD, Plan
from trt_vos.runtime.propagation.propagator import picture_key
from trt_vos.runtime.propagation.ranges import Ranges, frame_count, within
from trt_vos.studio.background import Job
from trt_vos.studio.edits import restarted
from trt_vos.studio.frame_cache import FrameCache

_SPARED_STEPS = 30  # the marks that can be undone or redone with no tracking


class Tasks:
    """They run one at a time. `on_masks` is called when masks change, and `say` with a notice."""

    def __init__(
        self,
        result: OpenResult,
        pictures: FrameCache,
        on_masks: Callable[[], None],
        say: Callable[[str], None],
    ) -> None:
        self._result, self._session, self._history = result, result.session, result.history
        self._pictures, self._on_masks, self._say = pictures, on_masks, say

    @property
    def length(self) -> int:
        return self._session.propagator.frames.length or self._pictures.count

    def missing(self, plan: Plan, direction: int | None = None) -> Ranges:
        return within(self._session.missing(plan, direction), range(self.length))

    @property
    def searching(self) -> tuple[str, ...]:
        """The classes of a search that has frames left."""
        options, end = self._history.search_options, self._history.prompts.end
        stop = self.length if end is None else min(end + 1, self.length)
        return options.classes if options and self._history.search.searched < stop else ()

    def _read_up_to(self, index: int, job: Job) -> None:
        """Count the frames before one. In a long video that takes minutes, and can be stopped."""
        with closing(self._result.source.count_to(index)) as passed:
            for frame in passed:
                if job.phase != "reading":
                    job.begin("reading", index + 1 - frame)
                job.advance()

    def _drop_lost_marks(self) -> None:
        """A damaged video may show frames that turn out not to decode in order."""
        if not self._result.source.problem:
            return
        self._pictures.recount()
        old = self._history.prompts
        if lost := [
            (n, x.id) for n, own in old.annotations.items() if n >= self.length for x in own
        ]:
            new = old.changed(dict.fromkeys(lost))
            for _, x in lost:
                new = restarted(new, x)
            self._history.record(old, new)
            self._say(f"only {self.length} frames can be read, so later marks were removed")

    def _spare_masks_within_reach(self) -> None:
        plans = map(self._session.plan_of, self._history.within_reach(_SPARED_STEPS))
        passes = (x for plan in plans for x in plan.passes)
        self._session.store.spared = {stretch.hash for x in passes for stretch in x.stretches}

    def exact_masks(self, prompts: PromptSet, index: int, job: Job) -> Masks:
        """A frame's masks, for the objects that have been tracked up to it."""
        self._read_up_to(index, job)
        job.begin("settling")
        self._session.propagator.on_frame = lambda *_: job.check()
        return self._session.preview(self._pictures.frame(index), prompts, is_quick=True)

    def track(self, directions: Iterable[int], job: Job) -> None:
        """Track what is out of date, and complete the result if nothing is then left."""
        result, session = self._result, self._session
        if result.is_finished():
            return

        def after_frame(index: int, is_new: bool) -> None:
            if is_new:
                self._on_masks()
            job.advance(is_new or job.phase == "finishing", index if is_new else None)

        if classes := self.searching:
            known_classes(session.engine.manifest, classes)
        missing = {x: self.missing(session.plan_of(), x) for x in directions}
        firsts = [y[0][0] if x == FORWARD else y[-1][1] + 1 for x, y in missing.items() if y]
        self._read_up_to(max(firsts, default=0), job)
        self._drop_lost_marks()
        self._spare_masks_within_reach()
        job.begin("finding" if classes else "tracking", sum(map(frame_count, missing.values())))
        result.check_room(result.folder)
        try:
            with result.writing(after_frame):
                for direction in missing:
                    session.track_outdated(direction)
                if not self.missing(plan := session.plan_of()):
                    job.begin("finishing", len(plan.frames[: self.length - plan.frames.start]))
                    result.finish(prunes=False)
        finally:
            self._on_masks()
        if classes and not self.searching and not self._history.search.found:
            self._say(f"the search found no new {' or '.join(classes)}")

    def mark_main_objects(self, index: int, next_id: Callable[[], int], job: Job) -> bool:
        """Mark those of a frame's main objects that have no mask. False if there are none."""
        session, prompts = self._session, self._history.prompts
        self._read_up_to(index, job)
        job.begin("finding")
        session.propagator.on_frame = lambda *_: job.check()
        frame = self._pictures.frame(index)
        known = [x.packed for x in session.preview(frame, prompts).objects.values()]
        labels, classes = session.core.find_objects(
            frame.pixels, Request.max_objects, picture_key(frame)
        )
        new = [
            x for x in from_labels(labels) if x.mask and all(x.mask.iou(y) < SAME for y in known)
        ]
        with self._history.lock:
            job.check()
            old = prompts = self._history.prompts
            for x, own in enumerate(new, next_id()):
                prompts = prompts.with_object(ObjectInfo(x, class_name=classes.get(own.id)))
                prompts = prompts.changed({(index, x): Annotation(x, mask=own.mask)})
            if new:
                self._history.record(old, prompts, index)
        if not new:
            self._say(f"no {'other ' * bool(known)}object stands out on this frame")
        return bool(new)
