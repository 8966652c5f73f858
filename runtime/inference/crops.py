"""Which part of a frame SAM 2 is shown for each object, and at which input size."""

import math
from collections.abc import Generator, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from trt_vos.engines.manifest import Network
from trt_vos.runtime.inference.grid import Rect

_CONTEXT = 0.3  # the background that is added to a box's sides, as a share of its mean side
_MAX_ASPECT, _MAX_ENLARGEMENT = 1.6, 3
_SHRINKING = 0.95  # of a box's side, the least that is remembered on the next frame
_GLIMPSE = 0.6  # of the remembered box's area; with less in the picture, an object is leaving
_HIDDEN_SHARE = 0.75  # of what a box has lately lost, the part that is watched on each side
_MIN_ZOOM = 2  # of the small input, over both the frame's pixels and the whole frame's input
_MAX_FILL = 0.85  # of the usual input's side; a larger crop has detail that the large input shows
_SURE = 0.93  # the predicted IoU from which the large input gains little
_CLOSE_UP = 0.63  # of the frame's area; the usual input is too coarse for a larger crop
_MIN_CONFIDENCE = 0.4  # the predicted IoU under which a wider crop is tried
_FOUND_AGAIN = 0.6  # of its earlier predicted IoU, the least with which a lost object returns
_WIDER, _A_LITTLE_WIDER = 3.0, 1.25
_MIN_KEPT = 0.6  # of its area; a box that shrinks to less may have a part outside its crop
_MAX_CLOSER_LOOKS = 2
_MIN_SHARE = 0.4  # of a wide crop's area; if the object's own crop is smaller, it is used instead
_MIN_SEARCHED_PIXELS = 32  # of the network's input, along a lost object's mean side
_MAX_TILES = 8  # along each side of the frame
_TILE_OVERLAP = 0.25


class Crop(NamedTuple):
    rect: Rect  # in the frame
    size: tuple[int, int]  # of the network's input


@dataclass(frozen=True)
class Observation:
    """What the network found in one crop."""

    crop: Crop
    box: Rect | None  # in the frame; None if the mask is empty
    confidence: float  # the predicted IoU
    object_score: float | None = None

    @property
    def bounds(self) -> Rect | None:
        """The box with one more logit's width round it, which upsampling cannot pass."""
        if self.box is None:
            return None
        down, across = (
            -(-4 * x // y) for x, y in zip(self.crop.rect.shape, self.crop.size, strict=True)
        )
        return (self.box.moved(-down, -across) | self.box.moved(down, across)) & self.crop.rect

    @classmethod
    def of(
        cls,
        crop: Crop,
        rows: np.ndarray,
        columns: np.ndarray,
        confidence: float,
        object_score: float | None = None,
    ) -> "Observation":
        """What a crop shows, from the mask's area in each row and column of the logits."""
        if not np.count_nonzero(rows):
            return cls(crop, None, confidence, object_score)
        (top, left, bottom, right), (height, width) = Rect.spanning(rows, columns), crop.rect.shape
        starts = top * height // rows.size, left * width // columns.size
        box = Rect(*starts, -(-bottom * height // rows.size), -(-right * width // columns.size))
        return cls(crop, box.moved(*crop.rect[:2]), confidence, object_score)


@dataclass(frozen=True)
class LastBox:
    """Where an object last showed."""

    box: Rect
    earlier_box: Rect  # on the frame before that
    shape: tuple[float, float]  # its box's height and width, which shrink only slowly
    confidence: float | None = None  # the running mean of its predicted IoUs, once it is tracked
    lost: int = 0  # the frames since it showed
    is_glimpse: bool = False  # whether much of it was out of the picture

    @classmethod
    def first(cls, box: Rect) -> "LastBox":
        return cls(box, box, box.shape)

    def fits(self, frame_size: tuple[int, int]) -> bool:
        """Whether it can be of a frame of this size."""
        is_within = self.box.is_within(frame_size) and self.earlier_box.is_within(frame_size)
        sides = zip(self.box.shape, self.shape, frame_size, strict=True)
        return is_within and self.lost >= 0 and all(x <= y <= z for x, y, z in sides)

    def is_return(self, box: Rect) -> bool:
        """Whether an object in this box has come back or jumped, and so may be a stranger."""
        return bool(self.lost) or not box.overlaps(self.expected())

    def missed(self) -> "LastBox":
        return replace(self, lost=self.lost + 1)

    def followed_by(self, seen: Observation) -> "LastBox":
        if seen.box is None:
            return self.missed()
        # An object that is leaving the picture does not shrink, and may come back whole.
        is_cut = [
            seen.box[n] == seen.crop.rect[n] or seen.box[n + 2] == seen.crop.rect[n + 2]
            for n in (0, 1)
        ]
        height, width = (
            float(max(seen.box.shape[n], self.shape[n] * (1 if is_cut[n] else _SHRINKING)))
            for n in (0, 1)
        )
        after = LastBox(seen.box, seen.box if self.lost else self.box, (height, width))
        if any(is_cut) and seen.box.area < _GLIMPSE * height * width:
            # A glimpse's low confidence would lower the bar for a stranger.
            return replace(after, confidence=self.confidence, is_glimpse=True)
        before = seen.confidence if self.confidence is None else self.confidence
        return replace(after, confidence=0.75 * before + 0.25 * seen.confidence)

    def expected(self) -> Rect:
        """All that the object may cover on the next frame.

        Each edge may stay or keep its speed, and a part that has just been hidden may show again.
        """
        box, earlier = self.box, self.earlier_box
        down = int((self.shape[0] - box.bottom + box.top) * _HIDDEN_SHARE)
        across = int((self.shape[1] - box.right + box.left) * _HIDDEN_SHARE)
        wider = Rect(box.top - down, box.left - across, box.bottom + down, box.right + across)
        return wider | Rect(*[2 * box[n] - earlier[n] for n in range(4)])


# It yields each crop to look at, is sent what was seen there, and returns what counts. That is the
# last look, without its box if the mask is not believed.
Looks = Generator[Crop, Observation, Observation]


class Cropper:
    """The rules for one network and size of frame. Without crops, each gives the whole frame."""

    def __init__(self, network: Network, frame_size: tuple[int, int]) -> None:
        self.sides, self._frame = network.crops, Rect.whole(frame_size)
        self.whole = Crop(self._frame, (network.height, network.width))

    @property
    def _usual_side(self) -> int:
        return self.sides[len(self.sides) // 2]

    def _usual(self, rect: Rect) -> Crop:
        return Crop(rect, (self._usual_side, self._usual_side))

    def _centred(self, box: Rect, height: float, width: float) -> Rect:
        """A rectangle of that size round a box, moved and cut so that it lies within the frame."""
        bottom, right = self._frame.shape
        height, width = min(math.ceil(height), bottom), min(math.ceil(width), right)
        top = min(max((box.top + box.bottom - height) // 2, 0), bottom - height)
        left = min(max((box.left + box.right - width) // 2, 0), right - width)
        return Rect(top, left, top + height, left + width)

    def zoom(self, crop: Crop) -> float:
        """How much larger a crop shows things than the whole frame's input does."""
        own, whole = (math.prod(x.size) / x.rect.area for x in (crop, self.whole))
        return math.sqrt(own / whole)

    def _sized(self, rect: Rect, confidence: float | None) -> Crop:
        """A crop at the least input size that loses little.

        The small input is for an object that it still shows much enlarged. The large one is for an
        object with more detail than the usual one holds, unless the model is sure of its mask
        and the object is no close-up.
        """
        small, usual, large = (
            Crop(rect, (side, side)) for side in (self.sides[0], self._usual_side, self.sides[-1])
        )
        pixels = math.sqrt(rect.area)
        if min(small.size[0] / pixels, self.zoom(small)) >= _MIN_ZOOM:
            return small
        is_sure = confidence is not None and confidence >= _SURE
        is_sure = is_sure and rect.area <= _CLOSE_UP * self._frame.area
        return usual if is_sure or pixels <= _MAX_FILL * usual.size[0] else large

    def around(self, box: Rect, confidence: float | None = None, widening: float = 1) -> Crop:
        """The crop for an object in a box, given how sure the model has been of it."""
        if not self.sides:
            return self.whole
        context = _CONTEXT * math.sqrt(box.area)
        height, width = ((side + context) * widening for side in box.shape)
        least = self.sides[0] / _MAX_ENLARGEMENT * widening
        rect = self._centred(
            box, max(height, width / _MAX_ASPECT, least), max(width, height / _MAX_ASPECT, least)
        )
        return self._sized(rect, confidence)

    def for_clicks(self, box: Rect) -> Crop:
        """The crop for an object that is being marked. A person waits, so it is the usual size."""
        crop = self.around(box, widening=_A_LITTLE_WIDER)
        return self._usual(crop.rect) if self.sides else crop

    def cuts_off(self, rect: Rect, box: Rect) -> bool:
        """Whether a box reaches an edge of a crop that is not the frame's edge."""
        return any(x == y != z for x, y, z in zip(box, rect, self._frame, strict=True))

    def _tiles(self, last_box: LastBox) -> int:
        """The fewest along a side of the frame with which an object is large enough to be known."""
        reach = math.sqrt(math.prod(last_box.shape)) * self._usual_side / _MIN_SEARCHED_PIXELS
        count = 1
        while count < _MAX_TILES and math.sqrt(self._frame.area) / count > reach:
            count *= 2
        return count

    def _search(self, last_box: LastBox, frame: int) -> Iterator[Crop]:
        """Where to look for a lost object: the tile where it was last, and one more in turn.

        The tiles and their turns are the same for all objects of about one size, which so share
        their encoding.
        """
        count = self._tiles(last_box)
        step = np.divide(self._frame.shape, count)

        def tile(row: int, column: int) -> Crop:
            y, x = ((np.array([row, column]) + 0.5) * step).astype(int).tolist()
            return self._usual(self._centred(Rect(y, x, y, x), *step * (1 + _TILE_OVERLAP)))

        centre = np.add(last_box.box[:2], last_box.box[2:]) / 2
        in_turn = divmod(frame % count**2, count)
        yield from dict.fromkeys([tile(*(centre // step).astype(int)), tile(*in_turn)])

    def _closer(self, last_box: LastBox, seen: Observation, is_wide: bool) -> Crop | None:
        """A better crop for an object that was seen, if it needs one."""
        if seen.box is None:
            return None
        if self.cuts_off(seen.crop.rect, seen.box):
            return self.around(seen.box, last_box.confidence, _A_LITTLE_WIDER)
        if not is_wide:
            return None
        after = last_box.followed_by(seen)
        own = self.around(replace(after, earlier_box=after.box).expected(), last_box.confidence)
        return own if own.rect.area < _MIN_SHARE * seen.crop.rect.area else None

    def _wider(self, last_box: LastBox, seen: Observation) -> Crop | None:
        """Where to look next if the object, or a part of it, may be outside its own crop."""
        is_sure = seen.confidence >= _MIN_CONFIDENCE
        if seen.box and is_sure and seen.box.area >= _MIN_KEPT * last_box.box.area:
            return None
        wide = self.around(last_box.expected(), widening=_WIDER).rect
        # An object that its crop cuts off has only moved, and the whole frame may hold a stranger.
        has_lost_part = seen.box and is_sure and not self.cuts_off(seen.crop.rect, seen.box)
        if has_lost_part and self._tiles(last_box) == 1:
            wide = self._frame
        return None if seen.crop.rect == self._frame else self._usual(wide)

    def looks(self, last_box: LastBox | None, frame: int) -> Looks:
        """The looks for one object on one frame. They depend on no other object."""
        if last_box is None:
            return (yield self.whole)
        is_wide = is_searched = bool(last_box.lost)
        if not last_box.lost:
            seen = yield self.around(last_box.expected(), last_box.confidence)
            if wider := self._wider(last_box, seen):
                is_wide, seen = True, (yield wider)
            is_searched = seen.box is None and seen.crop.rect != self._frame
        for crop in self._search(last_box, frame) if is_searched else ():
            if (seen := (yield crop)).box:
                break
        for _ in range(_MAX_CLOSER_LOOKS):
            if (closer := self._closer(last_box, seen, is_wide)) is None:
                break
            seen = yield closer
        # A stranger that is taken for a lost object would replace it in memory.
        if is_searched and seen.confidence < _FOUND_AGAIN * (last_box.confidence or 1):
            return replace(seen, box=None)
        return seen

    def looks_after_cut(self, last_box: LastBox | None, frame: int) -> Looks:
        """The looks for an object in a new shot, where it may have any place and any size."""
        if last_box is None:
            return (yield self.whole)
        for crop in dict.fromkeys([self._usual(self._frame), *self._search(last_box, frame)]):
            if (seen := (yield crop)).box:
                break
        for _ in range(_MAX_CLOSER_LOOKS):
            closer = seen.box and self._closer(LastBox.first(seen.box), seen, is_wide=True)
            if closer is None:
                break
            seen = yield closer
        return seen
