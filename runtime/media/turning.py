"""Turns and mirrors a picture as its metadata says."""

import av
import numpy as np


def _display_matrix(frame: av.VideoFrame) -> list[int]:
    """The numbers a, b, c and d that map (x, y) to (ax + cy, bx + dy)."""
    matrix = frame.side_data.get("DISPLAYMATRIX")
    if matrix is None:
        return [1, 0, 0, 1]
    return np.frombuffer(bytes(matrix), np.int32)[[0, 1, 3, 4]].tolist()


def is_turned(frame: av.VideoFrame) -> bool:
    a, b, _, _ = _display_matrix(frame)
    return abs(b) > abs(a)


def is_upright(frame: av.VideoFrame) -> bool:
    a, b, _, d = _display_matrix(frame)
    return abs(b) <= abs(a) and min(a, d) >= 0


def upright(pixels: np.ndarray, frame: av.VideoFrame) -> np.ndarray:
    """A frame's RGB, or one of its planes, as it is displayed."""
    a, b, c, d = _display_matrix(frame)
    if abs(b) > abs(a):
        pixels, a, d = pixels.swapaxes(0, 1), c, b
    return np.ascontiguousarray(pixels[:: -1 if d < 0 else 1, :: -1 if a < 0 else 1])
