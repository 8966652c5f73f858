"""Back ends whose stages are plain functions of arrays: PyTorch, simulations and recorders."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import onnxruntime as ort

from trt_vos.engines.manifest import Stage
from trt_vos.runtime.backends.contract import Arrays, Buffer, Launch, filled_part
from trt_vos.runtime.backends.host import HostDevice, array_of
from trt_vos.runtime.backends.onnxruntime import CPU, session_options

Function = Callable[[Arrays], Arrays]


class FunctionBackend:
    """`load` gives a stage's function, which sees the bank's empty slots if `whole_bank`."""

    float_type = np.dtype(np.float32)

    def __init__(
        self, name: str, load: Callable[[Stage], Function], whole_bank: bool = False
    ) -> None:
        self.name, self._load, self._whole_bank = name, load, whole_bank
        self._functions: dict[str, Function] = {}

    def open(self) -> HostDevice:
        return HostDevice()

    def function(self, stage: Stage) -> Function:
        if stage.name not in self._functions:
            self._functions[stage.name] = self._load(stage)
        return self._functions[stage.name]

    def bind(self, device: HostDevice, stage: Stage, buffers: Mapping[str, Buffer]) -> Launch:
        function = self.function(stage)

        def launch(filled: Mapping[str, int]) -> None:
            given = buffers if self._whole_bank else filled_part(stage, buffers, filled)
            inputs = {name: array_of(given[name]) for name in stage.inputs}
            for name, result in function(inputs).items():
                device.upload(buffers[name], result)

        return launch


def literal_options() -> Any:
    """ONNX Runtime then runs each node as it is written, and in the file's order."""
    options = session_options()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.execution_order = ort.ExecutionOrder.PRIORITY_BASED
    return options


def cpu_function(model: str | bytes, options: Any = None) -> Function:
    """An ONNX graph, by path or serialised, on ONNX Runtime's CPU provider."""
    session = ort.InferenceSession(model, options or session_options(), [CPU])
    names = [output.name for output in session.get_outputs()]
    return lambda inputs: dict(zip(names, session.run(None, inputs), strict=True))
