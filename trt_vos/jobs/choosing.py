"""A run's objects: it chooses them where it was given none, and says where each is."""

import logging

from trt_vos.errors import InputError, naming_frame
from trt_vos.jobs.request import Request
from trt_vos.runtime.engine import check_takes_clicks
from trt_vos.runtime.loop import Loop
from trt_vos.runtime.masks.packed import PackedMask
from trt_vos.runtime.media.images import as_png
from trt_vos.runtime.media.writers.painting import Painter
from trt_vos.runtime.prompts.prompt import from_labels
from trt_vos.runtime.prompts.prompt_set import ObjectInfo, PromptSet
from trt_vos.runtime.propagation.plan import FORWARD
from trt_vos.runtime.propagation.propagator import picture_key

_log = logging.getLogger(__name__)


def choose_objects(session: Loop, request: Request, index: int) -> bytes:
    """Mark the main objects of a frame, and return a picture of them."""
    check_takes_clicks(session.engine)
    frame = session.propagator.frames.get(index, FORWARD, session.plan_of().frames)
    found, classes = session.core.find_objects(
        frame.pixels, request.max_objects, picture_key(frame)
    )
    if not classes:
        has_one = session.engine.manifest.detector is not None
        reason = "the detector finds nothing" if has_one else "the engine folder has no detector"
        _log.info("%s, so the objects are chosen by their size, contrast and place", reason)
    if not found.any():
        raise InputError(
            f"no object stands out on frame {frame.name}; mark one with --point, --box or "
            "--mask, or choose another --frame"
        )
    if request.expects_prompts:
        chosen = ", ".join(classes.values()) or f"{found.max()} that stand out"
        _log.warning("it has no mask, prompts or labels, so trt-vos chose the objects: %s", chosen)
    objects = {x: ObjectInfo(x, class_name=name) for x, name in classes.items()}
    session.history.add_found(PromptSet(objects, {index: tuple(from_labels(found))}))
    return as_png(Painter().picture(frame.rgb, found))


def announce(session: Loop, object_id: int, index: int, packed: PackedMask) -> None:
    """Print an object's first area and box, which show a slip in the coordinates at once."""
    info = session.history.prompts.info(object_id)
    name = f" {info.name!r}" if info.name else ""
    name += f", {info.class_name}," if info.class_name else ""
    where = f"{packed.area} pixels in {','.join(map(str, packed.box))}"
    _log.info("object %d%s on frame %s: %s", object_id, name, session.source.name_of(index), where)


def announce_objects(session: Loop) -> set[int]:
    """Announce the objects with masks, and check and announce those of the first marked frame.

    Returns the others that the user marked, whose first masks are not known yet.
    """
    plan, known = session.plan_of(), dict[int, PackedMask]()
    firsts = {x: n for x, n in plan.prompts.first_frames.items() if not plan.prompts.is_found(x)}
    for x, index in firsts.items():
        if packed := plan.prompts.by_object[x][index].mask:
            known[x] = packed
    first = min(firsts.values(), default=None)
    if first is not None and (first == plan.frames.start or not session.source.is_live):
        frame = session.propagator.frames.get(first, FORWARD, plan.frames)
        masks = session.preview(frame, is_quick=True)
        with naming_frame(frame.name):
            masks.check_distinct()
        known |= {x: masks.objects[x].packed for x in masks.new if firsts.get(x) == first}
    for x in sorted(known):
        announce(session, x, firsts[x], known[x])
    return firsts.keys() - known.keys()
