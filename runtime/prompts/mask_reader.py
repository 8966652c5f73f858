"""Reads a mask file as a map of ids, and warns where it may not mark what the user meant."""

import logging
import os
from fractions import Fraction
from pathlib import Path

import numpy as np
from PIL import Image

from trt_vos.errors import InputError
from trt_vos.runtime.masks.labels import VOID, Picture, compact, ids_in, without_void
from trt_vos.runtime.media.deep import read_deep
from trt_vos.runtime.media.images import PALETTE, open_image
from trt_vos.runtime.media.sources.contract import Source
from trt_vos.runtime.media.sources.stack import pages_in
from trt_vos.runtime.prompts import mask_rules as rules
from trt_vos.runtime.prompts.arrays import ARRAY_SUFFIX, read_array

_log = logging.getLogger(__name__)
KINDS = ("auto", "labels", "binary", "colours")
_LOSSY = ("JPEG", "MPO", "AVIF", "HEIF")
_ASPECT_SLACK = 0.02


def has_other_shape(size: tuple[int, ...], frame_size: tuple[int, int], aspect: Fraction) -> bool:
    """Than the frame has, both as it is stored and as it is shown with pixels of this `aspect`."""
    (tall, wide), (height, width) = size, frame_size
    ratio = Fraction(wide * height, tall * width)
    return min(abs(ratio - 1), abs(ratio / aspect - 1)) > _ASPECT_SLACK + 1 / min(tall, wide)


class MaskReader:
    """Reads the masks of one clip. With `inverts`, what a mask leaves out is its one object."""

    def __init__(
        self,
        size: tuple[int, int],
        kind: str = "auto",
        *,
        void: bool = True,
        inverts: bool = False,
        pixel_aspect: Fraction = Fraction(1),
    ) -> None:
        self._size, self._aspect, self._kind = size, pixel_aspect, kind
        self._void, self._inverts, self._colours = void, inverts, rules.ColourIds()
        self._warned: set[str] = set()

    def _warn(self, path: Path, message: str) -> None:
        if message not in self._warned:
            self._warned.add(message)
            _log.warning("%s %s", path, message)

    def _voided(self, labels: np.ndarray, path: Path, rgb: np.ndarray | None = None) -> np.ndarray:
        """A label map with its void made background. `rgb` are the colours of its ids."""
        labels = compact(labels)
        if self._void and VOID in (ids := ids_in(labels)):
            is_davis = rgb is not None and (rgb[labels == VOID] == PALETTE[VOID]).all()
            if is_davis and ids == [VOID]:
                raise rules.Unclear("holds only DAVIS's void label; pass --no-void to track 255")
            if not is_davis and ids != [VOID]:
                self._warn(path, "has 255 beside other ids, so that is void; --no-void tracks it")
            labels = without_void(labels)
        if rgb is not None and not self._colours.agree_with(labels, rgb):
            self._warn(
                path, "has a colour under a new id; --mask-kind colours goes by colour alone"
            )
        return labels

    def _picture(self, rgba: np.ndarray, path: Path, is_lossy: bool = False) -> np.ndarray:
        rgb, inside = rgba[..., :3], rgba[..., -1] > rgba[..., -1].max() // 2
        if rgba.shape[2] == 4 and not inside.all():
            if rules.is_one_cut_out(rgb, inside, self._kind):
                return compact(inside)
            rgb, is_lossy = rgb * inside[..., None], False
        is_grey = np.ptp(rgb, axis=2).max() <= 8 * is_lossy
        if self._kind == "colours" or not (is_grey or self._kind == "binary"):
            return self._voided(self._colours.labels(rgb, is_lossy), path)
        labels = rules.grey_ids(rgb[..., 1] if is_grey else rgb.max(2), self._kind, is_lossy)
        return self._voided(labels, path, rgb)

    def _labels(self, path: Path) -> np.ndarray:
        if path.suffix.lower() == ARRAY_SUFFIX:
            values = read_array(path)
        elif (deep := read_deep(path)) and (deep.is_float or deep.values.shape[2] == 1):
            values = deep.matte
        elif (image := open_image(path)).mode[0] in "1IF":
            values = np.asarray(image)
        else:
            rgba, values = np.asarray(image.convert("RGBA")), np.asarray(image)
            if image.mode != "P" or not rules.has_ids(values, rgba, self._kind):
                return self._picture(rgba, path, image.format in _LOSSY)
            return self._voided(
                values > 0 if self._kind == "binary" else values, path, rgba[..., :3]
            )
        if values.ndim == 3:
            return self._picture(values, path)
        return self._voided(rules.grey_ids(values, self._kind), path)

    def fit(self, labels: np.ndarray, path: Path) -> np.ndarray:
        """Labels from the file `path`, at the video's size."""
        labels, (tall, wide), (height, width) = compact(labels), labels.shape, self._size
        if (tall, wide) == self._size:
            return labels
        sizes = f"is {wide}x{tall} and the video {width}x{height}"
        if has_other_shape(labels.shape, self._size, self._aspect):
            raise InputError(f"{path} {sizes}, another shape; draw it on a whole, upright frame")
        self._warn(path, f"{sizes}, so it is resized")
        fitted = np.asarray(
            Image.fromarray(labels).resize((width, height), Image.Resampling.NEAREST)
        )
        if lost := set(ids_in(labels)) - set(ids_in(fitted)):
            raise InputError(f"{path} {sizes}, where object {min(lost)} vanishes; draw it larger")
        return fitted

    def read(self, path: Path) -> np.ndarray:
        """Labels [H, W] at the video's size, with no void. It may be empty."""
        try:
            labels = self._labels(path)
        except rules.Unclear as error:
            raise InputError(f"the mask {path} {error}") from None
        if path.suffix.lower() != ARRAY_SUFFIX and len(pages_in(path)) > 1:
            self._warn(
                path, "has several frames, and only its first is read; give a folder of masks"
            )
        labels = self.fit(labels == 0 if self._inverts else labels, path)
        if 0 < labels.min() < labels.max():
            self._warn(
                path, "has no background; --mask-kind binary takes its darkest shade as that"
            )
        elif not (self._inverts or labels.all()) and rules.commonest(rules.border_of(labels)):
            self._warn(
                path, "marks most of the border; if the rest is the object, pass --invert-mask"
            )
        return labels


def read_mask(mask: Picture, source: Source, *, void: bool) -> Picture:
    """The labels in a mask file. Anything but a path is taken to be labels already."""
    if not isinstance(mask, str | os.PathLike):
        return mask
    return MaskReader(source.size, void=void, pixel_aspect=source.pixel_aspect).read(Path(mask))
