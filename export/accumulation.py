"""Rewrites an fp16 graph's matrix products so that TensorRT sums them in fp32.

TensorRT reads casts from fp16 on both operands as that request. It still multiplies in fp16, and
attention stays fused. An operand that is fp32 already, such as the softmax's, would undo both.
"""

from functools import partial

import onnx_ir as ir

from trt_vos.export.graphs import Ops, replace

_HALF, _FLOAT = ir.DataType.FLOAT16, ir.DataType.FLOAT


def _as_matmul(node: ir.Node, ops: Ops) -> ir.Value:
    left, weights, *bias = filter(None, node.inputs)
    settings = {"alpha": 1, "beta": 1, "transA": 0, "transB": 0}
    settings |= {name: x.value for name, x in node.attributes.items()}
    assert (settings["alpha"], settings["beta"], settings["transA"]) == (1, 1, 0)
    if settings["transB"] and weights.const_value is not None:
        weights = ops.Constant(value=ir.tensor(weights.const_value.numpy().T.copy()))
    elif settings["transB"]:
        weights = ops.Transpose(weights, perm=[1, 0])
    product = ops.MatMul(left, weights)
    return ops.Add(product, *bias) if bias else product


def split_gemms(model: ir.Model) -> None:
    """TensorRT does not hear the request on a Gemm, so linear layers become MatMul and Add."""
    for node in [node for node in model.graph if node.op_type == "Gemm"]:
        replace(node, partial(_as_matmul, node))


def _summed_in_float(node: ir.Node, ops: Ops) -> ir.Value:
    left, right = filter(None, node.inputs)
    if left.dtype == _FLOAT:
        # Small products of exact values. TensorRT-RTX has no fp32 MatMul for Turing.
        assert right.shape is not None and len(right.shape) == 2
        return ops.ReduceSum(ops.Mul(ops.Unsqueeze(left, [-1]), right), [-2], keepdims=0)
    wide = ops.MatMul(ops.Cast(left, to=_FLOAT), ops.Cast(right, to=_FLOAT))
    for made in ops.nodes:
        made.outputs[0].dtype = _FLOAT
    return ops.Cast(wide, to=_HALF)


def _summed_in_float_like(node: ir.Node, ops: Ops) -> ir.Value:
    """For a function, whose values take their type from its caller."""
    wide = ops.MatMul(*(ops.Cast(operand, to=_FLOAT) for operand in node.inputs))
    return ops.CastLike(wide, node.inputs[0])


def sum_in_float(model: ir.Model) -> None:
    """Nothing may fold constants afterwards: that would store the weights in fp32."""
    for node in [node for node in model.graph if node.op_type == "MatMul"]:
        replace(node, partial(_summed_in_float, node))
    for function in model.functions.values():  # the plugins' bodies, which --no-plugins builds
        for node in [node for node in function if node.op_type == "MatMul"]:
            replace(node, partial(_summed_in_float_like, node))
