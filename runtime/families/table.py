"""The model families that the runtime can track with, by their name in a manifest."""

from collections.abc import Callable

from trt_vos.runtime.families.aot import AotFamily
from trt_vos.runtime.families.contract import Family, Parts
from trt_vos.runtime.families.sam2 import Sam2Family
from trt_vos.runtime.families.sam2_calls import WindowCalls
from trt_vos.runtime.families.sam2_format1 import Format1Calls


def _sam2(parts: Parts) -> Family:
    return Sam2Family(parts, WindowCalls(parts) if parts.network.windows else Format1Calls(parts))


FAMILIES: dict[str, Callable[[Parts], Family]] = {"aot": AotFamily, "sam2": _sam2}
