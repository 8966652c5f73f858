"""Video object segmentation on TensorRT and ONNX Runtime. `__all__` is the public API."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from trt_vos.errors import InputError, TrtVosError

if TYPE_CHECKING:
    from trt_vos.runtime.engine import Engine
    from trt_vos.runtime.prompts.prompt import Prompt
    from trt_vos.runtime.result import FrameResult
    from trt_vos.runtime.session import Session
    from trt_vos.runtime.tracker import Tracker
    from trt_vos.runtime.tracking import track

__version__ = "0.2.0"
__all__ = [
    "Engine",
    "FrameResult",
    "InputError",
    "Prompt",
    "Session",
    "Tracker",
    "TrtVosError",
    "track",
]

_LAZY = {
    "Engine": "engine",
    "FrameResult": "result",
    "Prompt": "prompts.prompt",
    "Session": "session",
    "Tracker": "tracker",
    "track": "tracking",
}


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module 'trt_vos' has no attribute {name!r}")
    return getattr(import_module(f"trt_vos.runtime.{_LAZY[name]}"), name)
