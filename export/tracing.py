"""Traces a stage to ONNX. Attention and the custom ops each stay one node."""

import logging
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import onnx_ir as ir
import torch
from torch import nn
from torch.overrides import TorchFunctionMode

from trt_vos.engines.manifest import SOURCE
from trt_vos.export.graphs import OPSET
from trt_vos.export.stages import Definition
from trt_vos.model.attention import taken_shape
from trt_vos.plugins.geometry import CORRELATION, DOMAIN, MEMORY_ATTENTION, SCATTER, SLOTS

# Placeholders in the plugins' domain, which `lowering` replaces.
ATTENTION, ROTATION = "Attention", "Rotation"


def _node(name: str, inputs: list[torch.Tensor], shape: Any, **attributes: Any) -> torch.Tensor:
    return torch.onnx.ops.symbolic(
        f"{DOMAIN}::{name}", inputs, attributes, dtype=torch.float32, shape=shape, version=1
    )


def _attention(
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attn_mask: torch.Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
) -> torch.Tensor:
    if dropout_p or is_causal:
        raise NotImplementedError("attention with dropout or a causal mask")
    inputs = [query, key, value] + ([] if attn_mask is None else [attn_mask])
    shape = (*query.shape[:-1], value.shape[-1])
    return _node(ATTENTION, inputs, shape, scale=scale or query.shape[-1] ** -0.5)


class _KeepWhole(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is nn.functional.scaled_dot_product_attention:
            return _attention(*args, **kwargs or {})
        if str(func) == "trt_vos.local_correlation.default":
            return _node(CORRELATION, list(args), (*args[0].shape[:3], SLOTS))
        if str(func) == "trt_vos.local_scatter.default":
            return _node(SCATTER, list(args), args[1].shape)
        if str(func) == "trt_vos.memory_attention.default":
            return _node(MEMORY_ATTENTION, list(args), (*args[0].shape[:3], args[2].shape[2]))
        if str(func) == "trt_vos.rotate.default":
            return _node(ROTATION, list(args), args[0].shape)
        if str(func) == "trt_vos.take.default":
            table, index, *axis = args
            along = {"axis": axis[0] if axis else 0}
            shape = taken_shape(*args)
            return torch.onnx.ops.symbolic(
                "Gather", [table, index], along, dtype=table.dtype, shape=shape
            )
        return func(*args, **kwargs or {})


class _Traced(nn.Module):
    def __init__(self, definition: Definition) -> None:
        super().__init__()
        self.network = definition.network
        self.definition = definition

    def forward(self, *inputs: torch.Tensor) -> tuple[torch.Tensor, ...]:
        with _KeepWhole():
            named = dict(zip(self.definition.inputs, inputs, strict=True))
            # A copy gives an input that is passed straight through a name of its own.
            return tuple(x.clone() for x in self.definition.function(named).values())


@contextmanager
def _quiet() -> Iterator[None]:
    """The exporter warns of packages and deprecations that concern no user."""
    logs = [logging.getLogger(name) for name in ("torch.onnx", "onnxscript", "onnx_ir")]
    levels = [log.level for log in logs]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for log in logs:
            log.setLevel(logging.ERROR)
        try:
            yield
        finally:
            for log, level in zip(logs, levels, strict=True):
                log.setLevel(level)


def _source_line(node: ir.Node) -> str | None:
    """The innermost line of model code behind a node, without this machine's folders."""
    trace = node.metadata_props.get("pkg.torch.onnx.stack_trace", "").replace("\\", "/")
    for path, line, code in reversed(re.findall(r'File "(.+)", line (\d+), in .+\n\s*(.*)', trace)):
        if "/torch/" not in path and not path.endswith("export/tracing.py"):
            inside = re.match(r".*/((?:transformers|model|export)/.+)", path)
            return f"{inside[1] if inside else path.rsplit('/', 1)[-1]}:{line}: {code}"
    return None


def trace(definition: Definition) -> ir.Model:
    sizes = {
        name: torch.export.Dim(name, min=least, max=most)
        for name, (least, _, most) in definition.ranges.items()
        if least < most
    }
    varying = tuple(
        {axis: sizes[size] for axis, size in enumerate(tensor.shape) if size in sizes}
        for tensor in definition.inputs.values()
    )
    with _quiet():
        program = torch.onnx.export(
            _Traced(definition).eval(),
            tuple(definition.examples().values()),
            input_names=list(definition.inputs),
            output_names=list(definition.outputs),
            dynamic_shapes=(varying,) if sizes else None,
            opset_version=OPSET,
            dynamo=True,
            optimize=False,
            verbose=False,
        )
    assert program is not None
    model = program.model
    for value in model.graph.outputs:  # the exporter describes some sizes by formulas
        shape = definition.outputs[str(value.name)].shape
        value.shape = ir.Shape(
            [x if x in sizes or isinstance(x, int) else definition.ranges[x][0] for x in shape]
        )
    model.metadata_props.clear()
    model.graph.metadata_props.clear()
    for node in model.graph:
        line = _source_line(node)
        node.metadata_props.clear()
        if line:
            node.metadata_props[SOURCE] = line
        for value in filter(None, [*node.inputs, *node.outputs]):
            value.metadata_props.clear()
    return model
