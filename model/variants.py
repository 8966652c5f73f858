"""Every model that trt-vos deploys, one row each. Importing this needs no PyTorch."""

from dataclasses import dataclass
from typing import ClassVar, Literal

from trt_vos.errors import InputError

Size = tuple[int, int]
NEVER = 9999  # the published memory gap of models that remember only prompted frames


@dataclass(frozen=True)
class AotVariant:
    name: str
    architecture: Literal["aot", "deaot", "pyramid"]
    encoder: Literal["mobilenet", "resnet", "swin"]
    blocks: int
    memory_gap: int
    megaparameters: float
    published_jf: float | None  # DAVIS 2017 val, from the MODEL_ZOO.md of yoxu515/aot-benchmark
    has_reference: bool
    drive_id: str

    family: ClassVar[Literal["aot"]] = "aot"
    licence: ClassVar[str] = "BSD-3-Clause"

    @property
    def align_corners(self) -> bool:
        return self.encoder != "swin"

    @property
    def sizes(self) -> list[Size]:
        short, long = (481, 849) if self.align_corners else (480, 848)
        return [(short, long), (long, short)]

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

    family: ClassVar[Literal["sam2"]] = "sam2"
    licence: ClassVar[str] = "Apache-2.0"
    memory_gap: ClassVar[int] = 1
    published_jf: ClassVar[None] = None  # its authors report other data sets
    sizes: ClassVar[list[Size]] = [(1024, 1024)]
    side_rule: ClassVar[tuple[int, int]] = (32, 0)
    verified: ClassVar[str] = "trained weights on real video"

    @property
    def source(self) -> str:
        return f"facebook/{self.name.replace('-', '-hiera-', 1)}"


Variant = AotVariant | Sam2Variant

# Where rows have the same keys, the first is taken for an unnamed checkpoint. B precedes L: L's
# weights also work with one frame in memory, while B's were never trained on more.
# fmt: off
_ROWS: list[Variant] = [
    Sam2Variant("sam2.1-tiny",       96, 1, (1, 2, 7, 2),  (5, 7, 9),    (8, 4, 14, 7),  7, 39.0),
    Sam2Variant("sam2.1-small",      96, 1, (1, 2, 11, 2), (7, 10, 13),  (8, 4, 14, 7),  7, 46.1),
    Sam2Variant("sam2.1-base-plus", 112, 2, (2, 3, 16, 3), (12, 16, 20), (8, 4, 14, 7), 14, 80.9),
    Sam2Variant("sam2.1-large",     144, 2, (2, 6, 36, 4), (23, 33, 43), (8, 4, 16, 8),  7, 224.4),
    AotVariant("swinb-aotv3",  "pyramid", "swin",      4, 5,     83.0, None, True,
               "1bDkpJvvVDcY8WPY_rMKB38Nnl47-YSf_"),
    AotVariant("r50-aotv3",    "pyramid", "resnet",    4, 5,     22.0, None, True,
               "1owKz8uS5lEiOH0j4fPtNaOUrirwYYECK"),
    AotVariant("swinb-deaotl", "deaot",   "swin",      3, 5,     70.3, 86.2, True,
               "1g4E-F0RPOx9Nd6J7tU9AE1TjsouL4oZq"),
    AotVariant("r50-deaotl",   "deaot",   "resnet",    3, 5,     19.8, 85.2, True,
               "1QoChMkTVxdYZ_eBlZhK2acq9KMQZccPJ"),
    AotVariant("deaott",       "deaot",   "mobilenet", 1, NEVER,  7.2, 80.5, True,
               "1ThWIZQS03cYWx1EKNN8MIMnJS5eRowzr"),
    AotVariant("deaots",       "deaot",   "mobilenet", 2, NEVER, 10.2, 80.8, False,
               "1YwIAV5tBtn5spSFxKLBQBEQGwPHyQlHi"),
    AotVariant("deaotb",       "deaot",   "mobilenet", 3, NEVER, 13.2, 82.2, False,
               "1BHxsonnvJXylqHlZ1zJHHc-ymKyq-CFf"),
    AotVariant("deaotl",       "deaot",   "mobilenet", 3, 5,     13.2, 84.1, False,
               "18elNz_wi9JyVBcIUYKhRdL08MA-FqHD5"),
    AotVariant("swinb-aotl",   "aot",     "swin",      3, 5,     65.4, 85.9, False,
               "192jCGQZdnuTsvX-CVra-KVZl2q1ZR0vW"),
    AotVariant("r50-aotl",     "aot",     "resnet",    3, 5,     14.9, 85.2, True,
               "1qJDYn3Ibpquu4ffYoQmVjg1YCbr2JQep"),
    AotVariant("aott",         "aot",     "mobilenet", 1, NEVER,  5.7, 79.2, True,
               "1owPmwV4owd_ll6GuilzklqTyAd0ZvbCu"),
    AotVariant("aots",         "aot",     "mobilenet", 2, NEVER,  7.0, 82.1, False,
               "1beU5E6Mdnr_pPrgjWvdWurKAIwJSz1xf"),
    AotVariant("aotb",         "aot",     "mobilenet", 3, NEVER,  8.3, 83.3, False,
               "1hH-GOn4GAxHkV8ARcQzsUy8Ax6ndot-A"),
    AotVariant("aotl",         "aot",     "mobilenet", 3, 5,      8.3, 83.6, False,
               "1L1N2hkSPqrwGgnW9GyFHuG59_EYYfTG4"),
]
# fmt: on
VARIANTS = {row.name: row for row in _ROWS}
DEFAULT = "sam2.1-tiny"
SIDE_LIMITS = (64, 2049)


def named(name: str) -> Variant:
    if name not in VARIANTS:
        raise InputError(f"there is no model {name!r}; choose from {', '.join(VARIANTS)}")
    return VARIANTS[name]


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
