"""An object's colours, which tell it from a stranger when it seems to return.

SAM 2 can be sure of a stranger: once a walker has left the picture, it takes a shadow for him.
"""

import base64
import re
from dataclasses import dataclass

import numpy as np

from trt_vos.runtime.inference.pixels import Pixels
from trt_vos.runtime.masks.packed import PackedMask

Colours = str  # the square roots of a histogram's shares, as bytes in Base64
_LEVELS = 12  # of each channel
_LEVEL_OF = np.sqrt(np.arange(256) / 256) * (_LEVELS - 1)  # finer in the dark
_CORNERS = np.ravel_multi_index(tuple(np.indices((2, 2, 2, 1))[:3]), (_LEVELS,) * 3)  # of a cell
_MAX_SAMPLES = 4096
_MAX_PROMPTS = 4


def colours_of(pixels: Pixels, packed: PackedMask) -> Colours:
    """The colours of a mask's pixels, of which there must be some. A large mask is sampled."""
    mask = packed.inside()
    step = max(1, int((mask.size / _MAX_SAMPLES) ** 0.5))
    step = step if mask[::step, ::step].any() else 1
    samples = pixels.samples(packed.rect, step).reshape(3, -1)
    levels = _LEVEL_OF.take(pixels.converted(samples.compress(mask[::step, ::step].ravel(), 1)))
    # A pixel is shared among the nearest levels, so a flat colour cannot jump to another bin.
    above = levels - (low := levels.astype(np.intp))
    red, green, blue = np.stack([1 - above, above], 1)
    weights = red[:, None, None] * green[:, None] * blue
    bins = _CORNERS + (low[0] * _LEVELS + low[1]) * _LEVELS + low[2]
    shares = np.bincount(bins.ravel(), weights.ravel(), _LEVELS**3) / low.shape[1]
    return base64.b64encode(np.rint(255 * np.sqrt(shares)).astype(np.uint8).tobytes()).decode()


def likeness(first: Colours, second: Colours) -> float:
    """The Bhattacharyya coefficient, from 0 to 1."""
    one, other = (np.frombuffer(base64.b64decode(x), np.uint8) / 255 for x in (first, second))
    return float(one @ other)


@dataclass(frozen=True)
class Appearance:
    """The colours of the latest prompts, and recent ones, since the light may have changed."""

    prompted: tuple[Colours, ...]
    recent: Colours
    stranger: Colours | None = None  # of something that the user has said is not the object

    @classmethod
    def prompted_with(cls, colours: Colours, earlier: "Appearance | None" = None) -> "Appearance":
        return cls((*(earlier.prompted if earlier else ()), colours)[-_MAX_PROMPTS:], colours)

    @property
    def is_sound(self) -> bool:
        every = (*self.prompted, self.recent, self.stranger or self.recent)
        return all(re.fullmatch(f"[A-Za-z0-9+/]{{{_LEVELS**3 * 4 // 3}}}", x) for x in every)

    def likeness(self, colours: Colours) -> float:
        return max(likeness(x, colours) for x in (*self.prompted, self.recent))

    def is_stranger(self, colours: Colours) -> bool:
        return bool(self.stranger and likeness(self.stranger, colours) > self.likeness(colours))
