"""One object's pixels, packed small enough to keep thousands of."""

import hashlib
import zlib
from dataclasses import dataclass, field

import numpy as np

Box = tuple[int, int, int, int]  # left, top, right, bottom; the last two are just outside


def box_of(mask: np.ndarray) -> Box | None:
    rows, columns = np.flatnonzero(mask.any(1)), np.flatnonzero(mask.any(0))
    if not len(rows):
        return None
    return int(columns[0]), int(rows[0]), int(columns[-1]) + 1, int(rows[-1]) + 1


@dataclass(frozen=True)
class PackedMask:
    box: Box
    area: int
    checksum: str
    packed: bytes = field(compare=False, repr=False)  # the bits inside the box

    @classmethod
    def of(cls, mask: np.ndarray) -> "PackedMask":
        left, top, right, bottom = box = box_of(mask) or (0, 0, 0, 0)
        inside = mask[top:bottom, left:right]
        bits = np.packbits(inside).tobytes()
        checksum = hashlib.sha256(bits).hexdigest()[:16]
        return cls(box, int(np.count_nonzero(inside)), checksum, zlib.compress(bits, 1))

    def inside(self) -> np.ndarray:
        """The mask within its box."""
        left, top, right, bottom = self.box
        shape = bottom - top, right - left
        bits = np.frombuffer(zlib.decompress(self.packed), np.uint8)
        return np.unpackbits(bits, count=shape[0] * shape[1]).reshape(shape).view(bool)

    def _window(self, image: np.ndarray) -> np.ndarray:
        left, top, right, bottom = self.box
        return image[top:bottom, left:right]

    def pixels(self, image: np.ndarray) -> np.ndarray:
        """The image's values inside the region."""
        return self._window(image)[self.inside()]

    def paint(self, image: np.ndarray, value: int) -> None:
        self._window(image)[self.inside()] = value

    def mask(self, size: tuple[int, ...]) -> np.ndarray:
        mask = np.zeros(size, bool)
        self.paint(mask, True)
        return mask

    def shared_area(self, other: "PackedMask") -> int:
        left, top = np.maximum(self.box[:2], other.box[:2])
        right, bottom = np.minimum(self.box[2:], other.box[2:])
        if right <= left or bottom <= top:
            return 0
        first, second = (
            x.inside()[top - x.box[1] : bottom - x.box[1], left - x.box[0] : right - x.box[0]]
            for x in (self, other)
        )
        return int(np.count_nonzero(first & second))
