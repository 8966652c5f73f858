"""Turns clicks and boxes into masks with SAM 2.1's image stages, for any family."""

from dataclasses import dataclass

import numpy as np

from trt_vos.runtime.backends.contract import Buffer
from trt_vos.runtime.inference.crops import Crop
from trt_vos.runtime.inference.encoder import CropEncoder
from trt_vos.runtime.inference.grid import Rect
from trt_vos.runtime.inference.workspace import Workspace
from trt_vos.runtime.masks.logits import coverage, upsample
from trt_vos.runtime.prompts.prompt import Annotation

_OUTSIDE, _INSIDE, _TOP_LEFT, _BOTTOM_RIGHT, _PADDING = range(5)
_HINT_LOGIT = 2.0  # a firmer hint resists the clicks that correct it
_LARGEST_HINT = 32  # as in Meta's code
_MIN_ZOOM = 1.5  # a crop that shows an object less enlarged than this sharpens nothing
_MIN_AGREEMENT = 0.5  # the IoU under which a crop's mask is taken for another object


@dataclass(frozen=True)
class TrackedFeatures:
    """What SAM 2's tracking knows of one object in a crop. It holds until the next `recalled`."""

    crop: Crop
    features: Buffer  # like the encoder's `coarse`, but conditioned on the object's memory
    logits: Buffer


@dataclass(frozen=True)
class Candidates:
    """The decoder's four masks in a part of a frame."""

    logits: np.ndarray  # [4, height, width], coarse
    scores: np.ndarray  # their predicted IoUs
    rect: Rect
    frame_size: tuple[int, int]

    def inside(self, number: int) -> np.ndarray:
        """One of the masks within `rect`, at the frame's scale."""
        return upsample(self.logits[number], self.rect.shape) > 0

    def mask(self, number: int) -> np.ndarray:
        mask = np.zeros(self.frame_size, bool)
        mask[self.rect.slices] = self.inside(number)
        return mask

    def obeyed(self, mark: Annotation) -> np.ndarray:
        """How many of a mark's clicks each mask is right about."""
        points, kinds = _tokens(mark, self.rect)
        grid = np.array(self.logits.shape[:0:-1])
        x, y = np.minimum(points * grid, grid - 1).astype(int)[kinds <= _INSIDE].T
        return ((self.logits[:, y, x] > 0) == kinds[kinds <= _INSIDE]).sum(1)

    def best(self, mark: Annotation, scores: np.ndarray) -> int:
        """The mask that obeys the most clicks and, among those, has the highest score."""
        # The first mask is trained for clear prompts, and the other three for a lone click.
        is_clear = len(_tokens(mark, self.rect)[1]) > 2 and stability(self.logits[0], 0.05) >= 0.98
        ranks = np.r_[np.inf if is_clear else -np.inf, scores[1:]]
        return int(np.lexsort((ranks, self.obeyed(mark)))[-1])


def _tokens(mark: Annotation, rect: Rect) -> tuple[np.ndarray, np.ndarray]:
    """The positions of a mark's corners and clicks in a crop, from 0 to 1, and their kinds."""
    corners = [mark.box[:2], mark.box[2:]] if mark.box else []
    inside, outside = (
        [(x, y) for x, y in points if rect.top <= y <= rect.bottom and rect.left <= x <= rect.right]
        for points in (mark.points, mark.negative_points)
    )
    kinds = [_TOP_LEFT, _BOTTOM_RIGHT][: len(corners)] + [_INSIDE] * len(inside)
    kinds += [_OUTSIDE] * len(outside) + [_PADDING]
    places = np.array([*corners, *inside, *outside, rect[1::-1]], float) - rect[1::-1]
    return places / rect.shape[::-1], np.array(kinds)


def stability(logits: np.ndarray, margin: float) -> float:
    """How little a mask changes when its threshold moves."""
    return int((logits > margin).sum()) / max(1, int((logits > -margin).sum()))


def _iou(first: np.ndarray, second: np.ndarray) -> float:
    return int(np.count_nonzero(first & second)) / max(1, int(np.count_nonzero(first | second)))


class Prompter:
    """Works on the encoder's frame at hand."""

    def __init__(self, workspace: Workspace, encoder: CropEncoder) -> None:
        self._workspace, self._encoder, self._cropper = workspace, encoder, encoder.cropper
        self.size = encoder.frame.size

    def prepare(self) -> None:
        """Queue the encoding of the whole frame, which every first click needs."""
        self._encoder.run(self._cropper.whole)

    def _decode(
        self, mark: Annotation, crop: Crop, earlier: np.ndarray | TrackedFeatures | None
    ) -> Candidates:
        device, features = self._workspace.device, self._encoder.run(crop)["coarse"]
        points, kinds = _tokens(mark, crop.rect)
        call = self._encoder.stages.click(crop.size, len(kinds))
        shape = crop.size[0] // 4, crop.size[1] // 4
        if isinstance(earlier, TrackedFeatures):
            features = earlier.features
            call.upload(hint=device.read(earlier.logits).clip(-_LARGEST_HINT, _LARGEST_HINT))
        elif earlier is not None:
            call.upload(hint=(2 * coverage(earlier[crop.rect.slices], shape) - 1) * _HINT_LOGIT)
        device.copy(call["coarse"], features)
        call.upload(points=points, kinds=kinds, use_hint=np.array([earlier is not None]))
        call.run()
        logits, scores = call.download("logits"), call.download("scores")
        self._workspace.finish()
        return Candidates(logits.reshape(-1, *shape).copy(), scores.copy(), crop.rect, self.size)

    def candidates(
        self, mark: Annotation, earlier: np.ndarray | TrackedFeatures | None = None
    ) -> Candidates:
        """The masks that a mark may mean. `earlier` is what its clicks refine."""
        crop = earlier.crop if isinstance(earlier, TrackedFeatures) else self._cropper.whole
        return self._decode(mark, crop, earlier)

    def _sharpened(self, mark: Annotation, rough: np.ndarray) -> np.ndarray:
        """The same selection, made again on a crop round it. The whole frame says what is meant."""
        corners = [mark.box[:2], mark.box[2:]] if mark.box else []
        boxes = [Rect(int(y), int(x), int(y) + 1, int(x) + 1) for x, y in (*corners, *mark.points)]
        box = Rect.around(rough) if rough.any() else boxes[0]
        for other in boxes:
            box |= other
        crop = self._cropper.for_clicks(box)
        if self._cropper.zoom(crop) < _MIN_ZOOM:
            return rough
        found, within = self._decode(mark, crop, None), crop.rect.slices
        agreement = np.array([_iou(found.inside(n), rough[within]) for n in range(4)])
        best = found.best(mark, found.scores if mark.box else agreement)
        sharp = found.mask(best)
        is_whole = sharp.any() and not self._cropper.cuts_off(crop.rect, Rect.around(sharp))
        is_the_same = bool(mark.box) or not rough.any() or agreement[best] >= _MIN_AGREEMENT
        return sharp if is_whole and is_the_same else rough

    def mask(self, mark: Annotation) -> np.ndarray:
        """What a mark's box and clicks select by themselves, at the frame's size."""
        found = self.candidates(mark)
        return self._sharpened(mark, found.mask(found.best(mark, found.scores)))
