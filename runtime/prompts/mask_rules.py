"""The rules by which a mask's values become ids. docs/input.md states them."""

import numpy as np

from trt_vos.runtime.masks.labels import MAX_ID, VOID, compact, ids_in
from trt_vos.runtime.media.images import PALETTE
from trt_vos.runtime.prompts.shades import flat_and_blended, in_main_colours, pack, unpack

_WHITE = 0xFFFFFF
_NOISE = 24  # how far JPEG moves a flat grey
_COLOUR_NOISE = 6  # and the commonest shade of a flat colour


class Unclear(Exception):
    """A mask that can be read in two ways. Its text follows the file's name in the message."""


def border_of(values: np.ndarray) -> np.ndarray:
    return np.concatenate([values[0], values[-1], values[:, 0], values[:, -1]])


def commonest(values: np.ndarray) -> int:
    present, counts = np.unique(values, return_counts=True)
    return int(present[counts.argmax()])


def has_ids(indices: np.ndarray, rgba: np.ndarray, kind: str) -> bool:
    """A palette's indices are ids, unless an optimiser chose them: its edges are then soft, or
    its blank background is not index 0.
    """
    if kind == "colours" or kind == "labels" or np.array_equal(rgba[..., :3], PALETTE[indices]):
        return kind != "colours"
    is_blank = ~rgba[..., :3].any(2) | (rgba[..., 3] == 0)
    is_shuffled = commonest(border_of(indices * is_blank)) and not is_blank[indices == 0].any()
    flat, blended = flat_and_blended(indices)
    return not is_shuffled and len(blended) < 2 and len(flat) >= len(np.unique(indices)) / 4


def is_one_cut_out(rgb: np.ndarray, inside: np.ndarray, kind: str) -> bool:
    """What is opaque is one object, unless it is painted in several flat colours."""
    colours = np.unique(pack(rgb[inside]))
    if np.isin(colours, pack(PALETTE[1:])).all() or (kind != "auto" and len(colours) > 1):
        return kind == "binary"
    flat = flat_and_blended(pack(rgb) * inside)[0]
    if np.count_nonzero(flat) > 1 and len(colours) <= len(flat):
        raise Unclear(
            f"has transparency and {len(colours)} flat colours; pass --mask-kind binary "
            "if it is one cut-out, or --mask-kind colours if each colour is an object"
        )
    return True


def _as_ids(values: np.ndarray, kind: str) -> np.ndarray:
    if values.max() > VOID and not (values % 257).any():  # 8 bits, stretched to 16
        values = values // 257
    if values.max() > VOID:
        values = np.where(values == 0xFFFF, VOID, values)
    if kind != "labels" and values.max() > VOID and len(np.unique(values[values > 0])) == 1:
        return values > 0
    if values.max() > MAX_ID or (values % 1).any():
        raise Unclear(
            f"holds values up to {values.max()}, but ids are whole numbers up to {MAX_ID}; "
            "renumber them, or pass --mask-kind binary for one object"
        )
    return compact(values.astype(np.uint16))


def grey_ids(values: np.ndarray, kind: str, is_lossy: bool = False) -> np.ndarray:
    """Flat greys are ids. Logits, probabilities and a soft or video-range matte are one object."""
    if values.dtype.kind in "bf" and kind != "labels":
        values = np.nan_to_num(values.astype(np.float32))
        if values.min() < 0 and (values.min() != -1 or (values % 1).any()):
            return values > 0
        if values.max() <= 1:
            return values >= 0.5
    values = np.maximum(values, 0)  # -1 is a usual label for what is unlabelled
    top, darkest = float(values.max()), float(values.min())
    if kind == "labels" or top == 0:
        return _as_ids(values, kind)
    noise, (flat, blended) = _NOISE * max(1, top / 255), flat_and_blended(values)
    is_lifted = darkest < top and (kind == "binary" or noise / 3 <= darkest <= noise <= top / 5)
    if not (is_lossy or (len(blended) and top > _NOISE)):
        is_matte = kind == "binary" or (is_lifted and len(np.unique(values)) == 2)
        kept = values > darkest * is_lifted
        return kept if is_matte else _as_ids(values * kept, kind)
    white = commonest(values[values > top // 2])
    # A wide feather has a band of every grey, while objects have a few.
    has_others = 0 < np.count_nonzero((flat > noise) & (flat < white - noise)) < _NOISE
    is_clear = _NOISE < top <= white + 2 * noise and (is_lossy or len(blended) > 1)
    if kind == "binary" or (is_clear and not has_others):
        return values > (white + darkest * is_lifted - 1) // 2
    raise Unclear(
        "has soft or JPEG edges and is not plainly one white object; pass --mask-kind binary "
        "for one object, labels if each grey is an id, or colours for an object in each main shade"
    )


class ColourIds:
    """The ids of the colours in one clip's masks. A colour keeps the id that it first had."""

    def __init__(self) -> None:
        self.ids: dict[int, int] = {}  # by packed colour

    def agree_with(self, labels: np.ndarray, rgb: np.ndarray) -> bool:
        """Note the colours of ids that a mask gives by itself, and say if each is as before."""
        own = {x: commonest(pack(rgb[labels == x])) for x in ids_in(labels)}
        earlier = [own.get(self.ids.setdefault(colour, x)) == colour for x, colour in own.items()]
        return all(earlier)

    def _id_of(self, colour: int, slack: int, preferred: int) -> int:
        for known, object_id in self.ids.items():
            if np.abs(unpack(np.array([known, colour])).T @ [1, -1]).max() <= slack:
                return object_id
        taken = {0, *self.ids.values()}
        if (free := next((x for x in (preferred, *range(VOID)) if x not in taken), None)) is None:
            raise Unclear(f"has more than {VOID - 1} colours; is it a mask?")
        return self.ids.setdefault(colour, free)

    def labels(self, rgb: np.ndarray, is_lossy: bool = False) -> np.ndarray:
        """Black is the background, or else the border's colour. DAVIS's colours have its ids."""
        packed, slack = pack(rgb), 0
        flat, blended = flat_and_blended(packed)
        is_soft = is_lossy or len(blended) > 1 or not len(flat)
        if is_soft and not np.isin(packed, pack(PALETTE)).all():
            if (main := in_main_colours(rgb)) is None:
                raise Unclear(
                    "looks like a photograph, not a mask; paint each object in one flat colour "
                    "on black, or save a cut-out with transparency"
                )
            packed, slack = main, _COLOUR_NOISE
        present, first, index = np.unique(packed, return_index=True, return_inverse=True)
        is_object = unpack(present).max(1) > 2 * slack
        if is_object.all():
            is_object = present != commonest(border_of(packed))
        if np.count_nonzero(is_object) == 1 and list(self.ids) == [_WHITE]:
            self.ids.clear()  # a lone white object may be painted again in any colour
        distances = np.abs(unpack(present)[:, None] - PALETTE).max(2)
        preferred = distances.argmin(1) * (distances.min(1) <= slack)[is_object].all()
        ids = np.zeros(len(present), np.uint8)
        for n in np.argsort(first):
            ids[n] = is_object[n] and self._id_of(int(present[n]), slack, int(preferred[n]))
        return ids[index]
