"""The one place that chooses between `tensorrt` and `tensorrt_rtx`, and loads them."""

import functools
import logging
import sys
from collections import deque
from dataclasses import dataclass
from importlib import import_module
from importlib.util import find_spec
from typing import Any

from trt_vos.plugins import cuda
from trt_vos.plugins.library_alias import alias_library
from trt_vos.plugins.tensorrt_plugins import creators

TENSORRT, RTX, ONNX = "tensorrt", "tensorrt-rtx", "onnx"
MODULES = {TENSORRT: "tensorrt", RTX: "tensorrt_rtx"}
EXTRAS = {TENSORRT: "tensorrt", RTX: "rtx"}

_log = logging.getLogger(__name__)


def is_installed(target: str) -> bool:
    return find_spec(MODULES[target]) is not None


def default_target() -> tuple[str, str]:
    """The best target on this machine, and why."""
    gpus = cuda.gpu_names()
    if gpus and is_installed(TENSORRT):
        return TENSORRT, f"it is installed and {gpus[0]} is present"
    if is_installed(RTX):
        return RTX, "tensorrt is not installed" if gpus else "it builds without a GPU"
    if is_installed(TENSORRT):
        return ONNX, "tensorrt builds only on a GPU, and tensorrt-rtx is not installed"
    return ONNX, "neither tensorrt nor tensorrt-rtx is installed, so no engines are built"


@dataclass(frozen=True)
class Api:
    trt: Any
    logger: Any
    is_rtx: bool

    @property
    def version(self) -> str:
        return self.trt.__version__

    def take_errors(self) -> str:
        """What TensorRT has complained of since the last call, on one line."""
        errors = " ".join(" ".join(self.logger.errors).split())
        self.logger.errors.clear()
        return errors or "TensorRT gave no reason"


@functools.cache
def load(target: str) -> Api:
    """Import a TensorRT and register the plugins with it."""
    trt = import_module(MODULES[target])
    if target == RTX and sys.platform == "linux":
        major = trt.__version__.split(".")[0]
        alias_library("libtensorrt_rtx.so", f"libtensorrt_rtx.so.{major}")

    class Logger(trt.ILogger):  # type: ignore[misc,name-defined]
        def __init__(self) -> None:
            trt.ILogger.__init__(self)
            self.errors: deque[str] = deque(maxlen=3)
            self.notes: deque[str] = deque(maxlen=200)

        def log(self, severity: Any, message: str) -> None:
            if int(severity) <= int(trt.ILogger.Severity.ERROR):
                self.errors.append(message)
            if int(severity) <= int(trt.ILogger.Severity.INFO):
                self.notes.append(message)
                _log.debug("TensorRT: %s", message)

    creators(trt)
    return Api(trt, Logger(), target == RTX)
