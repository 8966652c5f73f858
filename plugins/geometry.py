"""What every form of the two ops agrees on: names, layouts and the launch grid.

    LocalCorrelation(query, key: [H, W, heads, C])                  -> [H, W, heads, 225]
    LocalScatter(weights: [H, W, heads, 225], value: [H, W, heads, C]) -> [H, W, heads, C]

Slot `15 * (dy + 7) + (dx + 7)` of a pixel looks at the pixel `(dy, dx)` away. A slot outside
the image scores 0, and its weight is ignored.
"""

from dataclasses import dataclass, replace

DOMAIN = "trt_vos"
VERSION = "1"
CORRELATION = "LocalCorrelation"
SCATTER = "LocalScatter"
OPS = (CORRELATION, SCATTER)

RADIUS = 7
SIDE = 2 * RADIUS + 1
SLOTS = SIDE * SIDE

# A GPU program multiplies a 4x16 tile of queries with a 2x32 strip of the tile's halo.
TILE_ROWS, TILE_COLUMNS = 4, 16
STRIP_ROWS, STRIP_COLUMNS = 2, 32
STRIPS = (TILE_ROWS + 2 * RADIUS) // STRIP_ROWS


@dataclass(frozen=True)
class KernelSpec:
    """What a kernel is compiled for. Height and width are given at launch."""

    op: str
    heads: int
    channels: int
    dtype: str = "fp16"
    capability: int = 80

    def on(self, capability: int) -> "KernelSpec":
        return replace(self, capability=capability)

    @property
    def channel_block(self) -> int:
        # Triton uses tensor cores from sm_80 on. Without them, more than 16 spills registers.
        has_tensor_cores = self.dtype == "fp16" and self.capability >= 80
        return min(64 if has_tensor_cores else 16, 1 << max(self.channels - 1, 15).bit_length())

    @property
    def constants(self) -> dict[str, int]:
        return {"heads": self.heads, "channels": self.channels, "block": self.channel_block}

    def grid(self, height: int, width: int) -> tuple[int, int, int]:
        tiles = -(-height // TILE_ROWS) * -(-width // TILE_COLUMNS)
        parts = STRIPS if self.op == CORRELATION else -(-self.channels // self.channel_block)
        return tiles, parts, self.heads
