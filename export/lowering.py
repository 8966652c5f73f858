"""Turns a traced stage into a graph for each kind of back end. All compute the same function.

The CPU's sees only the bank's filled slots, in fp32. TensorRT's has the bank at its largest, and
writes attention as our plugin or in the form that TensorRT fuses. ONNX Runtime's CUDA provider
would hold that form's whole score matrix, so it gets the CPU's attention in TensorRT's precision.
"""

import math
from collections.abc import Callable
from functools import partial

import onnx_ir as ir

from trt_vos.engines.manifest import CHECKSUM, OBJECTS
from trt_vos.export import attention
from trt_vos.export.accumulation import split_gemms, sum_in_float
from trt_vos.export.graphs import IR_VERSION, OPSET, Ops, replace, shape_of, tidy
from trt_vos.export.precision import to_half
from trt_vos.export.stages import Definition
from trt_vos.export.tracing import ATTENTION, ROTATION
from trt_vos.plugins import onnx_bodies
from trt_vos.plugins.geometry import DOMAIN, LOCAL_OPS, MEMORY_ATTENTION, OPS

_BATCH_BYTES = 2 << 20  # of halos and products at a time, to stay in the CPU's cache


def _nodes(model: ir.Model, *kinds: str) -> list[ir.Node]:
    return [node for node in model.graph if node.domain == DOMAIN and node.op_type in kinds]


def _lower(model: ir.Model, kind: str, build: Callable[[ir.Node, Ops], ir.Value]) -> None:
    for node in _nodes(model, kind):
        replace(node, partial(build, node))


def _cpu_rotation(node: ir.Node, ops: Ops) -> ir.Value:
    """One pass over the tokens, where plain operators make nine."""
    tokens, token_indices, cos, sin = node.inputs
    token_indices = ops.Unsqueeze(ops.Cast(token_indices, to=ir.DataType.INT64), [1])
    tokens = ops.Unsqueeze(tokens, [1])
    turned = ops.RotaryEmbedding(
        tokens, token_indices, cos, sin, domain="com.microsoft", interleaved=0
    )
    turned.dtype = ir.DataType.FLOAT
    return ops.Squeeze(turned, [1])


def _gpu_rotation(node: ir.Node, ops: Ops) -> ir.Value:
    tokens, token_indices, *tables = node.inputs
    half = shape_of(tokens)[1] // 2
    a, b = (ops.Slice(tokens, [start], [start + half], [1]) for start in (0, half))
    cos, sin = (ops.Gather(table, token_indices) for table in tables)
    first = ops.Sub(ops.Mul(a, cos), ops.Mul(b, sin))
    return ops.Concat(first, ops.Add(ops.Mul(b, cos), ops.Mul(a, sin)), axis=1)


def _cpu_local(node: ir.Node, ops: Ops) -> ir.Value:
    height, width, heads, channels = shape_of(node.inputs[1])
    tiles = math.ceil(height / onnx_bodies.TILE) * math.ceil(width / onnx_bodies.TILE)
    tile_bytes = 4 * heads * onnx_bodies.KEYS * (channels + onnx_bodies.QUERIES)
    batches = min(tiles, math.ceil(tiles * tile_bytes / _BATCH_BYTES), 32)
    left, right = filter(None, node.inputs)
    return onnx_bodies.BODIES[node.op_type](ops, left, right, batches)


def _add_checksum(model: ir.Model) -> None:
    """One fp32 number that is finite only if every output is."""
    ops = Ops(CHECKSUM)
    sums = [
        ops.ReduceSum(ops.Cast(x, to=ir.DataType.FLOAT), keepdims=0) for x in model.graph.outputs
    ]
    total = ops.Reshape(ops.Sum(*sums), [1])
    total.name, total.dtype, total.shape = CHECKSUM, ir.DataType.FLOAT, ir.Shape([1])
    model.graph.extend(ops.nodes)
    model.graph.outputs.append(total)
    model.ir_version = IR_VERSION


def for_cpu(traced: ir.Model) -> ir.Model:
    model = traced.clone()
    model.opset_imports["com.microsoft"] = 1
    _lower(model, ATTENTION, attention.for_onnx_runtime)
    _lower(model, ROTATION, _cpu_rotation)
    for kind in LOCAL_OPS:
        _lower(model, kind, _cpu_local)
    _add_checksum(model)
    tidy(model)
    _lower(model, MEMORY_ATTENTION, attention.spans_for_onnx_runtime)
    model.opset_imports["com.microsoft"] = 1
    return model


def _fix_bank(model: ir.Model, definition: Definition) -> None:
    for value in model.graph.inputs:
        sizes = definition.inputs[str(value.name)].shape
        value.shape = ir.Shape(
            [definition.ranges[str(s)][2] if s in definition.bank_dims else s for s in sizes]
        )
    for node in model.graph:
        for value in node.outputs:
            if value.shape is not None and not value.shape.is_static():
                value.shape = None
    tidy(model)


def _finish_for_gpu(model: ir.Model, definition: Definition, precision: str) -> None:
    """What both GPU graphs need once their attention is lowered."""
    _lower(model, ROTATION, _gpu_rotation)
    for node in _nodes(model, *OPS):
        *_, heads, channels = shape_of(node.inputs[1])
        fields = {"heads": heads, "channels": channels, "bits": int(precision[2:])}
        if node.op_type == MEMORY_ATTENTION:
            fields["value_channels"] = shape_of(node.inputs[2])[2]
        for attribute in ir.convenience.convert_attributes({**fields, "plugin_namespace": DOMAIN}):
            node.attributes.add(attribute)
    tidy(model)
    if precision == "fp16":
        tensors = definition.inputs | definition.outputs
        to_half(model, {name for name, tensor in tensors.items() if tensor.dtype == "float32"})
    _add_checksum(model)


def _add_plugin_bodies(model: ir.Model) -> None:
    for name in sorted({node.op_type for node in model.graph if node.domain == DOMAIN}):
        function = onnx_bodies.function(name, OPSET)
        model.functions[function.identifier()] = function
        model.opset_imports[DOMAIN] = 1


def for_gpu(traced: ir.Model, definition: Definition, precision: str) -> ir.Model:
    model = traced.clone()
    if definition.bank_dims and OBJECTS not in definition.ranges:
        _fix_bank(model, definition)
    for node in _nodes(model, ATTENTION):
        build = attention.as_plugin if attention.suits_plugin(node) else attention.for_tensorrt
        replace(node, partial(build, node))
    split_gemms(model)
    _finish_for_gpu(model, definition, precision)
    _add_plugin_bodies(model)
    if precision == "fp16":
        sum_in_float(model)
    return model


def has_large_attention(traced: ir.Model, definition: Definition) -> bool:
    """Whether the CUDA provider needs a graph of its own."""
    if "points" in definition.ranges:  # they are few
        return False
    return bool(definition.bank_dims) or any(map(attention.is_large, _nodes(traced, ATTENTION)))


def for_cuda_provider(traced: ir.Model, definition: Definition, precision: str) -> ir.Model:
    model = traced.clone()
    model.opset_imports["com.microsoft"] = 1
    _lower(model, ATTENTION, attention.for_onnx_runtime)
    _finish_for_gpu(model, definition, precision)
    dtype = ir.DataType.FLOAT16 if precision == "fp16" else ir.DataType.FLOAT
    _lower(model, MEMORY_ATTENTION, partial(attention.spans_for_onnx_runtime, dtype=dtype))
    model.opset_imports["com.microsoft"] = 1
    _add_plugin_bodies(model)
    return model
