"""One object's pixels, packed small enough to keep thousands of."""

import hashlib
import zlib
from dataclasses import dataclass, field

import numpy as np

from trt_vos.runtime.inference.grid import Rect

Box = tuple[int, int, int, int]  # left, top, right, bottom; the last two are just outside


def deflated(data: bytes) -> bytes:
    """In zlib's format. Masks and logits are runs of one value, so it looks for nothing else."""
    packer = zlib.compressobj(1, strategy=zlib.Z_RLE)
    return packer.compress(data) + packer.flush()


def box_of(mask: np.ndarray) -> Box | None:
    """The box round a mask's pixels, or None if it has none."""
    if not (rows := mask.any(1)).any():
        return None
    top, left, bottom, right = Rect.spanning(np.asarray(rows), np.asarray(mask.any(0)))
    return left, top, right, bottom


@dataclass(frozen=True)
class PackedMask:
    box: Box
    area: int
    checksum: str
    packed: bytes = field(compare=False, repr=False)  # the bits inside the box

    @classmethod
    def of(cls, mask: np.ndarray, at_top: int = 0, at_left: int = 0) -> "PackedMask":
        """Pack a frame's mask, or a window of it that begins at this row and column."""
        left, top, right, bottom = box_of(mask) or (0, 0, 0, 0)
        inside = mask[top:bottom, left:right]
        bits, area = np.packbits(inside).tobytes(), int(np.count_nonzero(inside))
        box = left + at_left, top + at_top, right + at_left, bottom + at_top
        checksum = hashlib.sha256(bits).hexdigest()[:16]
        return cls(box if area else (0, 0, 0, 0), area, checksum, deflated(bits))

    @property
    def rect(self) -> Rect:
        left, top, right, bottom = self.box
        return Rect(top, left, bottom, right)

    def inside(self) -> np.ndarray:
        """The mask within its box."""
        bits, rect = np.frombuffer(zlib.decompress(self.packed), np.uint8), self.rect
        return np.unpackbits(bits, count=rect.area).reshape(rect.shape).view(bool)

    def paint(self, image: np.ndarray, value: int) -> None:
        image[self.rect.slices][self.inside()] = value

    def mask(self, size: tuple[int, ...]) -> np.ndarray:
        mask = np.zeros(size, bool)
        self.paint(mask, True)
        return mask

    def shared_area(self, other: "PackedMask") -> int:
        if not self.rect.overlaps(other.rect):
            return 0
        shared = self.rect & other.rect
        first, second = (x.inside()[shared.relative_to(x.rect).slices] for x in (self, other))
        return int(np.count_nonzero(first & second))

    def iou(self, other: "PackedMask") -> float:
        shared = self.shared_area(other)
        return shared / max(1, self.area + other.area - shared)


EMPTY = PackedMask.of(np.zeros((1, 1), bool))
