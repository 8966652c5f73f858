"""Reads a mask, in any of the forms that people save one, as a map of ids."""

import logging
import os
from pathlib import Path

import numpy as np
from PIL import Image

from trt_vos.errors import InputError
from trt_vos.runtime.labels import MAX_ID, VOID, Picture, compact, ids_in, without_void
from trt_vos.runtime.media.images import PALETTE, open_image
from trt_vos.runtime.media.prompts import soft_edges
from trt_vos.runtime.media.prompts.soft_edges import pack, solid_and_edge_values, unpack

_log = logging.getLogger(__name__)
KINDS = ("auto", "labels", "binary", "colours")
_ASPECT_SLACK = 0.02
_MOST_COLOURS = 254
_NOISE = 24  # how far JPEG moves a flat grey


class _Unclear(Exception):
    """Its text follows the file's name in the message."""


def _border(values: np.ndarray) -> np.ndarray:
    return np.concatenate([values[0], values[-1], values[:, 0], values[:, -1]])


def _commonest(values: np.ndarray) -> int:
    present, counts = np.unique(values, return_counts=True)
    return int(present[counts.argmax()])


def _one_object(inside: np.ndarray) -> np.ndarray:
    return inside.astype(np.uint8)


def _as_ids(values: np.ndarray, kind: str) -> np.ndarray:
    if values.max() > VOID and not (values % 257).any():  # 8 bits, stretched to 16
        values = values // 257
    if values.max() > VOID:
        values = np.where(values == 0xFFFF, VOID, values)
    if kind != "labels" and values.max() > VOID and len(np.unique(values[values > 0])) == 1:
        return _one_object(values > 0)
    if values.max() > MAX_ID or values.min() < 0 or (values % 1).any():
        raise _Unclear(
            f"holds values up to {values.max()}, but ids are whole numbers up to {MAX_ID}; "
            "renumber them, or pass --mask-kind binary for one object"
        )
    return compact(values.astype(np.uint16))


def _grey(values: np.ndarray, kind: str, is_lossy: bool) -> np.ndarray:
    top = values.max()
    if kind == "labels" or top == 0:
        return _as_ids(values, kind)
    if values.dtype.kind == "f" and top <= 1:
        return _one_object(values >= 0.5)
    solid, edges = solid_and_edge_values(values)
    is_soft = is_lossy or (len(edges) > 0 and top > _NOISE)
    if not is_soft:
        return _one_object(values > 0) if kind == "binary" else _as_ids(values, kind)
    level = _commonest(values[values > top // 2])
    noise = _NOISE * max(1, top / 255)
    between = solid[(solid > noise) & (solid < level - noise)]
    is_clear = top > _NOISE and top <= level + 2 * noise and (is_lossy or len(edges) > 1)
    # A wide feather has a band of every grey, while objects have a few.
    if kind == "binary" or (is_clear and not 0 < len(between) < _NOISE):
        return _one_object(values > (level - 1) // 2)
    raise _Unclear(
        "has soft or JPEG edges and is not plainly one white object; pass --mask-kind binary "
        "for one object, labels if each grey is an id, or colours for an object in each main shade"
    )


def _is_indexed(image: Image.Image) -> bool:
    """Whether the indices are ids, and not just the colours that an optimiser happened to pick."""
    indices = np.asarray(image)
    used = np.unique(indices)
    table = np.zeros((256, 4), np.uint8)
    table[indices] = np.asarray(image.convert("RGBA"))
    if (table[used, :3] == PALETTE[used]).all():
        return True
    is_blank = ~table[:, :3].any(1) | (table[:, 3] == 0)
    outer = _commonest(_border(indices))
    if outer != 0 and is_blank[outer] and table[0].tolist() != table[outer].tolist():
        return False
    solid, edges = solid_and_edge_values(indices)
    return len(edges) < 2 and len(solid) >= len(used) / 4


def has_other_shape(size: tuple[int, ...], frame_size: tuple[int, int]) -> bool:
    (tall, wide), (height, width) = size, frame_size
    return abs(wide * height / (tall * width) - 1) > _ASPECT_SLACK + 1 / min(tall, wide)


class MaskReader:
    """Reads the masks of one clip. A colour means the same object in all of them."""

    def __init__(self, size: tuple[int, int], kind: str = "auto", *, void: bool = True) -> None:
        self._size, self._kind, self._void = size, kind, void
        self._ids: dict[int, int] = {}  # by packed colour
        self._warned: set[str] = set()

    def _warn(self, message: str, path: Path) -> None:
        if message not in self._warned:
            self._warned.add(message)
            _log.warning("%s %s", path, message)

    def _id_of(self, colour: int, slack: int) -> int:
        for known, object_id in self._ids.items():
            if np.abs(unpack(np.array(known)) - unpack(np.array(colour))).max() <= slack:
                return object_id
        if len(self._ids) == _MOST_COLOURS:
            raise _Unclear(f"has more than {_MOST_COLOURS} colours; is it a mask?")
        return self._ids.setdefault(colour, len(self._ids) + 1)

    def _coloured(self, rgb: np.ndarray, is_lossy: bool) -> np.ndarray:
        packed: np.ndarray | None = pack(rgb)
        solid, edges = solid_and_edge_values(pack(rgb))
        is_davis = np.isin(pack(rgb), pack(PALETTE)).all()
        slack = 0
        if not is_davis and (is_lossy or len(edges) > 1 or not len(solid)):
            packed, slack = soft_edges.flatten_colours(rgb), 6
        if packed is None:
            raise _Unclear(
                "looks like a photograph, not a mask; paint each object in one flat colour "
                "on black, or save a cut-out with transparency"
            )
        present, first, index = np.unique(packed, return_index=True, return_inverse=True)
        colours = unpack(present)
        is_background = colours.max(1) <= 2 * slack
        if not is_background.any():
            is_background = present == _commonest(_border(packed))
        distances = np.abs(colours[:, None] - PALETTE).max(2)
        if (distances.min(1) <= slack)[~is_background].all():
            ids = np.where(is_background, 0, distances.argmin(1))
        else:
            ids = np.zeros(len(present), int)
            for n in np.argsort(first):
                ids[n] = 0 if is_background[n] else self._id_of(present[n], slack)
        return ids.astype(np.uint8)[index]

    def _cut_out(self, rgb: np.ndarray, alpha: np.ndarray) -> np.ndarray:
        inside = alpha > alpha.max() // 2
        flat = np.where(inside, pack(rgb), 0)
        colours = np.unique(flat[inside])
        if self._kind == "binary" or (len(colours) == 1 and colours[0] not in pack(PALETTE[1:])):
            return _one_object(inside)
        if self._kind != "auto" or np.isin(colours, pack(PALETTE[1:])).all():
            return self._opaque(rgb * inside[..., None], is_lossy=False)
        solid = solid_and_edge_values(flat)[0]
        if np.count_nonzero(solid) > 1 and len(colours) <= len(solid):
            raise _Unclear(
                f"has transparency and {len(colours)} flat colours; pass --mask-kind binary "
                "if it is one cut-out, or --mask-kind colours if each colour is an object"
            )
        return _one_object(inside)

    def _opaque(self, rgb: np.ndarray, is_lossy: bool) -> np.ndarray:
        is_grey = np.ptp(rgb, axis=2).max() <= (8 if is_lossy else 0)
        if is_grey and self._kind != "colours":
            return _grey(rgb[..., 1], self._kind, is_lossy)
        if self._kind == "binary":
            return _grey(rgb.max(2), "binary", is_lossy)
        return self._coloured(rgb, is_lossy)

    def _labels(self, image: Image.Image) -> np.ndarray:
        is_lossy = image.format in ("JPEG", "MPO", "AVIF")
        if image.mode == "1":
            return _one_object(np.asarray(image.convert("L")) > 0)
        if image.mode[0] in "IF":
            return _grey(np.asarray(image), self._kind, is_lossy)
        if image.mode == "P" and self._kind != "colours":
            indices = np.asarray(image)
            if self._kind == "labels" or _is_indexed(image):
                is_void = ids_in(indices) == [VOID] and image.getpalette() == list(PALETTE.flat)
                if is_void and self._void:
                    raise _Unclear("holds only DAVIS's void label; pass --no-void to track 255")
                return _one_object(indices > 0) if self._kind == "binary" else indices
        rgba = np.asarray(image.convert("RGBA"))
        rgb, alpha = rgba[..., :3], rgba[..., 3]
        if alpha.min() <= alpha.max() // 2:
            return self._cut_out(rgb, alpha)
        return self._opaque(rgb, is_lossy)

    def _fitted(self, labels: np.ndarray, path: Path) -> np.ndarray:
        (tall, wide), (height, width) = labels.shape, self._size
        if (tall, wide) == self._size:
            return labels
        sizes = f"is {wide}x{tall} and the video {width}x{height}"
        if has_other_shape(labels.shape, self._size):
            raise _Unclear(f"{sizes}, another shape; draw it on a whole, upright frame")
        self._warn(f"{sizes}, so it is resized", path)
        fitted = np.asarray(
            Image.fromarray(labels).resize((width, height), Image.Resampling.NEAREST)
        )
        if lost := set(ids_in(labels)) - set(ids_in(fitted)):
            raise _Unclear(f"{sizes}, at which size object {min(lost)} vanishes; draw it larger")
        return fitted

    def fit(self, mask: np.ndarray, path: Path) -> np.ndarray:
        """One object's mask, which is stored in the file `path`, at the video's size."""
        try:
            return self._fitted(mask.astype(np.uint8), path) > 0
        except _Unclear as error:
            raise InputError(f"a mask in {path} {error}") from None

    def read(self, path: Path) -> np.ndarray:
        """Labels [H, W] at the video's size, with no void. It may be empty."""
        try:
            labels = self._labels(open_image(path))
            labels = self._fitted(without_void(labels) if self._void else labels, path)
        except _Unclear as error:
            raise InputError(f"the mask {path} {error}") from None
        if _border(labels).all() and not labels.all():
            self._warn("marks the whole border; if the object is the black part, invert it", path)
        return labels


def read_mask(mask: Picture, size: tuple[int, int], *, void: bool) -> Picture:
    """The labels in a mask file. Anything but a path is taken to be labels already."""
    is_path = isinstance(mask, str | os.PathLike)
    return MaskReader(size, void=void).read(Path(mask)) if is_path else mask
