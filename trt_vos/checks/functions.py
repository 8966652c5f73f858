"""Back ends whose stages are plain functions of arrays: PyTorch, simulations and recorders."""

from collections.abc import Callable, Mapping

import numpy as np
import onnxruntime as ort

from trt_vos.engines.manifest import Stage
from trt_vos.runtime.backends.contract import Buffer, Launch, filled_part
from trt_vos.runtime.backends.host import HostDevice, array_of
from trt_vos.runtime.backends.onnxruntime import CPU, session_options

Arrays = dict[str, np.ndarray]
Function = Callable[[Arrays], Arrays]


class FunctionBackend:
    """`load` gives a stage's function, which sees only the bank's filled slots."""

    float_type = np.dtype(np.float32)

    def __init__(self, name: str, load: Callable[[Stage], Function]) -> None:
        self.name, self._load = name, load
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
            inputs = {name: array_of(x) for name, x in filled_part(stage, buffers, filled).items()}
            for name, result in function(inputs).items():
                device.upload(buffers[name], result)

        return launch


def cpu_function(model: str | bytes) -> Function:
    """An ONNX graph, by path or serialised, on ONNX Runtime's CPU provider."""
    session = ort.InferenceSession(model, session_options(), [CPU])
    names = [output.name for output in session.get_outputs()]
    return lambda inputs: dict(zip(names, session.run(None, inputs), strict=True))
