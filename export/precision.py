"""Rewrites an fp32 graph in fp16, keeping fp32 where range or resolution needs it."""

from collections.abc import Collection

import numpy as np
import onnx_ir as ir

from trt_vos.errors import InputError

_HALF, _FLOAT = ir.DataType.FLOAT16, ir.DataType.FLOAT
# Sums of squares and of exponentials overflow fp16 long before their inputs do.
_ALWAYS_FLOAT = {"Softmax", "LayerNormalization", "InstanceNormalization", "ReduceMean", "Pow"}
_FLOAT_PARAMETERS = {"Resize": 1}  # from this input on, ONNX fixes the type


def _is_heavy(node: ir.Node) -> bool:
    """A convolution is, unless it reads one channel.

    SAM 2's first convolution of a mask does, and rounding its input moves the memory by 5%.
    """
    image = node.inputs[0] if node.op_type == "Conv" else None
    return image is not None and (image.shape is None or image.shape[1] != 1)


class _Converter:
    def __init__(self, graph: ir.Graph, exact: Collection[str]) -> None:
        self.graph = graph
        # Values that depend on fp32 inputs alone, such as a click's position code, stay exact.
        # The image does not: the first layers read it alone.
        self.exact = {x for x in graph.inputs if x.name in exact and x.name != "image"}
        self.copies: dict[tuple[ir.Value, ir.DataType], ir.Value] = {}

    def _cast(self, value: ir.Value, dtype: ir.DataType, reader: ir.Node) -> ir.Value:
        if value.dtype == dtype:
            return value
        if (value, dtype) not in self.copies:
            name = f"{value.name}_{dtype.short_name()}"
            copy = ir.Value(name=name, shape=value.shape, type=ir.TensorType(dtype))
            if value.const_value is not None:
                array = value.const_value.numpy()
                if np.abs(array).max(initial=0) > np.finfo(np.float16).max:
                    raise InputError(f"{value.name} does not fit fp16; use --precision fp32")
                copy.const_value = ir.tensor(array.astype(np.float16), name=name)
                self.graph.register_initializer(copy)
            else:
                cast = ir.node("Cast", [value], {"to": dtype}, outputs=[copy], name=f"to_{name}")
                cast.metadata_props.update(reader.metadata_props)
                self.graph.insert_before(reader, cast)
            self.copies[value, dtype] = copy
        return self.copies[value, dtype]

    def convert(self, node: ir.Node) -> None:
        operands = enumerate(node.inputs[: _FLOAT_PARAMETERS.get(node.op_type)])
        floats = {n: x for n, x in operands if x is not None and x.dtype in (_HALF, _FLOAT)}
        live = [value for value in floats.values() if value.const_value is None]
        is_exact = bool(live) and self.exact.issuperset(live) and not _is_heavy(node)
        dtype = _FLOAT if is_exact or node.op_type in _ALWAYS_FLOAT else _HALF
        if node.op_type == "Cast" and node.outputs[0].dtype == _FLOAT:
            node.attributes.add(ir.AttrInt64("to", dtype))
        elif not floats:
            return
        for number, value in floats.items():
            node.replace_input_with(number, self._cast(value, dtype, node))
        for value in node.outputs:
            if value.dtype == _FLOAT:
                value.type = ir.TensorType(dtype)
                if is_exact:
                    self.exact.add(value)


def to_half(model: ir.Model, exact: Collection[str]) -> None:
    """`exact` names the inputs and outputs that remain fp32."""
    graph = model.graph
    converter = _Converter(graph, exact)
    for value in graph.inputs:
        if value.dtype == _FLOAT and value.name not in exact:
            value.type = ir.TensorType(_HALF)
    for node in list(graph):
        converter.convert(node)
    for number, value in enumerate(graph.outputs):
        name = str(value.name)
        dtype = _FLOAT if name in exact else _HALF
        if value.dtype in (_HALF, _FLOAT) and value.dtype != dtype:
            value.name = f"{name}_uncast"
            result = ir.Value(name=name, shape=value.shape, type=ir.TensorType(dtype))
            graph.append(
                ir.node("Cast", [value], {"to": dtype}, outputs=[result], name=f"to_{name}")
            )
            graph.outputs[number] = result
    for name, value in list(graph.initializers.items()):
        if not value.uses():
            del graph.initializers[name]
