"""What a run can keep of an earlier result in its folder."""

import logging

from trt_vos.errors import InputError, explaining_damage
from trt_vos.jobs.filling import missing_files
from trt_vos.jobs.inputs import Inputs
from trt_vos.jobs.ledger import Ledger
from trt_vos.results import migrate as first_release
from trt_vos.results.folder import ResultFolder
from trt_vos.results.record import Record
from trt_vos.runtime.propagation.plan import Route
from trt_vos.runtime.propagation.snapshots import Snapshots

_log = logging.getLogger(__name__)


def is_finished(earlier: Record, folder: ResultFolder, inputs: Inputs) -> bool:
    """Whether it has the marks, names and classes that are asked for, and all its files."""
    if earlier.status != "complete" or not inputs.has_marks_of(earlier):
        return False
    layout = inputs.layout([x.id for x in earlier.objects])
    frames = range(earlier.first_frame, earlier.first_frame + earlier.frames)
    schedule = inputs.schedule
    finds_classes = schedule.is_unprompted or schedule.detects
    return (
        all(x.name == schedule.names.get(x.id) for x in earlier.objects)
        and all(
            x.class_name == schedule.classes.get(x.id, x.class_name if finds_classes else None)
            for x in earlier.objects
        )
        and all((folder.path / name).exists() for name in layout.single_files)
        and not any(missing_files(folder.files, layout, inputs, frames))
    )


def _warn_of_moved_starts(earlier: Record, route: Route, frame_name: str) -> None:
    for mark in route.marks_on(route.origin):
        was_later = any(x.id == mark.id and x.prompted > route.origin for x in earlier.objects)
        if was_later and mark.starts and not (mark.box or mark.mask):
            _log.warning(
                "object %d now starts from the clicks on frame %s; if they are meant to "
                'mend its tracking there, add "correction": true to them',
                mark.id,
                frame_name,
            )


def ledger_after(
    earlier: Record | None, folder: ResultFolder, inputs: Inputs, route: Route, snapshots: Snapshots
) -> Ledger:
    """A ledger in which the frames that still hold are done."""
    source, schedule = inputs.source, inputs.schedule
    ledger = Ledger(route)
    if earlier is None:
        return ledger
    if inputs.must_track_again(earlier):
        _log.warning(
            "%s was begun by an earlier trt-vos, so it is tracked again from its first frame; "
            "each mask stays until it is replaced",
            inputs.request.out,
        )
        return ledger
    if earlier.progress is None and inputs.has_marks_of(earlier):
        try:
            with explaining_damage(folder.path / first_release.STATE, "it is dropped"):
                earlier = first_release.upgraded(
                    earlier, folder.path, route, schedule.end, snapshots
                )
        except InputError as error:
            _log.warning("%s, so the run starts again from its first frame", error)
    if earlier.progress and earlier.fingerprints["video"] != source.fingerprint:
        snapshots.keep_only(range(earlier.progress.low, earlier.progress.high))  # it was mended
    ledger.take_over(earlier, schedule.start, schedule.end)
    source.problem = earlier.problem if ledger.length else None
    if not schedule.detects:
        _warn_of_moved_starts(earlier, route, source.name_of(route.origin))
    return ledger
