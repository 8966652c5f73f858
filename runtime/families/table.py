"""The model families that the runtime can track with, by their name in a manifest."""

from collections.abc import Callable

from trt_vos.engines.manifest import Network
from trt_vos.runtime.families.aot import AotFamily
from trt_vos.runtime.families.contract import Family
from trt_vos.runtime.families.sam2 import Sam2Family
from trt_vos.runtime.inference.merging import CropMerger, GroupMerger, Merger
from trt_vos.runtime.inference.workspace import Workspace

FAMILIES: dict[str, type[Family]] = {"aot": AotFamily, "sam2": Sam2Family}
MERGERS: dict[str, Callable[[Workspace, Network, tuple[int, int]], Merger]] = {
    "aot": GroupMerger,
    "sam2": CropMerger,
}
