"""Every form of the two local ops, against the traced model and against plain loops."""

from itertools import product

import numpy as np
import onnx_ir as ir
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from reference.synthetic import noise
from standins.interpreter import interpret
from support import references
from trt_vos.checks.functions import cpu_function
from trt_vos.export.graphs import IR_VERSION, OPSET
from trt_vos.model.aot import layers
from trt_vos.plugins import definitions, onnx_bodies
from trt_vos.plugins.geometry import CORRELATION, DOMAIN, LOCAL_OPS, SCATTER, SLOTS, LocalSpec


def in_loops(op, left, right):
    height, width = right.shape[:2]
    padded = np.pad(right.astype(np.float64), [(7, 7), (7, 7), (0, 0), (0, 0)])
    shifted = [padded[dy : dy + height, dx : dx + width] for dy, dx in np.ndindex(15, 15)]
    if op == CORRELATION:
        return np.stack([(left * keys).sum(-1) for keys in shifted], -1)
    return sum(left[..., slot, None] * values for slot, values in enumerate(shifted))


def in_pytorch(op, left, right):
    function = definitions.local_correlation if op == CORRELATION else definitions.local_scatter
    return function(torch.from_numpy(left), torch.from_numpy(right)).numpy()


def as_onnx_body(op, left, right):
    inputs = [ir.val(n, ir.DataType.FLOAT, x.shape) for n, x in (("a", left), ("b", right))]
    result = ir.val("result", ir.DataType.FLOAT)
    node = ir.node(op, inputs, domain=DOMAIN, outputs=[result])
    graph = ir.Graph(
        inputs, [result], nodes=[node], opset_imports={"": OPSET, DOMAIN: 1}, name="op"
    )
    model = ir.Model(graph, ir_version=IR_VERSION, functions=[onnx_bodies.function(op, OPSET)])
    return cpu_function(ir.to_proto(model).SerializeToString())({"a": left, "b": right})["result"]


def as_kernel(op, left, right):
    """The output is poisoned, and so is a margin after it that must stay untouched."""
    height, width, heads, channels = right.shape
    spec = LocalSpec(op, heads, channels, f"fp{8 * right.itemsize}")
    shape = (height + 1, width, heads, SLOTS if op == CORRELATION else channels)
    tensors = [left, right, np.full(shape, np.nan, right.dtype)]
    result = interpret(spec, spec.launches([left.shape, right.shape]), tensors)[2]
    assert np.isnan(result[-1]).all()
    return result[:-1]


@pytest.mark.parametrize(
    ("form", "case"),
    [
        *product([in_pytorch, as_onnx_body], ["tiny", "small", "traced"]),
        (as_kernel, "tiny"),
        *(pytest.param(as_kernel, case, marks=pytest.mark.slow) for case in ("small", "traced")),
    ],
)
@pytest.mark.thorough
def test_matches_the_traced_model(form, case, monkeypatch):
    def through(op):
        return lambda *x: torch.from_numpy(form(op, *(t.contiguous().numpy() for t in x)))

    def tensor(name, shape, deviation):
        return torch.from_numpy(noise(name, shape, 1, deviation))

    monkeypatch.setattr(layers, "local_correlation", through(CORRELATION))
    monkeypatch.setattr(layers, "local_scatter", through(SCATTER))
    stored = references.load("local_attention")
    shape = (1, 256, *stored[f"{case}_size"])
    q, k, v = (layers.to_tokens(tensor(n, shape, s)) for n, s in (("q", 1.5), ("k", 1.5), ("v", 1)))
    attention = layers.LocalAttention(1, 256, 256).requires_grad_(False)
    attention.relative_key.weight.data = tensor("relative_emb_k.weight", (225, 256, 1, 1), 1 / 16)
    attention.relative_key.bias.data = tensor("relative_emb_k.bias", (225,), 0.25)
    attention.relative_value.data = tensor("relative_emb_v", (1, 256, 225), 1)
    weights = attention.weights(q, k)
    monkeypatch.setattr(attention, "weights", lambda *_: weights)
    output = attention(q, k, v) @ tensor("projection.weight", (256, 256), 1 / 16).T
    output = (output + tensor("projection.bias", (256,), 0.25)).permute(2, 0, 1)

    (c, s), a = stored[f"{case}_output_stride"], stored[f"{case}_attention_stride"]
    np.testing.assert_allclose(output[::c, ::s, ::s], stored[f"{case}_output"], rtol=0, atol=1e-4)
    found = weights[::a, ::a, 0].permute(2, 0, 1)
    np.testing.assert_allclose(found, stored[f"{case}_attention"], rtol=0, atol=1e-4)


def operands(op, shape, dtype):
    random = np.random.default_rng(shape)
    left = random.standard_normal((*shape[:3], SLOTS) if op == SCATTER else shape)
    return (left / 8).astype(dtype), random.standard_normal(shape).astype(dtype)


@pytest.mark.parametrize("op", LOCAL_OPS)
@pytest.mark.parametrize("form", [in_pytorch, as_onnx_body, as_kernel])
@settings(max_examples=10)
@given(st.tuples(st.integers(1, 13), st.integers(1, 35), st.integers(1, 3), st.integers(1, 80)))
@pytest.mark.thorough
def test_any_shape_gives_what_plain_loops_give(form, op, shape):
    is_half = form is as_kernel
    left, right = operands(op, shape, np.float16 if is_half else np.float32)
    tolerance = 1e-3 if is_half else 1e-5  # one rounding of the result: sums must be in fp32
    expected = in_loops(op, left, right)
    np.testing.assert_allclose(form(op, left, right), expected, rtol=tolerance, atol=1e-4)
