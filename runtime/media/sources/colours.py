"""What a video's pictures mean as RGB, where their tags leave that open."""

from collections.abc import Iterable
from itertools import chain

import av

from trt_vos.runtime.media.deep import of_picture
from trt_vos.runtime.media.levels import Levels, levels_of

# FFmpeg's numbers.
_BT709, _UNTAGGED, _BT2020 = 1, 2, 9
_CONVERTIBLE = (0, 1, 4, 5, 6, 7, 9)
_LIKE_BT2020 = (10, 12, 13)


def matrix_of(picture: av.VideoFrame, *, guesses_hd: bool = True) -> int:
    """One that FFmpeg's scaler takes. Untagged video above PAL's size is BT.709, as in players."""
    if picture.colorspace in _CONVERTIBLE:
        return picture.colorspace
    if picture.colorspace in _LIKE_BT2020:
        return _BT2020
    is_hd = picture.width >= 1280 or picture.height > 576
    return _BT709 if is_hd and guesses_hd else _UNTAGGED


def colour_warnings(picture: av.VideoFrame, name: str) -> Iterable[str]:
    if picture.colorspace not in (*_CONVERTIBLE, *_LIKE_BT2020, _UNTAGGED):
        yield f"{name} has a rare colour matrix ({picture.colorspace}), so its colours may be off"


def grey_levels(first: av.VideoFrame, others: Iterable[av.VideoFrame], name: str) -> Levels | None:
    """The levels of black and white to stretch a video between, or None.

    For deep grey video that does not fill its scale; `others` are read only for that.
    """
    bits = first.format.components[0].bits
    if bits <= 8 or not first.format.name.startswith("gray"):
        return None
    scale = 1 if first.format.name.startswith("grayf") else 2**bits
    levels = levels_of(map(of_picture, chain([first], others)), name, [scale])
    return None if levels == (0, scale) else levels
