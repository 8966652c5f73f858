"""A run's objects: it chooses them where it was given none, and says where each is."""

import logging

from trt_vos.errors import InputError
from trt_vos.jobs.inputs import Inputs
from trt_vos.results.record import Record
from trt_vos.runtime.inference.core import Core
from trt_vos.runtime.masks.packed import PackedMask
from trt_vos.runtime.media.images import as_png
from trt_vos.runtime.media.writers.painting import Painter
from trt_vos.runtime.propagation.propagator import naming, picture_key

_log = logging.getLogger(__name__)


def choose_objects(core: Core, inputs: Inputs, earlier: Record | None) -> bytes:
    """Mark the main objects, and return a picture of them."""
    frame = inputs.source.counted_frame(inputs.schedule.anchor)
    # A run keeps the objects that it began with, even if its folder has gained a detector.
    uses_detector = earlier is None or any(x.class_name for x in earlier.objects)
    found, classes = core.find_objects(
        frame.rgb, inputs.request.max_objects, picture_key(frame), uses_detector=uses_detector
    )
    if uses_detector and not classes:
        has_one = core.engine.manifest.detector is not None
        reason = "the detector finds nothing" if has_one else "the engine folder has no detector"
        _log.info("%s, so the objects are chosen by their size, contrast and place", reason)
    if not found.any():
        raise InputError(
            f"no object stands out on frame {frame.name}; mark one with --point, --box or "
            "--mask, or choose another --frame"
        )
    if inputs.request.expects_prompts:
        chosen = ", ".join(classes.values()) or f"{found.max()} that stand out"
        _log.warning("it has no mask, prompts or labels, so trt-vos chose the objects: %s", chosen)
    inputs.schedule.mark_found(found, classes)
    return as_png(Painter().picture(frame.rgb, found))


def announce(inputs: Inputs, object_id: int, region: PackedMask) -> None:
    """Its area and box show a slip in the coordinates at once."""
    schedule = inputs.schedule
    name = f" {schedule.names[object_id]!r}" if object_id in schedule.names else ""
    name += f", {schedule.classes[object_id]}," if object_id in schedule.classes else ""
    frame = inputs.source.name_of(schedule.first_marks[object_id][0])
    where = f"{region.area} pixels in {','.join(map(str, region.box))}"
    _log.info("object %d%s on frame %s: %s", object_id, name, frame, where)


def announce_objects(core: Core, inputs: Inputs) -> None:
    """Those with masks, and those of the first marked frame, whose clicks it thereby checks."""
    schedule, source = inputs.schedule, inputs.source
    regions = {x: mask for x, (_, mask) in schedule.first_marks.items() if mask}
    if marks := schedule.marks.get(schedule.tried_frame):
        frame = source.counted_frame(schedule.tried_frame)
        with naming(frame):
            core.predict(frame.rgb, picture_key(frame))
            masks = core.preview(marks)
        regions |= {x: PackedMask.of(masks.mask(x)) for x in masks.marked}
    for object_id in sorted(regions):
        announce(inputs, object_id, regions[object_id])
