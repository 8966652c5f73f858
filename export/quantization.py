"""Rewrites chosen linear layers of a CPU graph in int8, with no calibration data.

Each output channel's weights have a scale of their own. Activations are scaled at run time.
"""

from functools import partial

import numpy as np
import onnx_ir as ir
from torch import nn

from trt_vos.export.accumulation import split_gemms
from trt_vos.export.graphs import Ops, replace, tidy

# Without VNNI, x86 adds two products of uint8 and int8 in 16 bits. 2 * 255 * 64 still fits there.
LARGEST_WEIGHT = 64
_MARK = "int8"  # the key in a node's metadata


def mark_linear_layers(traced: ir.Model, part: nn.Module) -> None:
    """Note which products belong to a module. It must precede any folding of constants."""
    own = {x.weight.data_ptr() for x in part.modules() if isinstance(x, nn.Linear)}
    for value in traced.graph.initializers.values():
        weights = getattr(value.const_value, "raw", None)
        if weights is not None and weights.data_ptr() in own:
            for reader in value.consumers():
                for node in reader.successors() if reader.op_type == "Transpose" else [reader]:
                    node.metadata_props[_MARK] = "yes"


def _weights(value: ir.Value | None) -> np.ndarray:
    """[inputs, outputs]. Large weights are still transposed by a node."""
    assert value is not None
    if (tensor := ir.convenience.get_const_tensor(value)) is not None:
        return tensor.numpy()
    transpose = value.producer()
    assert transpose is not None and transpose.op_type == "Transpose"
    return _weights(transpose.inputs[0]).T


def _bias(product: ir.Node) -> ir.Value | None:
    """The constant that is added to a product, if that is all that happens to it."""
    readers = product.successors()
    if len(readers) == 1 and readers[0].op_type == "Add":
        bias = readers[0].inputs[1]
        if bias is not None and bias.const_value is not None and len(bias.const_value.shape) == 1:
            return bias
    return None


def _in_int8(product: ir.Node, bias: ir.Value | None, ops: Ops) -> ir.Value:
    weights = _weights(product.inputs[1])
    scales = np.maximum(np.abs(weights).max(0), 1e-12) / LARGEST_WEIGHT
    quantizing = ir.node("DynamicQuantizeLinear", product.inputs[:1], num_outputs=3)
    ops.nodes.append(quantizing)
    rounded, scale, zero = quantizing.outputs
    result = ops.MatMulIntegerToFloat(
        *(rounded, np.ascontiguousarray(np.rint(weights / scales), np.int8)),
        *(scale, scales, zero, None, bias),
        domain="com.microsoft",
    )
    result.dtype = ir.DataType.FLOAT
    return result


def quantize(model: ir.Model) -> None:
    """Change the marked layers of a traced graph."""
    split_gemms(model)
    model.opset_imports["com.microsoft"] = 1
    for node in [x for x in model.graph if x.op_type == "MatMul" and _MARK in x.metadata_props]:
        bias = _bias(node)
        replace(node.successors()[0] if bias else node, partial(_in_int8, node, bias))
    tidy(model)
