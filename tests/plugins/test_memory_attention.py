"""Every form of MemoryAttention, against plain loops."""

import math

import numpy as np
import onnx_ir as ir
import pytest
import torch
from hypothesis import example, given, settings
from hypothesis import strategies as st

from standins.interpreter import interpret
from trt_vos.checks.functions import cpu_function
from trt_vos.export import lowering
from trt_vos.export.graphs import IR_VERSION, OPSET
from trt_vos.plugins import definitions, onnx_bodies
from trt_vos.plugins.geometry import DOMAIN, MEMORY_ATTENTION, AttentionSpec


def in_loops(query, key, value, spans):
    seen = np.empty((*query.shape[:3], value.shape[2]))
    for number, head in np.ndindex(len(query), query.shape[2]):
        own = slice(*spans[number]), head
        scores = query[number, :, head].astype(float) @ key[own].T
        weights = np.exp(scores - scores.max(1, keepdims=True))
        seen[number, :, head] = weights / weights.sum(1, keepdims=True) @ value[own]
    return seen


def in_pytorch(*operands):
    return definitions.memory_attention(*map(torch.from_numpy, operands)).numpy()


def _run(operands, prepare):
    arrays = dict(zip("qkvs", operands, strict=True))
    inputs = [ir.val(n, ir.DataType.from_numpy(x.dtype), x.shape) for n, x in arrays.items()]
    result = ir.val("seen", ir.DataType.FLOAT, [*operands[0].shape[:3], operands[2].shape[2]])
    node = ir.node(MEMORY_ATTENTION, inputs, domain=DOMAIN, outputs=[result], name="attention")
    versions = {"": OPSET, DOMAIN: 1}
    graph = ir.Graph(inputs, [result], nodes=[node], opset_imports=versions, name="op")
    model = prepare(graph)
    return cpu_function(ir.to_proto(model).SerializeToString())(arrays)["seen"]


def as_onnx_body(*operands):
    body = onnx_bodies.function(MEMORY_ATTENTION, OPSET)
    return _run(operands, lambda x: ir.Model(x, ir_version=IR_VERSION, functions=[body]))


def as_cpu_loop(*operands):
    return _run(operands, lambda x: lowering.for_cpu(ir.Model(x, ir_version=IR_VERSION)))


def as_kernel(query, key, value, spans, capability=80):
    """The output is poisoned, and so are the keys of no span and a margin after the output."""
    spec = AttentionSpec(MEMORY_ATTENTION, *key.shape[1:], value_channels=value.shape[2])
    spec, is_unused = spec.on(capability), np.ones((len(key), 1, 1), bool)
    for start, end in spans:
        is_unused[start:end] = False
    arrays = [query, *(np.where(is_unused, np.nan, x) for x in (key, value)), spans]
    launches = spec.launches([x.shape for x in arrays])
    arrays.append(np.full((len(query) + 1, *query.shape[1:3], value.shape[2]), np.nan, query.dtype))
    arrays.append(np.full(spec.workspace_bytes // 4, np.nan, np.float32))
    seen = interpret(spec, launches, arrays)[4]
    assert np.isnan(seen[-1]).all()
    return seen[:-1]


def as_turing_kernel(*operands):
    return as_kernel(*operands, capability=75)


@pytest.mark.parametrize(
    "form", [in_pytorch, as_onnx_body, as_cpu_loop, as_kernel, as_turing_kernel]
)
@settings(max_examples=8)
@given(st.tuples(*(st.integers(1, most) for most in (3, 21, 2, 90, 45, 75))))
@example((1, 67, 1, 131, 19, 7))
@pytest.mark.thorough
def test_any_shape_gives_what_plain_loops_give(form, sizes):
    objects, queries, heads, room, width, value_width = sizes
    random, is_half = np.random.default_rng(sizes), "kernel" in form.__name__
    keys = objects * room
    shapes = (objects, queries, heads, width), (keys, heads, width), (keys, heads, value_width)
    operands = [random.standard_normal(x).astype("f2" if is_half else "f4") for x in shapes]
    ends = random.integers(1, room + 1, objects).cumsum()
    operands.append(np.int32([[0, *ends[:-1]], ends]).T.copy())
    tolerance = 2e-3 if is_half else 2e-5
    np.testing.assert_allclose(form(*operands), in_loops(*operands), rtol=tolerance, atol=tolerance)


def test_the_kernel_sums_in_fp32():
    """A sum of ones in fp16 stops at 2048, and these 3000 keys are not split."""
    spec = AttentionSpec(MEMORY_ATTENTION, 1, 16, value_channels=16)
    ones, query = np.ones((3000, 1, 16), np.float16), np.zeros((1, 1, 1, 16), np.float16)
    arrays = [query, ones, ones * np.float16(1.001), np.int32([[0, 3000]]), query.copy()]
    seen = interpret(spec, [((1, 1, 1), (1, 3000, 1, 1, 0))], [*arrays, np.zeros(1, np.float32)])[4]
    assert np.all(seen == np.float16(1.001))


@pytest.mark.parametrize("span", [(-(2**31), 2**31 - 1), (-5, 40), (0, 9999)])
def test_a_made_up_span_reads_nothing_beyond_the_keys(span):
    """The keys lie inside a larger array of NaNs, any one of which would spoil the result."""
    random, spec = (
        np.random.default_rng(0),
        AttentionSpec(MEMORY_ATTENTION, 1, 16, value_channels=16),
    )
    query, keys = (random.standard_normal(x).astype("f2") for x in [(1, 5, 1, 16), (40, 1, 16)])
    padded = np.concatenate([keys, np.full((10000, 1, 16), np.nan, "f2")])
    arrays = [query, padded, padded, np.int32([span]), query.copy()]
    arrays.append(np.zeros(spec.workspace_bytes // 4, np.float32))
    seen = interpret(spec, spec.launches([query.shape, keys.shape]), arrays)[4]
    np.testing.assert_allclose(seen, in_loops(query, keys, keys, [(0, 40)]), atol=3e-3)


@pytest.mark.parametrize("capability", [75, 89])
@pytest.mark.parametrize(("tokens", "objects"), [(784, 1), (784, 4), (1764, 1), (4096, 1)])
def test_the_usual_crops_keep_a_gpu_busy_within_the_workspace(capability, tokens, objects):
    for values, frames in [(64, 7), (256, 1)]:
        spec = AttentionSpec(MEMORY_ATTENTION, 1, 256, value_channels=values).on(capability)
        shapes = [(objects, tokens, 1, 256), (objects * frames * tokens, 1, 256)]
        (grid, (_, _, lines, splits, _)), *_ = spec.launches(shapes)
        assert math.prod(grid) >= 128
        assert splits == 1 or 4 * splits * lines * (values + 1) <= spec.workspace_bytes
