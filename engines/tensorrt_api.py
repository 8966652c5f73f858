"""Loads `tensorrt` or `tensorrt_rtx` behind one interface."""

import functools
import logging
from collections import deque
from dataclasses import dataclass
from importlib import import_module
from importlib.util import find_spec
from typing import Any

from trt_vos.engines.library_alias import alias_rtx
from trt_vos.errors import InputError
from trt_vos.plugins.tensorrt_plugins import creators, failures

TENSORRT, RTX, ONNX = "tensorrt", "tensorrt-rtx", "onnx"
MODULES = {TENSORRT: "tensorrt", RTX: "tensorrt_rtx"}
EXTRAS = {TENSORRT: "tensorrt", RTX: "rtx"}

_log = logging.getLogger(__name__)


def is_installed(target: str) -> bool:
    return find_spec(MODULES[target]) is not None


@dataclass(frozen=True)
class Api:
    trt: Any
    logger: Any
    is_rtx: bool

    @property
    def version(self) -> str:
        return self.trt.__version__

    def start(self, factory: Any) -> Any:
        """Make a `Builder` or a `Runtime`. The bindings raise TypeError where CUDA fails."""
        try:
            return factory(self.logger)
        except TypeError as error:
            raise InputError(
                f"TensorRT cannot start: {self.take_errors()}\n"
                "`trt-vos doctor` checks the driver against the installed packages."
            ) from error

    def take_errors(self) -> str:
        """What TensorRT has complained of since the last call, on one line."""
        errors = " ".join(" ".join([*failures.messages, *self.logger.errors]).split())
        failures.messages.clear()
        self.logger.errors.clear()
        return errors or "TensorRT gave no reason"


@functools.cache
def load(target: str) -> Api:
    """Import a TensorRT and register the plugins with it."""
    trt = import_module(MODULES[target])
    if target == RTX:
        alias_rtx(trt.__version__)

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
