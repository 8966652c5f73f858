"""Draws a numbered grid on a picture, for reading coordinates off it."""

from itertools import count

from PIL import Image, ImageDraw, ImageFont

_MAX_LINES = 20  # along the longer side


def with_grid(picture: Image.Image) -> Image.Image:
    """The size stays, so that a viewer's own readout of coordinates is right too."""
    steps = (digit * 10**power for power in count(1) for digit in (1, 2, 5))
    step = next(x for x in steps if max(picture.size) <= x * _MAX_LINES)
    picture = picture.copy()
    pen = ImageDraw.Draw(picture, "RGBA")
    font = ImageFont.load_default(max(9, min(step // 3, max(picture.size) // 70)))
    width, height = picture.size
    lines = [((x, 0, x, height), (x + 3, 1), x) for x in range(step, width, step)]
    lines += [((0, y, width, y), (2, y + 2), y) for y in range(step, height, step)]
    for ends, _, _ in lines:
        pen.line([x + 1 for x in ends], (0, 0, 0, 70))  # a shadow, for bright pictures
        pen.line(ends, (255, 255, 255, 130))
    for _, corner, number in lines:
        pen.text(corner, str(number), "white", font, stroke_width=2, stroke_fill="black")
    return picture
