"""Searches a clip frame by frame, and tracks each found object back to where it entered."""

import logging
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING

from trt_vos.runtime.detection.association import owner
from trt_vos.runtime.detection.finding import Findings
from trt_vos.runtime.detection.search import SearchOptions, SearchState
from trt_vos.runtime.inference.shots import is_cut
from trt_vos.runtime.masks.frame_masks import Masks
from trt_vos.runtime.media.sources.contract import Frame
from trt_vos.runtime.prompts.prompt_set import ObjectInfo, PromptSet
from trt_vos.runtime.propagation.frame_reader import PastTheEnd
from trt_vos.runtime.propagation.plan import BACKWARD, FORWARD
from trt_vos.runtime.propagation.propagator import picture_key

if TYPE_CHECKING:
    from trt_vos.runtime.loop import Loop

_log = logging.getLogger(__name__)
_REACH = 150  # frames before the last look; a frame is final only once the search is so far past it


def reach(options: SearchOptions, state: SearchState, index: int) -> int:
    """The first frame that an object can be tracked back to, if it is found on this one."""
    return max(state.shot_start, index - options.every - _REACH)


def _ends_shot(loop: "Loop", frame: Frame) -> bool:
    """Whether a frame is the last of its shot, or of the range. A live source cannot tell."""
    if loop.source.is_live:
        return False
    frames = loop.plan_of().frames
    with suppress(PastTheEnd):
        if frame.index + 1 in frames:
            after = loop.propagator.frames.get(frame.index + 1, FORWARD, frames)
            own, following = frame.pixels.thumbnail, after.pixels.thumbnail
            return own is not None and (following is None or is_cut(own, following))
    return True


def _entry(loop: "Loop", found: PromptSet, index: int, object_id: int, lowest: int) -> int:
    """Track an object back until it vanishes or merges with another. Returns its first frame."""
    prompts = found.followed_by(loop.history.prompts)
    start = prompts.by_object[object_id][index]
    known = loop.plan_of(prompts)
    trial = loop.plan_of(prompts.changed({(index, object_id): replace(start, since=lowest)}))
    refills = (x for x in trial.refills if x.start == index and object_id in x.at(index).ids)
    if (own := next(refills, None)) is None:  # the user has removed the object
        return index
    for before in own.frames[::BACKWARD]:
        loop.refiller.track(trial, [own], before, counts=False)
        mask = loop.store.get(before, {object_id: own.at(before).hash})[object_id].packed
        others = loop.masks(known, before)
        shown = {x: y.packed for x, y in others.objects.items() if y.packed.area}
        classes = {x: name for x, name in others.classes.items() if prompts.is_found(x)}
        class_name = found.info(object_id).class_name or ""
        if not mask.area or object_id in shown or owner(mask, class_name, shown, classes):
            return before + 1
    return own.last


def search(loop: "Loop", frame: Frame, masks: Masks) -> bool:
    """Search the next frame, whose `masks` these are, and add to the prompts what comes of it.

    It returns False and adds nothing if an edit has changed the objects or the search meanwhile.
    """
    history, index = loop.history, frame.index
    with history.lock:
        prompts, options, state = history.prompts, history.search_options, history.search
    if options is None:
        return False
    named, is_last = (index, frame.pixels, picture_key(frame)), _ends_shot(loop, frame)
    known = loop.engine.manifest.detector.classes if loop.engine.manifest.detector else ()
    earlier = {x: y for x, y in masks.classes.items() if prompts.is_found(x) and y in known}
    findings = Findings(
        loop.core, options, state, named, masks, prompts.first_frames, earlier, is_last=is_last
    )
    found = PromptSet().changed({(index, x): own for x, own in findings.annotations.items()})
    lowest = max(prompts.start, reach(options, findings.state, index))
    for x in findings.starts:
        found = found.with_object(ObjectInfo(x, class_name=findings.classes[x]))
        since = index
        if lowest < index and not prompts.forward_only:
            since = _entry(loop, found, index, x, lowest)
        if since < index:
            found = found.changed({(index, x): replace(findings.annotations[x], since=since)})
        verb = "again from" if x in prompts.first_frames else "from"
        name = loop.source.name_of(since)
        _log.info("object %d, %s, %s frame %s", x, findings.classes[x], verb, name)
    if findings.state.looked == index:
        loop.store.put_boxes(index, findings.boxes)
    with history.lock:
        if history.search is not state or history.prompts.ids != prompts.ids:
            return False
        if found.annotations:
            history.add_found(found)
        history.search = findings.state
    return True
