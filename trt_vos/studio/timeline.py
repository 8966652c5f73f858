"""Each object's lane: where it is marked, absent or doubtful."""

from dataclasses import dataclass, replace

from trt_vos.results.open_result import OpenResult
from trt_vos.runtime.prompts.prompt import Corners, Point
from trt_vos.runtime.prompts.prompt_set import ObjectInfo, PromptSet
from trt_vos.runtime.propagation.plan import Plan
from trt_vos.runtime.propagation.ranges import Ranges, gaps, joined, within

_COLOURS = (
    *("#38bdf8", "#f472b6", "#4ade80", "#a78bfa", "#fb923c"),
    *("#2dd4bf", "#f87171", "#d9f99d", "#6366f1", "#e879f9"),
)


@dataclass(frozen=True)
class Marked:
    frame: int
    points: tuple[Point, ...]
    negative_points: tuple[Point, ...]
    box: Corners | None
    absent: bool
    ends: bool


@dataclass(frozen=True)
class ObjectLane:
    id: int
    name: str | None
    class_name: str | None
    colour: str
    hidden: bool
    first_frame: int | None
    marks: list[Marked]
    stored: Ranges  # the frames that have its mask, whether up to date or not
    tracked: Ranges  # the frames that are up to date; the ranges below lie within these
    absent: Ranges
    uncertain: Ranges
    jumps: Ranges


def shown_info(prompts: PromptSet, object_id: int) -> ObjectInfo:
    """What is said of an object, with a colour of its own if it was given none."""
    info = prompts.info(object_id)
    return replace(info, colour=info.colour or _COLOURS[(object_id - 1) % len(_COLOURS)])


def lanes(prompts: PromptSet, plan: Plan, result: OpenResult, frames: range) -> list[ObjectLane]:
    """Each object's lane over these frames, which are those of the range."""
    store = result.session.store
    coverage, missing, found = store.coverage(plan, frames), store.missing(plan), []
    for x in prompts.ids:
        own, untracked = coverage[x], within(missing.get(x, [(0, frames.stop)]), frames)
        marks = [
            Marked(index, y.points, y.negative_points, y.box, y.absent, y.removes)
            for index, y in prompts.by_object.get(x, {}).items()
        ]
        lane = ObjectLane(
            **vars(shown_info(prompts, x)),
            first_frame=prompts.first_frames.get(x),
            marks=marks,
            stored=store.ever_stored(x),
            tracked=gaps(untracked, frames),
            absent=gaps(joined([*own.shown, *untracked]), frames),
            uncertain=result.uncertain(plan, x, own),
            jumps=own.jumps,
        )
        found.append(lane)
    return found
