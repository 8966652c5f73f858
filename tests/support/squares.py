"""Clips of coloured squares on grey, which the stand-in engine folder tracks and detects."""

from pathlib import Path

import numpy as np
from PIL import Image

from standins.colour_engine import BLUE, GREEN, RED

SIZE = (96, 128)


def scenery(shot, size=SIZE):
    """Grey blocks. Each shot has other blocks and other greys, so a change of shot is a cut."""
    darkest = (100, 20, 170, 55)[shot % 4]
    blocks = np.random.default_rng(shot).integers(darkest, darkest + 45, (size[0], size[1], 1))
    return blocks.repeat(2, 0).repeat(2, 1)[: size[0], : size[1]].repeat(3, 2).astype(np.uint8)


def frame(*squares, size=SIZE, shot=None):
    """Each square is its colour, its left, its top and its side."""
    rgb = np.full((*size, 3), 90, np.uint8) if shot is None else scenery(shot, size)
    for colour, left, top, side in squares:
        rgb[top : top + side, left : left + side] = colour
    return rgb


def street(count=12, size=SIZE):
    """A person and a dog, and from frame 7 on another person."""
    return [
        frame(
            (RED, 40 + n, 30, 30),
            (BLUE, 8, 60 + n % 9, 20),
            *[(GREEN, 100, 8, 20)] * (n >= 7),
            size=size,
        )
        for n in range(count)
    ]


def save(folder, frames, name="{:05d}.png", first=0):
    Path(folder).mkdir(parents=True, exist_ok=True)
    for number, rgb in enumerate(frames, first):
        Image.fromarray(rgb).save(Path(folder, name.format(number)))
    return Path(folder)
