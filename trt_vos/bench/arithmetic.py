"""Counts the arithmetic of a stage, and measures how fast this machine multiplies matrices."""

import json
import math
import tempfile
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir
import onnxruntime as ort

from trt_vos.checks.functions import literal_options
from trt_vos.engines.folder import write_manifest
from trt_vos.engines.manifest import CHECKSUM, OBJECTS, Manifest, Memory, Network, Stage, Tensor
from trt_vos.runtime.backends.contract import Arrays, Backend
from trt_vos.runtime.backends.onnxruntime import CPU, OnnxRuntimeBackend
from trt_vos.runtime.backends.openvino import OpenVinoBackend
from trt_vos.runtime.backends.tensorrt import TensorRtBackend
from trt_vos.runtime.inference.workspace import Workspace


def _products(event: Mapping[str, Any]) -> int:
    """The multiplications of one node in ONNX Runtime's profile."""
    operator = event.get("op_name")
    if operator not in ("MatMul", "Gemm", "Conv", "ConvTranspose", "MultiHeadAttention"):
        return 0
    inputs = [next(iter(x.values())) for x in event["input_type_shape"]]
    result = math.prod(next(iter(event["output_type_shape"][0].values())))
    if operator == "MultiHeadAttention":
        return (math.prod(inputs[0]) + result) * inputs[1][1]
    if operator == "Conv":
        return result * math.prod(inputs[1][1:])
    if operator == "ConvTranspose":
        return math.prod(inputs[0]) * math.prod(inputs[1][1:])
    return result * inputs[0][-1]


def operations(folder: Path, stage: Stage, sizes: Mapping[str, int]) -> int:
    """Twice the multiplications in a stage's matrix products and convolutions, on the CPU."""
    if CHECKSUM not in stage.outputs:  # the small stages have neither
        return 0
    return graph_operations(folder / stage.cpu_graph, blank_inputs(stage, sizes))


def blank_inputs(stage: Stage, sizes: Mapping[str, int]) -> Arrays:
    inputs = {
        name: np.zeros(
            [sizes[size] if isinstance(size, str) else size for size in tensor.shape],
            "float32" if tensor.dtype == "float" else tensor.dtype,
        )
        for name, tensor in stage.inputs.items()
    }
    if "spans" in inputs:
        inputs["spans"][:, 1] = sizes["keys"] // sizes[OBJECTS]
    return inputs


def graph_operations(graph: Path, inputs: Arrays) -> int:
    with tempfile.TemporaryDirectory() as work:
        options = literal_options()
        options.enable_profiling, options.profile_file_prefix = True, f"{work}/profile"
        options.add_session_config_entry("session.disable_prepacking", "1")  # it hides weights
        session = ort.InferenceSession(graph, options, [CPU])
        session.run(None, inputs)
        events = json.loads(Path(session.end_profiling()).read_text())
    return 2 * sum(_products(event.get("args", {})) for event in events)


def _product_folder(folder: Path, like: Manifest, side: int, is_half: bool) -> Manifest:
    dtype = ir.DataType.FLOAT16 if is_half else ir.DataType.FLOAT
    left, result = (ir.val(name, dtype, [side, side]) for name in ("left", "result"))
    weights = np.random.default_rng(0).standard_normal((side, side), np.float32) / side
    right = ir.val("right", const_value=ir.tensor(weights.astype(dtype.numpy()), name="right"))
    node = ir.node("MatMul", [left, right], outputs=[result])
    graph = ir.Graph(
        [left], [result], nodes=[node], initializers=[right], opset_imports={"": 20}, name="product"
    )
    ir.save(ir.Model(graph, ir_version=10), folder / "product.onnx")
    square = Tensor([side, side], "float")
    stage = Stage(
        "product-square", {"left": square}, {"result": square}, "product.onnx", "product.onnx"
    )
    network = Network(side, side, {"encode": stage}, False)
    return Manifest(
        "", like.family, True, like.precision, Memory(0, 0, 0), [network], target=like.target
    )


def matrix_rate(like: Manifest, backend: Backend, gpu: int | None) -> float:
    """Operations a second in one large product, on the same back end and in the same precision."""
    side = 2048 if gpu is None else 8192
    with tempfile.TemporaryDirectory() as work:
        folder = Path(work)
        manifest = _product_folder(folder, like, side, backend.float_type == np.float16)
        own: Backend
        if backend.name == TensorRtBackend.name:
            from trt_vos.engines.builder import build_engines
            from trt_vos.engines.toolchain import choose_toolchain

            toolchain = choose_toolchain(like.target, f"cuda:{gpu}")
            assert toolchain.gpu is not None
            build_engines(folder, manifest, toolchain)
            write_manifest(folder, manifest)
            own = TensorRtBackend(folder, manifest, toolchain.gpu)
        elif backend.name == OpenVinoBackend.name:
            write_manifest(folder, manifest)
            own = OpenVinoBackend(folder, manifest)
        else:
            write_manifest(folder, manifest)
            own = OnnxRuntimeBackend(folder, manifest, gpu)
        workspace = Workspace(own)
        call = workspace.bind(next(manifest.stages()), {})
        workspace.device.write(call["left"], np.random.default_rng(0).random((1, side)))
        seconds: list[float] = []
        while sum(seconds) < 3:  # clocks and threads take a while to settle
            began = time.perf_counter()
            call.run()
            workspace.finish()
            seconds.append(time.perf_counter() - began)
        workspace.device.close()
    return 2 * side**3 / min(seconds)
