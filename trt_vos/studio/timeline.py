"""Each object's lane: where it is marked, tracked or absent."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from trt_vos.runtime.prompts.prompt import Corners, Point
from trt_vos.runtime.prompts.prompt_set import ObjectInfo, PromptSet
from trt_vos.runtime.propagation.mask_store import Coverage, MaskStore
from trt_vos.runtime.propagation.plan import Plan
from trt_vos.runtime.propagation.ranges import Ranges, gaps, joined, within, without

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
    is_found: bool  # a search made it


@dataclass(frozen=True)
class ObjectLane:
    id: int
    name: str | None
    class_name: str | None
    colour: str
    hidden: bool
    absent_frames: Ranges  # by the person's word
    first_frame: int | None
    marks: list[Marked]
    stored: Ranges  # the frames that have its mask, whether up to date or not
    tracked: Ranges  # the frames with nothing left to track, also those before or after its end
    shown: Ranges  # of those, the frames on which it has pixels
    absent: Ranges
    unrecognised: Ranges  # absent, since a cut


def shown_info(prompts: PromptSet, object_id: int) -> ObjectInfo:
    """What is said of an object, with a colour of its own if it was given none."""
    info = prompts.info(object_id)
    return replace(info, colour=info.colour or _COLOURS[(object_id - 1) % len(_COLOURS)])


def lanes(
    prompts: PromptSet,
    plan: Plan,
    store: MaskStore,
    coverage: Mapping[int, Coverage],
    frames: range,
) -> list[ObjectLane]:
    """Each object's lane over these frames, which are those of the range."""
    missing, found = store.missing(plan), []
    for x in prompts.ids:
        own, info = coverage[x], shown_info(prompts, x)
        marks = [
            Marked(
                n,
                y.points,
                y.negative_points,
                y.box,
                y.absent,
                y.removes and not y.starts,
                bool(y.score),
            )
            for n, y in prompts.by_object.get(x, {}).items()
        ]
        empty = without(own.stored, joined([*own.shown, *own.unrecognised]))
        lane = ObjectLane(
            *(x, info.name, info.class_name, info.colour or "", info.hidden, info.absent_frames),
            first_frame=prompts.first_frames.get(x),
            marks=marks,
            stored=store.ever_stored(x),
            tracked=gaps(within(missing.get(x, [(0, frames.stop)]), frames), frames),
            shown=own.shown,
            absent=joined([*empty, *within(info.absent_frames, frames)]),
            unrecognised=own.unrecognised,
        )
        found.append(lane)
    return found
