"""Every model that trt-vos deploys, one row each. Importing this needs no PyTorch."""

import math
import re
from dataclasses import dataclass
from typing import ClassVar, Literal

from trt_vos.errors import InputError

Size = tuple[int, int]
NEVER = 9999  # the published memory gap of models that remember only prompted frames
_CROP_SHARES = (224 / 1024, 448 / 1024, 672 / 1024)  # of the side of a whole frame's input
_FAST_CROP_SHARES = (384 / 640, 448 / 640)


@dataclass(frozen=True)
class AotVariant:
    name: str
    architecture: Literal["aot", "deaot", "pyramid"]
    encoder: Literal["mobilenet", "resnet", "swin"]
    blocks: int
    memory_gap: int
    megaparameters: float
    published_jf: float  # docs/models.md gives the sources
    cpu_seconds: float  # and the machine
    has_reference: bool
    drive_id: str

    family: ClassVar[Literal["aot"]] = "aot"
    licence: ClassVar[str] = "BSD-3-Clause"
    takes_clicks: ClassVar[bool] = False
    recent_frames: ClassVar[None] = None  # any number

    @property
    def benchmark(self) -> str:
        return "VIPOSeg val" if self.architecture == "pyramid" else "YouTube-VOS 2019 val"

    @property
    def align_corners(self) -> bool:
        return self.encoder != "swin"

    def _both_ways(self, short: int, long: int) -> list[Size]:
        short, long = short + self.align_corners, long + self.align_corners
        return [(short, long), (long, short)]

    @property
    def sizes(self) -> list[Size]:
        return self._both_ways(480, 848)

    @property
    def fast_sizes(self) -> list[Size]:
        return self._both_ways(320, 576)

    @property
    def side_rule(self) -> tuple[int, int]:
        """Each side of the input is a multiple of the first number plus the second."""
        return 16, int(self.align_corners)

    @property
    def source(self) -> str:
        return f"https://drive.google.com/file/d/{self.drive_id}/view"

    @property
    def verified(self) -> str:
        return "reference outputs" if self.has_reference else "no reference file"


@dataclass(frozen=True)
class Sam2Variant:
    name: str
    width: int
    heads: int
    depths: tuple[int, ...]
    global_blocks: tuple[int, ...]
    windows: tuple[int, ...]
    position_side: int
    megaparameters: float
    published_jf: float
    cpu_seconds: float

    family: ClassVar[Literal["sam2"]] = "sam2"
    licence: ClassVar[str] = "Apache-2.0"
    memory_gap: ClassVar[int] = 1
    benchmark: ClassVar[str] = "SA-V test"
    takes_clicks: ClassVar[bool] = True
    recent_frames: ClassVar[int] = 6  # only so many ages have a learnt code
    sizes: ClassVar[list[Size]] = [(1024, 1024)]
    fast_sizes: ClassVar[list[Size]] = [(640, 640)]
    side_rule: ClassVar[tuple[int, int]] = (32, 0)
    verified: ClassVar[str] = "trained weights"

    def crops(self, size: Size, is_fast: bool = False) -> list[int]:
        """The sides of the crops that go with an input size for whole frames.

        They are whole numbers of the encoder's tiles, which then need no padding. The fast preset
        has smaller ones, which need some.
        """
        side, tile = math.sqrt(size[0] * size[1]), 32 * self.windows[-1]
        if side < tile:
            return [min(size)]
        if is_fast:
            return sorted(
                {tile, *(max(tile, 32 * round(side * x / 32)) for x in _FAST_CROP_SHARES)}
            )
        return sorted({tile * max(1, round(side * share / tile)) for share in _CROP_SHARES})

    @property
    def source(self) -> str:
        return f"facebook/{self.name.replace('-', '-hiera-', 1)}"


Variant = AotVariant | Sam2Variant

# Where rows have the same keys, the first is taken for an unnamed checkpoint. B precedes L: L's
# weights also work with one frame in memory, while B's were never trained on more.
# fmt: off
_ROWS: list[Variant] = [
    Sam2Variant("sam2.1-tiny",       96, 1, (1, 2, 7, 2),  (5, 7, 9),    (8, 4, 14, 7), 7,
                38.9, 76.5, 2.96),
    Sam2Variant("sam2.1-small",      96, 1, (1, 2, 11, 2), (7, 10, 13),  (8, 4, 14, 7), 7,
                46.0, 76.6, 2.99),
    Sam2Variant("sam2.1-base-plus", 112, 2, (2, 3, 16, 3), (12, 16, 20), (8, 4, 14, 7), 14,
                80.8, 78.2, 4.17),
    Sam2Variant("sam2.1-large",     144, 2, (2, 6, 36, 4), (23, 33, 43), (8, 4, 16, 8), 7,
                224.4, 79.5, 9.80),
    AotVariant("swinb-aotv3",  "pyramid", "swin",      4, 5,     83.0, 75.3, 1.70, True,
               "1bDkpJvvVDcY8WPY_rMKB38Nnl47-YSf_"),
    AotVariant("r50-aotv3",    "pyramid", "resnet",    4, 5,     22.0, 75.4, 0.97, True,
               "1owKz8uS5lEiOH0j4fPtNaOUrirwYYECK"),
    AotVariant("swinb-deaotl", "deaot",   "swin",      3, 5,     70.3, 86.1, 1.14, True,
               "1g4E-F0RPOx9Nd6J7tU9AE1TjsouL4oZq"),
    AotVariant("r50-deaotl",   "deaot",   "resnet",    3, 5,     19.8, 85.9, 0.70, True,
               "1QoChMkTVxdYZ_eBlZhK2acq9KMQZccPJ"),
    AotVariant("deaott",       "deaot",   "mobilenet", 1, NEVER,  7.2, 82.0, 0.22, True,
               "1ThWIZQS03cYWx1EKNN8MIMnJS5eRowzr"),
    AotVariant("deaots",       "deaot",   "mobilenet", 2, NEVER, 10.2, 83.8, 0.39, False,
               "1YwIAV5tBtn5spSFxKLBQBEQGwPHyQlHi"),
    AotVariant("deaotb",       "deaot",   "mobilenet", 3, NEVER, 13.2, 84.6, 0.47, False,
               "1BHxsonnvJXylqHlZ1zJHHc-ymKyq-CFf"),
    AotVariant("deaotl",       "deaot",   "mobilenet", 3, 5,     13.2, 84.7, 0.48, False,
               "18elNz_wi9JyVBcIUYKhRdL08MA-FqHD5"),
    AotVariant("swinb-aotl",   "aot",     "swin",      3, 5,     65.4, 84.7, 1.28, False,
               "192jCGQZdnuTsvX-CVra-KVZl2q1ZR0vW"),
    AotVariant("r50-aotl",     "aot",     "resnet",    3, 5,     14.9, 84.4, 0.54, True,
               "1qJDYn3Ibpquu4ffYoQmVjg1YCbr2JQep"),
    AotVariant("aott",         "aot",     "mobilenet", 1, NEVER,  5.7, 80.0, 0.24, True,
               "1owPmwV4owd_ll6GuilzklqTyAd0ZvbCu"),
    AotVariant("aots",         "aot",     "mobilenet", 2, NEVER,  7.0, 82.7, 0.26, False,
               "1beU5E6Mdnr_pPrgjWvdWurKAIwJSz1xf"),
    AotVariant("aotb",         "aot",     "mobilenet", 3, NEVER,  8.3, 84.0, 0.35, False,
               "1hH-GOn4GAxHkV8ARcQzsUy8Ax6ndot-A"),
    AotVariant("aotl",         "aot",     "mobilenet", 3, 5,      8.3, 84.0, 0.42, False,
               "1L1N2hkSPqrwGgnW9GyFHuG59_EYYfTG4"),
]
# fmt: on
VARIANTS = {row.name: row for row in _ROWS}
_BY_SOURCE = {row.source: row for row in _ROWS if isinstance(row, Sam2Variant)}
_REPOSITORY = re.compile(r"\w[\w.-]*/\w[\w.-]*(?<!\.pt)(?<!\.pth)(?<!\.safetensors)")
DETECTOR = "facebook/detr-resnet-50"
DEFAULT = "sam2.1-tiny"
SIDE_LIMITS = (64, 2049)


def is_other_repository(name: str) -> bool:
    """Whether a name is a Hugging Face id whose weights are not a row's published ones."""
    return bool(_REPOSITORY.fullmatch(name)) and name.lower() not in _BY_SOURCE


def named(name: str) -> Variant:
    if found := VARIANTS.get(name) or _BY_SOURCE.get(name.lower()):
        return found
    raise InputError(
        f"there is no model {name!r}; choose from {', '.join(VARIANTS)}, or give a Hugging Face "
        "id as OWNER/NAME; a file goes in --checkpoint"
    )


def check_size(variant: Variant, size: Size) -> None:
    step, extra = variant.side_rule
    least, most = SIDE_LIMITS
    nearest = [
        min(max(round((side - extra) / step), least // step), most // step) * step + extra
        for side in size
    ]
    if nearest != list(size):
        rule = f"a multiple of {step}" + (" plus 1" if extra else "")
        raise InputError(
            f"{variant.name} cannot take {size[0]}x{size[1]}: each side must be {rule}, from "
            f"{least} to {most}; the nearest is --size {nearest[0]}x{nearest[1]}"
        )
