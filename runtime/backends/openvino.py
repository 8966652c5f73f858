"""The OpenVINO back end: the networks in bf16, on CPUs that have instructions for it.

The other stages run on ONNX Runtime, on the same buffers.
"""

import functools
import sys
import threading
from collections.abc import Mapping
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from trt_vos.engines.folder import verify
from trt_vos.engines.manifest import Manifest, Stage
from trt_vos.engines.requirements import Obstacle
from trt_vos.runtime.backends.contract import Buffer, Device, Launch, filled_part
from trt_vos.runtime.backends.host import HostDevice, array_of
from trt_vos.runtime.backends.onnxruntime import OnnxRuntimeBackend
from trt_vos.storage import scratch_folder

# They do nearly all the arithmetic. SAM 2's `memorize` could not bear its mask's rounding.
ROLES_IN_BF16 = ("encode", "propagate")
_TELEMETRY = "openvino_telemetry"


@functools.cache
def _library() -> Any:
    """Importing OpenVINO sends usage statistics, unless it cannot find its package for that."""
    modules: dict[str, Any] = sys.modules
    modules.setdefault(_TELEMETRY, None)
    return import_module("openvino")


def obstacle() -> Obstacle | None:
    """Why it cannot run in bf16 here, or None if it can."""
    if find_spec("openvino") is None:
        return Obstacle("OpenVINO is not installed", "run `pip install '.[openvino]'`")
    if "BF16" not in _library().Core().get_property("CPU", "OPTIMIZATION_CAPABILITIES"):
        return Obstacle("this CPU has no bf16 instructions", "use --backend onnxruntime")
    return None


def convert(graph: Path, converted: Path) -> None:
    """Write an ONNX graph in OpenVINO's own format, as an .xml file with a .bin beside it.

    A model that is read from ONNX keeps two copies of its weights in fp32. This keeps one, in fp16.
    """
    _library().save_model(_library().Core().read_model(graph), converted)


def cpu_name() -> str:
    return str(_library().Core().get_property("CPU", "FULL_DEVICE_NAME"))


class OpenVinoBackend:
    name, float_type = "openvino", np.dtype(np.float32)

    def __init__(self, folder: Path, manifest: Manifest, threads: int = 0) -> None:
        self._folder, self._manifest, self._core = folder, manifest, _library().Core()
        self._others = OnnxRuntimeBackend(folder, manifest, None, threads, int8=True)
        stages = (x for network in manifest.networks for x in network.stages.items())
        self._in_bf16 = {stage.name for role, stage in stages if role in ROLES_IN_BF16}
        self._settings = {
            "INFERENCE_PRECISION_HINT": "bf16",
            "INFERENCE_NUM_THREADS": threads,
            "ENABLE_CPU_PINNING": False,  # or a batch's workers would all take the first cores
            "ENABLE_HYPER_THREADING": True,
            # It keeps kernels for each shape, and the bank's length changes on every frame.
            "CPU_RUNTIME_CACHE_CAPACITY": "20",
        }
        self._requests: dict[str, tuple[Any, threading.Lock]] = {}
        self._lock = threading.Lock()

    def open(self) -> HostDevice:
        return HostDevice()

    def _load(self, stage: Stage) -> Any:
        with scratch_folder() as work:
            if stage.openvino_graph:
                verify(self._folder, self._manifest, stage.files_for("openvino"))
                converted = self._folder / stage.openvino_graph
            else:
                verify(self._folder, self._manifest, [stage.cpu_graph])
                convert(self._folder / stage.cpu_graph, converted := Path(work, "model.xml"))
            model = self._core.read_model(converted, config={"ENABLE_MMAP": False})
        return self._core.compile_model(model, "CPU", self._settings).create_infer_request()

    def bind(self, device: Device, stage: Stage, buffers: Mapping[str, Buffer]) -> Launch:
        if stage.name not in self._in_bf16:
            return self._others.bind(device, stage, buffers)
        with self._lock:
            if stage.name not in self._requests:
                self._requests[stage.name] = self._load(stage), threading.Lock()
        request, lock = self._requests[stage.name]

        def launch(filled: Mapping[str, int]) -> None:
            inputs = {name: array_of(x) for name, x in filled_part(stage, buffers, filled).items()}
            with lock:
                results = request.infer(inputs, share_inputs=True, share_outputs=True)
                for name in stage.outputs:
                    device.upload(buffers[name], results[name])

        return launch
