"""What every form of the ops agrees on: names, layouts and launches.

    LocalCorrelation(query, key: [H, W, heads, C])                  -> [H, W, heads, 225]
    LocalScatter(weights: [H, W, heads, 225], value: [H, W, heads, C]) -> [H, W, heads, C]

Slot `15 * (dy + 7) + (dx + 7)` of a pixel looks at the pixel `(dy, dx)` away. A slot outside
the image scores 0, and its weight is ignored.

    MemoryAttention(query: [objects, queries, heads, C], key: [keys, heads, C],
                    value: [keys, heads, V], spans: int32 [objects, 2])
                                                                    -> [objects, queries, heads, V]

An object's queries attend to the keys from its span's start to before its end, with scores that are
not scaled. A span holds at least one key and at most `keys // objects`.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

DOMAIN = "trt_vos"
VERSION = "1"
CORRELATION = "LocalCorrelation"
SCATTER = "LocalScatter"
MEMORY_ATTENTION = "MemoryAttention"
LOCAL_OPS = (CORRELATION, SCATTER)
OPS = (*LOCAL_OPS, MEMORY_ATTENTION)

RADIUS = 7
SIDE = 2 * RADIUS + 1
SLOTS = SIDE * SIDE

# A GPU program multiplies a 4x16 tile of queries with a 2x32 strip of the tile's halo.
TILE_ROWS, TILE_COLUMNS = 4, 16
STRIP_ROWS, STRIP_COLUMNS = 2, 32
STRIPS = (TILE_ROWS + 2 * RADIUS) // STRIP_ROWS


# MemoryAttention splits the keys until it has this many programs: two for each multiprocessor of
# an RTX 4090.
_BUSY_PROGRAMS = 256
COMBINED_LINES = 4  # by each program that joins the splits

Shapes = Sequence[Sequence[int]]  # of an op's inputs


class Launch(NamedTuple):
    grid: tuple[int, int, int]
    sizes: tuple[int, ...]  # the kernel's integer arguments


def _blocks(count: int, size: int) -> int:
    return -(-count // size)


def _power_of_two(least: int) -> int:
    """Triton multiplies blocks whose sides are powers of two, from 16 on."""
    return 1 << max(least - 1, 15).bit_length()


@dataclass(frozen=True)
class _Spec:
    """What a kernel is compiled for. The other sizes are given at launch."""

    op: str
    heads: int
    channels: int
    dtype: str = "fp16"
    capability: int = 80

    def on(self, capability: int) -> Self:
        return replace(self, capability=capability)

    @property
    def has_tensor_cores(self) -> bool:
        return self.dtype == "fp16" and self.capability >= 80  # as far as Triton uses them

    def _check(self, shape: Sequence[int], elements: int) -> None:
        if tuple(shape[-2:]) != (self.heads, self.channels):
            raise ValueError(f"the kernel is for {self}, not for shape {tuple(shape)}")
        if elements >= 2**31:
            raise ValueError(f"{self.op}: shape {tuple(shape)} overflows 32-bit offsets")


@dataclass(frozen=True)
class LocalSpec(_Spec):
    @property
    def parameters(self) -> list[str]:
        return [f"*{self.dtype}"] * 3 + ["i32"] * 2

    @property
    def channel_block(self) -> int:
        # Without tensor cores, more than 16 spills registers.
        return min(64 if self.has_tensor_cores else 16, _power_of_two(self.channels))

    @property
    def constants(self) -> dict[str, int]:
        return {"heads": self.heads, "channels": self.channels, "block": self.channel_block}

    @property
    def options(self) -> dict[str, int]:
        return {"num_warps": 8, "num_stages": 2}

    @property
    def workspace_bytes(self) -> int:
        return 0

    def launches(self, shapes: Shapes) -> list[Launch]:
        height, width, heads, channels = shapes[1]
        self._check(shapes[1], height * width * heads * max(channels, SLOTS))
        tiles = _blocks(height, TILE_ROWS) * _blocks(width, TILE_COLUMNS)
        parts = STRIPS if self.op == CORRELATION else _blocks(channels, self.channel_block)
        return [Launch((tiles, parts, heads), (height, width))]


@dataclass(frozen=True)
class AttentionSpec(_Spec):
    """A program takes a block of one object's and head's queries, and a split of its keys."""

    value_channels: int = field(kw_only=True)

    @property
    def parameters(self) -> list[str]:
        numbers = f"*{self.dtype}"
        return [numbers] * 3 + ["*i32", numbers, "*fp32"] + ["i32"] * 5

    @property
    def _value_block(self) -> int:
        return min(1024 if self.has_tensor_cores else 64, _power_of_two(self.value_channels))

    @property
    def _query_block(self) -> int:
        """The sums of a block of queries must fit the registers."""
        return max(16, min(64, 8192 // self._value_block)) if self.has_tensor_cores else 16

    @property
    def _key_block(self) -> int:
        """And two blocks of keys and values must fit shared memory."""
        return 32 if self.has_tensor_cores and self._value_block < 512 else 16

    @property
    def constants(self) -> dict[str, int]:
        return {
            "heads": self.heads,
            "channels": self.channels,
            "value_channels": self.value_channels,
            "query_block": self._query_block,
            "key_block": self._key_block,
            "channel_block": _power_of_two(self.channels) if self.has_tensor_cores else 16,
            "value_block": self._value_block,
        }

    @property
    def options(self) -> dict[str, int]:
        # Unless told that it may have them all, the assembler spills to save a few registers.
        return {"num_warps": 8 if self._value_block > 256 else 4, "num_stages": 2, "maxnreg": 255}

    @property
    def workspace_bytes(self) -> int:
        """Enough for the splits' sums at any shape: splitting stops short of twice the programs."""
        return 2 * _BUSY_PROGRAMS * self._query_block * (self._value_block + 1) * 4

    def launches(self, shapes: Shapes) -> list[Launch]:
        (objects, queries, heads, _), (keys, *_), *_ = shapes
        lines, parts = objects * queries * heads, _blocks(self.value_channels, self._value_block)
        self._check(shapes[1], max(*map(math.prod, shapes), lines * self.value_channels))
        across, down = _blocks(queries, self._query_block) * parts, objects * heads
        splits = min(
            _blocks(_BUSY_PROGRAMS, across * down), _blocks(keys // objects, self._key_block)
        )
        sizes = queries, keys, lines, splits
        attend = Launch((across, splits, down), (*sizes, 0))
        combine = Launch((_blocks(lines, COMBINED_LINES), parts, 1), (*sizes, 1))
        return [attend, combine] if splits > 1 else [attend]


KernelSpec = LocalSpec | AttentionSpec


def kernel_spec(op: str, **fields: Any) -> KernelSpec:
    return (AttentionSpec if op == MEMORY_ATTENTION else LocalSpec)(op, **fields)
