"""Decides whether what the model has found is the object, or a stranger.

After a cut an object waits. It is absent, and its memory stands still, until it is recognised, is
prompted, or the shot that it was last seen in returns. The same rules serve every family.
"""

from collections.abc import Collection, Sequence
from dataclasses import replace

from trt_vos.errors import Damaged
from trt_vos.runtime.families.contract import Prediction
from trt_vos.runtime.inference.appearance import Appearance, Colours, colours_of
from trt_vos.runtime.inference.current_frame import CurrentFrame
from trt_vos.runtime.inference.shots import is_cut, is_thumbnail
from trt_vos.runtime.inference.state import Known
from trt_vos.runtime.masks.frame_masks import Masks
from trt_vos.runtime.masks.object_mask import ObjectMask
from trt_vos.runtime.masks.packed import EMPTY, PackedMask

_COLOURS_EVERY = 8  # frames from one note of an object's colours to the next
# Within a shot, the likeness of an object's colours is seldom under 0.6, even when most of it is
# hidden. That of unlike things is about 0.3.
_MAY_RETURN = 0.42
# After a cut, a stranger's likeness is up to 0.85 and the object's own is 0.82 or more. SAM 2's
# object score parts them further: it is about 2 for a stranger, and 7 for the object.
_RECOGNISED, _UNSURE = 0.86, 0.76
_NEUTRAL_SCORE, _SCORE_WEIGHT = 5, 0.025


class Recogniser:
    """A frame goes through `begin`, `checked` and `commit`. Only the last changes what is known."""

    def __init__(self, frame: CurrentFrame) -> None:
        self._frame = frame
        self._known: dict[int, Known] = {}
        # Of the frame at hand:
        self._shot: str | None = None
        self.waiting: set[int] = set()  # the objects that were last seen in another shot
        self._candidates: dict[int, Colours] = {}  # of what was found for those
        self._glimpsed: set[int] = set()

    def _colours(self, packed: PackedMask) -> Colours:
        return colours_of(self._frame.pixels, packed)

    def begin(self) -> None:
        self._shot = self._frame.pixels.thumbnail
        self._candidates = {}
        self.waiting = {
            x
            for x, known in self._known.items()
            if (is_cut(known.shot, self._shot) if self._shot else known.is_waiting)
        }

    def _checked(self, object_id: int, own: ObjectMask, prediction: Prediction) -> ObjectMask:
        appearance = self._known[object_id].appearance
        is_waiting = object_id in self.waiting
        if not own.packed.area:
            return replace(own, is_unrecognised=True) if is_waiting else own
        if appearance is None or not (is_waiting or prediction.is_return):
            return own
        colours = self._colours(own.packed)
        evidence = appearance.likeness(colours)
        if not is_waiting:
            return own if evidence >= _MAY_RETURN else ObjectMask(EMPTY, own.confidence)
        self._candidates[object_id] = colours
        if prediction.object_score is not None:
            evidence += _SCORE_WEIGHT * (prediction.object_score - _NEUTRAL_SCORE)
        evidence *= not appearance.is_stranger(colours)
        if evidence >= _RECOGNISED:
            return own
        is_unsure = evidence >= _UNSURE
        return ObjectMask(EMPTY, own.confidence, is_unrecognised=True, is_unsure=is_unsure)

    def checked(self, masks: Masks, predictions: Sequence[Prediction]) -> Masks:
        """The predicted masks, with strangers made absent."""
        by_id = {x: own for own in predictions for _, x in own.objects}
        self._glimpsed = {x for x, own in by_id.items() if own.is_glimpse}
        objects = {x: self._checked(x, own, by_id[x]) for x, own in masks.objects.items()}
        is_same = all(objects[x] is own for x, own in masks.objects.items())
        return masks if is_same else Masks(masks.size, objects)

    def _after(self, object_id: int, own: ObjectMask, step: int) -> Known:
        known = self._known.get(object_id) or Known(object_id)
        appearance, is_waiting = known.appearance, object_id in self.waiting
        if is_waiting and not own.packed.area:
            if own.is_prompted and appearance and object_id in self._candidates:
                appearance = replace(appearance, stranger=self._candidates[object_id])
            return replace(known, appearance=appearance, is_waiting=True)
        is_due = step % _COLOURS_EVERY == 0 and object_id not in self._glimpsed
        if own.packed.area and (own.is_prompted or appearance is None):
            appearance = Appearance.prompted_with(self._colours(own.packed), appearance)
        elif own.packed.area and appearance and is_due:
            appearance = replace(appearance, recent=self._colours(own.packed))
        return Known(object_id, appearance, self._shot or known.shot)

    def commit(self, masks: Masks, step: int) -> None:
        self._known = {x: self._after(x, own, step) for x, own in masks.objects.items()}

    def remove(self, object_id: int) -> None:
        self._known.pop(object_id, None)
        self.waiting.discard(object_id)

    def describe(self, only: int | None) -> list[Known]:
        return [known for x, known in self._known.items() if only in (None, x)]

    def restore(self, described: Sequence[Known], ids: Collection[int]) -> None:
        """Add a state's objects. One that it says nothing of is learnt on the next frame."""
        for known in described:
            has_shot = known.shot is None or is_thumbnail(known.shot)
            if not has_shot or not (known.appearance is None or known.appearance.is_sound):
                raise Damaged("an object's colours are wrong")
        every = self._known | {x.id: x for x in described}
        self._known = {x: every.get(x) or Known(x) for x in ids}
