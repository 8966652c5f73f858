"""Chooses the objects of a run that was given none."""

import logging

from trt_vos.errors import InputError
from trt_vos.jobs.inputs import Inputs
from trt_vos.jobs.record import Record
from trt_vos.runtime.core import Core
from trt_vos.runtime.media.images import as_png
from trt_vos.runtime.media.sinks.painting import Painter
from trt_vos.runtime.walker import picture_key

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
