"""The rules by which a search starts, confirms, mends and ends objects on one frame."""

import logging
from collections import defaultdict
from collections.abc import Collection, Hashable
from dataclasses import replace
from itertools import combinations

from trt_vos.errors import InputError
from trt_vos.runtime.detection.association import Classes, alike, filler, matched, owner
from trt_vos.runtime.detection.detector import MIN_SCORE, Detection
from trt_vos.runtime.detection.search import Found, SearchOptions, SearchState
from trt_vos.runtime.inference.appearance import Appearance, Colours, colours_of
from trt_vos.runtime.inference.core import Core
from trt_vos.runtime.inference.pixels import Pixels
from trt_vos.runtime.inference.shots import is_cut
from trt_vos.runtime.masks.frame_masks import Masks
from trt_vos.runtime.masks.labels import MAX_ID, MAX_OBJECTS, VOID
from trt_vos.runtime.masks.packed import Box, PackedMask
from trt_vos.runtime.prompts.prompt import Annotation

_log = logging.getLogger(__name__)
RETIRED_AFTER = 60  # frames on which a found object has no pixel
_MIN_PATIENCE, _MIN_MISSES = 10, 2  # in frames, and in looks
_REPROMPTING = 0.8  # the least score of a box that may replace a tracked mask
_DRIFTED_BELOW = 0.6  # the IoU of a tracked mask with that of its box
_DUPLICATE = 0.6  # the IoU from which two masks follow one object
_SAME_COLOURS, _CLEAR_LEAD = 0.85, 0.03  # for an id to be given back
_MAX_GONE = 64  # objects that are no longer tracked, and may get their ids back


class Findings:
    """What a search makes of one frame. Nothing changes until the caller applies it.

    `masks` are the frame's own, and `taken` holds the ids that the user has given. `classes` are
    those of the objects that earlier searches found. The detector looks if that is due, if a shot
    begins, or if the frame `is_last` in its shot.
    """

    def __init__(
        self,
        core: Core,
        options: SearchOptions,
        state: SearchState,
        frame: tuple[int, Pixels, Hashable],
        masks: Masks,
        taken: Collection[int],
        classes: Classes | None = None,
        *,
        is_last: bool = False,
    ) -> None:
        self._core, self._options, self._taken = core, options, taken
        self._index, self._pixels, self._key = index, pixels, _ = frame
        # An object that the user starts afresh is the user's from then on.
        self._found = {x.id: x for x in state.found if x.id not in masks.new}
        self._next_id = state.next_id
        self._tracked, self._prompted = set(masks.objects), masks.prompted
        self._shown = {x: own.packed for x, own in masks.objects.items() if own.packed.area}
        self.classes = {**(classes or {}), **{x: y.class_name for x, y in self._found.items()}}
        self.annotations: dict[int, Annotation] = {}
        self.starts: list[int] = []  # the objects that are found here, or found again
        self.boxes: dict[int, list[Box]] = defaultdict(list)
        self._confirmed: set[int] = set()
        shot = pixels.thumbnail
        if is_cut(state.shot, shot):
            state, is_last = replace(state, shot_start=index), True
        self._retire(masks)
        if is_last or state.looked is None or index >= state.looked + options.every:
            self._look()
            state = replace(state, looked=index)
        gone = sorted(self._found.keys() - self._tracked, key=lambda x: self._found[x].shown)
        found = tuple(own for x, own in self._found.items() if x not in gone[:-_MAX_GONE])
        self.state = replace(
            state, searched=index + 1, next_id=self._next_id, shot=shot or state.shot, found=found
        )

    def _ours(self, ids: Collection[int]) -> list[int]:
        """The objects that may be changed: those that were found, and are not marked here."""
        return sorted(x for x in ids if x in self._found and x not in self._prompted)

    def _colours(self, packed: PackedMask) -> Colours:
        return colours_of(self._pixels, packed)

    def _likeness(self, object_id: int, colours: Colours) -> float:
        appearance = self._found[object_id].appearance
        return appearance.likeness(colours) if appearance else 0

    def _end(self, object_id: int) -> None:
        self.annotations[object_id] = Annotation(object_id, removes=True, score=1.0)
        self._tracked.remove(object_id)
        self._shown.pop(object_id, None)

    def _retire(self, masks: Masks) -> None:
        """End the objects that are long gone, or that were not recognised at a cut."""
        for x in self._found.keys() & self._shown.keys():
            self._found[x] = replace(self._found[x], shown=self._index)
        for x in self._ours(self._tracked - self._shown.keys()):
            is_long_gone = self._index - self._found[x].shown > RETIRED_AFTER
            if is_long_gone or masks.objects[x].is_unrecognised:
                self._end(x)

    def _end_duplicates(self) -> None:
        """Where two objects have one mask, end the one whose colours it has less of."""
        shown = self._shown
        for pair in combinations(self._ours(shown), 2):
            if shown.keys() >= {*pair} and shown[pair[0]].iou(shown[pair[1]]) > _DUPLICATE:
                self._end(min(pair[::-1], key=lambda x: self._likeness(x, self._colours(shown[x]))))

    def _note_box(self, object_id: int, detection: Detection) -> None:
        self.boxes[object_id].append(detection.pixels)

    def _confirm(self, object_id: int, detection: Detection) -> None:
        self._note_box(object_id, detection)
        self._confirmed.add(object_id)
        if (found := self._found.get(object_id)) is None:
            return
        appearance = found.appearance
        if detection.score >= self._options.min_score:
            colours = self._colours(self._shown[object_id])
            appearance = appearance or Appearance.prompted_with(colours)
            appearance = replace(appearance, recent=colours)
        self._found[object_id] = replace(
            found, confirmed=self._index, misses=0, appearance=appearance
        )

    def _returning(self, class_name: str, colours: Colours) -> int | None:
        """The hidden or gone object that has these colours, if no other comes near it."""
        known = alike(self._found, self.classes, class_name)
        *_, (second, _), (best, x) = [
            (0, 0),
            (0, 0),
            *sorted((self._likeness(x, colours), x) for x in known),
        ]
        is_clear = best >= max(_SAME_COLOURS, second + _CLEAR_LEAD)
        return x if is_clear and self._ours([x]) and x not in self._shown else None

    def _new_id(self) -> int:
        while self._next_id == VOID or self._next_id in self._taken:
            self._next_id += 1
        if self._next_id > MAX_ID:
            raise InputError(f"all {MAX_ID} ids are used; track the rest in another run")
        self._next_id += 1
        return self._next_id - 1

    def _prompt(self, object_id: int, detection: Detection, mask: PackedMask) -> None:
        earlier = self.annotations.get(object_id)
        self.annotations[object_id] = Annotation(
            object_id, mask=mask, removes=earlier is not None, score=float(detection.score)
        )
        self._shown[object_id] = mask

    def _start(self, detection: Detection, mask: PackedMask) -> int:
        colours, index = self._colours(mask), self._index
        x = self._returning(detection.class_name, colours) or self._new_id()
        if x in self._tracked:
            self._end(x)  # its memory has lost the object
        earlier = self._found[x].appearance if x in self._found else None
        appearance = Appearance.prompted_with(colours, earlier)
        self._found[x] = Found(x, detection.class_name, index, index, index, 0, appearance)
        self.classes[x] = detection.class_name
        self._prompt(x, detection, mask)
        self._tracked.add(x)
        self.starts.append(x)
        return x

    def _explain(self, detection: Detection) -> None:
        """Deal with a box that fits no object's. It is a new object, a part of one, or a mend."""
        shown = self._shown
        if detection.score < MIN_SCORE and (x := filler(detection, shown, self.classes)):
            self._note_box(x, detection)  # weak boxes on tracked objects are too many to segment
            return
        mask = self._core.boxed(self._pixels, self._key, detection.box)
        x = owner(PackedMask.of(mask), detection.class_name, shown, self.classes)
        if x is not None and (x in self._confirmed or not self._ours([x])):
            self._note_box(x, detection)
            return
        for other in alike(shown.keys() - {x}, self.classes, detection.class_name):
            shown[other].paint(mask, False)
        own = PackedMask.of(mask)
        if x is not None:
            can_mend = detection.score >= _REPROMPTING and detection.class_name == self.classes[x]
            if can_mend and own.area and own.iou(shown[x]) < _DRIFTED_BELOW:
                self._prompt(x, detection, own)
            self._confirm(x, detection)
        elif len(self._tracked) >= MAX_OBJECTS:
            _log.warning("%d objects are tracked, so new ones must wait", MAX_OBJECTS)
        elif own.area:
            self._confirm(self._start(detection, own), detection)

    def _miss(self, object_id: int) -> None:
        """An object is ended the sooner, the shorter it was confirmed for."""
        found = self._found[object_id] = replace(
            self._found[object_id], misses=self._found[object_id].misses + 1
        )
        earned = _MIN_PATIENCE + 2 * (found.confirmed - found.started)
        is_overdue = self._index - found.confirmed >= min(earned, self._options.patience)
        if is_overdue and found.misses >= _MIN_MISSES:
            self._end(object_id)

    def _look(self) -> None:
        options = self._options
        # A lower score is enough to confirm an object than to start one.
        detections = self._core.detect(self._pixels.rgb, options.classes, options.min_score**2)
        sure = [x for x in detections if x.score >= options.min_score]
        self._end_duplicates()
        pairs = matched(sure, self._shown, self.classes)
        for x, detection in pairs.items():
            self._confirm(x, detection)
        for detection in (x for x in sure if x not in pairs.values()):
            self._explain(detection)
        rest = {x: packed for x, packed in self._shown.items() if x not in self._confirmed}
        for x, detection in matched(detections[len(sure) :], rest, self.classes).items():
            self._confirm(x, detection)
        for x in self._ours(self._shown.keys() - self._confirmed):
            self._miss(x)
