"""Small tools for writing and editing ONNX graphs."""

from collections.abc import Callable
from typing import Any

import numpy as np
import onnx_ir as ir
from onnx_ir.passes import common
from onnxscript import optimizer

OPSET = 20
IR_VERSION = 10


class Ops:
    """`ops.Add(x, 1.0)` makes a node. Python numbers and lists become fp32 or int64 constants."""

    def __init__(self, prefix: str) -> None:
        self.prefix = prefix
        self.nodes: list[ir.Node] = []

    def _value(self, argument: Any) -> ir.Value | None:
        if argument is None or isinstance(argument, ir.Value):
            return argument
        array = np.asarray(argument)
        if array.dtype == np.float64:
            array = array.astype(np.float32)
        return self.Constant(value=ir.tensor(array))

    def __getattr__(self, operator: str) -> Callable[..., ir.Value]:
        def make(*arguments: Any, domain: str = "", **attributes: Any) -> ir.Value:
            inputs = [self._value(argument) for argument in arguments]
            name = f"{self.prefix}_{operator}{len(self.nodes)}"
            node = ir.node(operator, inputs, attributes, domain=domain, name=name)
            node.outputs[0].name = f"{name}_out"
            self.nodes.append(node)
            return node.outputs[0]

        return make


def shape_of(value: ir.Value | None) -> list[int]:
    """A size that varies counts as large."""
    assert value is not None and value.shape is not None
    return [size if isinstance(size, int) else 1 << 30 for size in value.shape]


def replace(node: ir.Node, build: Callable[[Ops], ir.Value]) -> None:
    """Put what `build` makes in the place of a node with one output."""
    assert node.graph is not None
    ops = Ops(str(node.name))
    result = build(ops)
    for made in ops.nodes:
        made.metadata_props.update(node.metadata_props)
    ir.convenience.replace_nodes_and_values(
        node.graph, node, [node], ops.nodes, node.outputs, [result]
    )


def tidy(model: ir.Model) -> None:
    """Fold small constants, infer shapes, and drop whatever nothing reads."""
    common.RemoveUnusedNodesPass()(model)
    optimizer.fold_constants(model, onnx_shape_inference=True)
    ir.passes.Sequential(
        common.RemoveUnusedNodesPass(),
        common.LiftConstantsToInitializersPass(lift_all_constants=True, size_limit=0),
        common.DeduplicateHashedInitializersPass(),
        common.CommonSubexpressionEliminationPass(),
        common.IdentityEliminationPass(),
        common.RemoveUnusedOpsetsPass(),
        common.NameFixPass(),
    )(model)
