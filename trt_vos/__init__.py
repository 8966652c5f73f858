"""Video object segmentation on TensorRT and ONNX Runtime. `__all__` is the public API."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from trt_vos.errors import InputError, TrtVosError

if TYPE_CHECKING:
    from trt_vos.runtime.engine import Engine
    from trt_vos.runtime.prompter import Prompt
    from trt_vos.runtime.tracker import Tracker

__version__ = "0.1.0"
__all__ = ["Engine", "InputError", "Prompt", "Tracker", "TrtVosError"]

_LAZY = {"Engine": "engine", "Prompt": "prompter", "Tracker": "tracker"}


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module 'trt_vos' has no attribute {name!r}")
    return getattr(import_module(f"trt_vos.runtime.{_LAZY[name]}"), name)
