"""Simulates fp16 on the CPU, and measures how near each tensor comes to overflowing.

ONNX Runtime's CPU provider computes most fp16 nodes in fp32 and skips the rounding between them.
So the graph is rewritten in fp32 with an explicit rounding after each fp16 result. Sums inside a
node stay in fp32, which is what the graphs ask of TensorRT. An attention that does not ask sums in
fp16 there, and so it does here.
"""

from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import onnx_ir as ir

from trt_vos.checks.functions import (
    Function,
    FunctionBackend,
    cpu_function,
    literal_options,
)
from trt_vos.engines.manifest import SOURCE, Stage
from trt_vos.export.graphs import Ops, replace
from trt_vos.runtime.backends.contract import Arrays

LARGEST = float(np.finfo(np.float16).max)
_HALF, _FLOAT = ir.DataType.FLOAT16, ir.DataType.FLOAT
_TENSOR_CORE_DEPTH = 16  # the products that are added before their sum is rounded
_PEAKS = "peaks_before_rounding"
# These only move values, which are rounded already.
_MOVERS = {"Reshape", "Transpose", "Gather", "Slice", "Concat", "Split", "Squeeze", "Unsqueeze"}
_MOVERS |= {"Expand", "Pad", "Identity", "Where", "Relu"}


@dataclass(frozen=True)
class Peak:
    value: float
    node: str  # its name, operator and source line


def _rounded(ops: Ops, value: ir.Value) -> ir.Value:
    return ops.Cast(ops.Cast(value, to=_HALF), to=_FLOAT)


def _sums_in_half(node: ir.Node) -> bool:
    """Whether a node multiplies attention's weights with its values, without asking for fp32."""
    if node.op_type != "MatMul" or node.outputs[0].dtype != _HALF:
        return False
    cast = node.predecessors()[:1]
    return any(
        x.op_type == "Softmax" for y in cast if y.op_type == "Cast" for x in y.predecessors()
    )


def _half_sum(node: ir.Node, ops: Ops) -> ir.Value:
    """A loop over the keys, which rounds the running sum at each turn."""
    weights, values = node.inputs
    turn, goes_on = ir.val("turn", ir.DataType.INT64, []), ir.val("goes_on", ir.DataType.BOOL, [])
    body, earlier = Ops(f"{node.name}_turn"), ir.val("earlier", _FLOAT)
    first = body.Mul(turn, [_TENSOR_CORE_DEPTH])
    span = first, body.Add(first, _TENSOR_CORE_DEPTH)
    part = body.MatMul(body.Slice(weights, *span, [-1]), body.Slice(values, *span, [-2]))
    results = [body.Identity(goes_on), _rounded(body, body.Add(earlier, part))]
    loop = ir.Graph([turn, goes_on, earlier], results, nodes=body.nodes, name=body.prefix)
    keys = ops.Add(ops.Shape(weights, start=-1), _TENSOR_CORE_DEPTH - 1)
    zeros = ops.MatMul(ops.Slice(weights, [0], [1], [-1]), ops.Slice(values, [0], [1], [-2]))
    return ops.Loop(ops.Div(keys, _TENSOR_CORE_DEPTH), True, ops.Mul(zeros, 0.0), body=loop)


def _simulate(model: ir.Model) -> list[str]:
    """Rewrite the model, and describe the node behind each element of its last output."""
    graph = model.graph
    described: list[str] = []
    peaks = []
    for value in [*graph.initializers.values(), *graph.inputs]:
        if value.dtype == _HALF:
            value.type = ir.TensorType(_FLOAT)
            if value.const_value is not None:
                value.const_value = ir.tensor(value.const_value.numpy().astype(np.float32))
    for value in (x for body in graph.subgraphs() for node in body for x in node.outputs):
        if value.dtype == _HALF:  # a loop's result is rounded as a whole
            value.type = ir.TensorType(_FLOAT)
    for node in list(graph):
        if node.op_type == "Cast" and node.attributes["to"].as_int() == _HALF:
            node.attributes.add(ir.AttrInt64("to", _FLOAT))
        for value in [x for x in node.outputs if x.dtype == _HALF]:
            value.type = ir.TensorType(_FLOAT)
            if node.op_type in _MOVERS:
                continue
            readers, ops = list(value.uses()), Ops(f"round_{value.name}")
            peaks.append(ops.Reshape(ops.ReduceMax(ops.Abs(value), keepdims=0), [1]))
            described.append(f"{node.name} ({node.op_type}; {node.metadata_props.get(SOURCE, '')})")
            result = _rounded(ops, value)
            graph.insert_after(node, ops.nodes)
            for reader, position in readers:
                reader.replace_input_with(position, result)
            if value.is_graph_output():
                result.name, value.name, result.type = value.name, f"exact_{value.name}", value.type
                graph.outputs[graph.outputs.index(value)] = result
    ops = Ops(_PEAKS)
    gathered = ops.Concat(*peaks, [0.0], axis=0)
    gathered.name, gathered.dtype = _PEAKS, _FLOAT
    graph.extend(ops.nodes)
    graph.outputs.append(gathered)
    return described


class RoundedBackend(FunctionBackend):
    """Runs a folder's GPU graphs. `peaks` holds each stage's first overflow, or largest value."""

    def __init__(self, folder: Path, of_cuda_provider: bool = False) -> None:
        """With `of_cuda_provider`, it runs only stages that have a graph for that provider."""
        super().__init__("simulated fp16", self._function_of, whole_bank=not of_cuda_provider)
        self._folder, self._of_cuda_provider = folder, of_cuda_provider
        self.peaks: dict[str, Peak] = {}

    def _note(self, stage: Stage, values: np.ndarray, described: list[str]) -> None:
        earlier = self.peaks.get(stage.name, Peak(0, "")).value
        overflows = np.flatnonzero(~(values <= LARGEST))
        worst = overflows[0] if len(overflows) else values.argmax()
        if earlier <= LARGEST and not values[worst] <= earlier:
            self.peaks[stage.name] = Peak(float(values[worst]), described[worst])

    def _function_of(self, stage: Stage) -> Function:
        name = stage.cuda_graph if self._of_cuda_provider else stage.gpu_graph
        assert name is not None
        model = ir.load(self._folder / name)
        halves = {x.name for x in model.graph.inputs if x.dtype == _HALF}
        in_half = [] if self._of_cuda_provider else list(filter(_sums_in_half, model.graph))
        described = _simulate(model)
        for node in in_half:
            replace(node, partial(_half_sum, node))
        function = cpu_function(ir.to_proto(model).SerializeToString(), literal_options())

        def run(inputs: Arrays) -> Arrays:
            with np.errstate(over="ignore"):
                rounded = {
                    x: inputs[x].astype(np.float16).astype(np.float32)
                    for x in inputs.keys() & halves
                }
            outputs = function(inputs | rounded)
            self._note(stage, outputs.pop(_PEAKS), described)
            return outputs

        return run
