"""A request's prompts, checked and joined with those that its result holds already."""

import logging
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

from trt_vos.errors import InputError
from trt_vos.jobs.request import Request
from trt_vos.results.saved_history import DETECTED, ProjectFile
from trt_vos.runtime.media.sources.contract import Source
from trt_vos.runtime.media.sources.positions import position
from trt_vos.runtime.prompts import mask_files
from trt_vos.runtime.prompts.gathering import PromptGatherer
from trt_vos.runtime.prompts.mask_reader import MaskReader
from trt_vos.runtime.prompts.prompt import Prompt
from trt_vos.runtime.prompts.prompt_file import PromptEntry
from trt_vos.runtime.prompts.prompt_set import Layer, PromptSet
from trt_vos.runtime.propagation.plan import Plan

_log = logging.getLogger(__name__)
_LABELS = (".json", ".txt")  # a "mask" with such an ending is read as a prompts file


class RequestPrompts:
    """The prompts of a request, and the stored ones that stay beside them.

    `stored` is the project that the request goes on from, or a blank one.
    """

    def __init__(self, request: Request, source: Source, stored: ProjectFile) -> None:
        if request.mask and request.mask.suffix.lower() in _LABELS and not request.prompts_file:
            request = replace(request, mask=None, prompts_file=request.mask)
        self._request, self._source = request, source
        self._flags: list[Prompt | PromptEntry] = [*request.prompts, *request.entries]
        self._clicks = f"the clicks on frame {request.frame or 'one'}"  # their origin
        files = filter(None, [request.mask, request.prompts_file, *request.object_masks])
        self.origins = [str(x.resolve()) for x in files]
        self.origins += [self._clicks] * bool(self._flags)
        self.gives_any = bool(self.origins)
        self.origins += [DETECTED] * (request.detect is not None)
        # A command that repeats the prompts of the first one also restates the range.
        first = {*stored.first_origins}
        self.restates = (
            request.update and first <= {*self.origins} and bool(first or not self.origins)
        )
        self.span = span = self._span(PromptSet() if self.restates else stored.span, stored.span)
        self.chosen = position(source, request.frame, "--frame") if request.frame else span.start
        earlier = [x for x in stored.layers if not self._is_given_again(x)]
        gatherer = self._gathered()
        given = gatherer.layers(span, ProjectFile(layers=earlier).prompts.first_frames)
        self.paths, self.given = gatherer.paths, ProjectFile(layers=given).prompts
        kept = [x for x in earlier if not self._is_repeated(x)]
        self.layers = [*kept, *given]
        self._warn_of_files_for_objects()
        taken = ProjectFile(layers=kept).prompts.first_frames
        if request.has_implicit_ids and any(x.id in taken for x in self._flags):
            raise InputError(
                f"{request.out} has objects already, so --point, --box and --polygon need an "
                f"ID: before their numbers; {max(taken) + 1} is free"
            )

    def _span(self, default: PromptSet, stored: PromptSet) -> PromptSet:
        request, source = self._request, self._source
        start = position(source, request.start, "--start") if request.start else default.start
        end = (
            position(source, request.end, "--end", may_exceed=True) if request.end else default.end
        )
        if end is not None and end < start:
            raise InputError(
                f"--end {request.end or end} comes before --start {request.start or start}"
            )
        forward_only = request.forward_only or stored.forward_only or source.is_live
        return PromptSet(start=start, end=end, forward_only=forward_only)

    def _gathered(self) -> PromptGatherer:
        request, source, chosen = self._request, self._source, self.chosen
        masks = MaskReader(
            source.size,
            request.mask_kind,
            void=request.void,
            inverts=request.inverts_masks,
            pixel_aspect=source.pixel_aspect,
        )
        gatherer = PromptGatherer(source, masks, request.first_appearances)
        for index, file in mask_files.one_for_each_object(request.object_masks, chosen):
            named = next(x for x in request.object_masks if x in (file.path, file.path.parent))
            gatherer.add(str(named.resolve()), index, file)
        if path := request.mask:
            for index, file in mask_files.placed(path, source, chosen, bool(request.frame)):
                gatherer.add(str(path.resolve()), index, file)
        for given in self._flags:
            gatherer.add(self._clicks, chosen, given)
        if path := request.prompts_file:
            clip = Path(request.video).stem
            gatherer.add_file(path, clip, self.span.start, chosen if request.frame else None)
        return gatherer

    def _is_given_again(self, layer: Layer) -> bool:
        return layer.origins != (DETECTED,) and {*layer.origins} <= {*self.origins}

    def _is_repeated(self, layer: Layer) -> bool:
        """Whether the new prompts are another version of a layer: they repeat one of its starts."""
        starts = ((n, x) for x, n in layer.prompts.first_frames.items())
        return any(self.given.annotation_of(*x) == layer.prompts.annotation_of(*x) for x in starts)

    def _warn_of_files_for_objects(self) -> None:
        """Files such as obj_1.png and obj_2.png look like frames with one object that leaps."""
        if not self._request.mask or len(self.given.first_frames) != 1:
            return
        if any(self._source.index_of(x.stem) is not None for x in self.paths):
            return
        masks = (x.mask for own in self.given.by_object.values() for x in own.values() if x.mask)
        if any(a.shared_area(b) < min(a.area, b.area) / 10 for a, b in pairwise(masks)):
            _log.warning(
                "%s is read as one object on the frames that its files' numbers name; %s",
                *(self._request.mask, mask_files.PER_OBJECT),
            )

    def check(self, plan: Plan, earlier: PromptSet, is_searching: bool) -> None:
        """Refuse prompts that start no object, and warn of those that do nothing or surprise.

        While it `is_searching`, any id may turn out to be that of an object which is found.
        """
        request, firsts, name_of = self._request, plan.prompts.first_frames, self._source.name_of
        for index, x in plan.ignored:
            where = f"frame {name_of(index)}"
            if x.id in firsts:
                message = "Ignored the prompt for object %d on %s: the object is not tracked there"
                _log.warning(message, x.id, where)
            elif x.removes and not is_searching:
                raise InputError(f"{where} removes object {x.id}, which is not tracked")
            elif not is_searching:
                raise InputError(f"{where}: object {x.id} needs a box or a positive point")
        if not (firsts or is_searching) and (self.gives_any or earlier.first_frames):
            origin = request.mask or request.prompts_file or "the prompt"
            raise InputError(f"{origin} marks no object: it is empty on the frames to be tracked")
        if not (firsts or is_searching or plan.prompts.covers(self.chosen)):
            raise InputError(f"--frame {request.frame} is not between --start and --end")
        for object_id, was in earlier.first_frames.items():
            start = plan.prompts.annotation_of(firsts.get(object_id, -1), object_id)
            if start is None:
                _log.info("object %d is no longer in the prompts, so it is removed", object_id)
            elif firsts[object_id] < was and not (start.box or start.mask):
                _log.warning(
                    "object %d now starts from the clicks on frame %s; if they are meant to "
                    'mend its tracking there, add "correction": true to them',
                    *(object_id, name_of(firsts[object_id])),
                )
