"""The new background that cut-out objects are put over."""

from fractions import Fraction
from pathlib import Path

import numpy as np
from PIL import Image, ImageColor, ImageOps

from trt_vos.errors import InputError
from trt_vos.runtime.media.sources.frame_folder import FrameFolder


def background_of(named: str, size: tuple[int, int], pixel_aspect: Fraction) -> np.ndarray:
    """uint8 [H, W, 3], from a colour or an image's path. An image is cropped to fill the frame."""
    height, width = size
    if Path(named).is_file():
        image = Image.fromarray(FrameFolder([Path(named)]).frame_at(0).rgb)
        shown = ImageOps.fit(image, (round(width * pixel_aspect), height))
        return np.asarray(shown.resize((width, height)))
    try:
        return np.full((height, width, 3), ImageColor.getcolor(named, "RGB"), np.uint8)
    except ValueError:
        raise InputError(
            f"the background {named!r} is neither an image file nor a colour, such as green or "
            "'#00b140'"
        ) from None
