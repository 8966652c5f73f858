"""Removes what `transformers` computes for padded batches, since a stage takes one whole image."""

import onnx_ir as ir
from onnxscript import optimizer

from trt_vos.export.graphs import tidy
from trt_vos.export.tracing import ATTENTION

_LARGEST_CONSTANT = 1 << 26  # elements


def fold_padding_masks(model: ir.Model) -> None:
    """Position codes become constants, which fp16 could not compute well. Attention loses its mask,
    which the lowerings would take for the filled slots of a bank.
    """
    optimizer.fold_constants(
        model,
        input_size_limit=_LARGEST_CONSTANT,
        should_fold=lambda _: True,
        output_size_limit=_LARGEST_CONSTANT,
    )
    tidy(model)
    for node in model.graph:
        mask = node.inputs[3] if node.op_type == ATTENTION and len(node.inputs) > 3 else None
        if mask is not None and mask.dtype == ir.DataType.BOOL:
            if mask.const_value is None or not mask.const_value.numpy().all():
                raise NotImplementedError("its attention has a mask")
            node.resize_inputs(3)
    tidy(model)
