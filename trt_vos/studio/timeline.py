"""Each object's lane: where it is marked, absent or doubtful."""

from dataclasses import dataclass

from trt_vos.jobs.ledger import Ledger
from trt_vos.results.record import Record
from trt_vos.runtime.prompts.prompt import Corners, Point
from trt_vos.runtime.propagation.ranges import Ranges, within
from trt_vos.studio.document import PromptSet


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
    """Its ranges are within the frames that are up to date."""

    id: int
    name: str | None
    class_name: str | None
    colour: str
    hidden: bool
    first_frame: int | None
    marks: list[Marked]
    absent: Ranges
    uncertain: Ranges
    jumps: Ranges


def lanes(document: PromptSet, ledger: Ledger, record: Record | None) -> list[ObjectLane]:
    marks: dict[int, list[Marked]] = {x: [] for x in document.objects}
    for index in sorted(document.marks):
        for x in document.marks[index]:
            marks[x.id].append(
                Marked(index, x.points, x.negative_points, x.box, x.absent, x.removes)
            )
    jumps = {x.id: within(x.jumps, ledger.done) for x in record.objects} if record else {}
    return [
        ObjectLane(
            **vars(subject),
            first_frame=document.first_frames.get(x),
            marks=marks[x],
            absent=ledger.absent(x),
            uncertain=ledger.uncertain[x],
            jumps=jumps.get(x, []),
        )
        for x, subject in sorted(document.objects.items())
    ]
