"""Each operator that the stages use, alone, so that an upgrade fails at one name."""

import numpy as np
import onnx
import onnx_ir as ir
import pytest
import torch
from torch.nn import functional as f

from trt_vos.checks.functions import cpu_function
from trt_vos.engines.builder import build_engine
from trt_vos.engines.manifest import Tensor
from trt_vos.export import lowering
from trt_vos.export.graphs import tidy
from trt_vos.export.stages import Definition
from trt_vos.export.tracing import trace
from trt_vos.model.attention import attend, rotate
from trt_vos.plugins.definitions import local_correlation, local_scatter, memory_attention

SHAPE = [1, 8, 6, 10]
WEIGHTS = torch.linspace(-1, 1, 8 * 8 * 9).view(8, 8, 3, 3).sin()
ORDER = torch.tensor([5, 0, 0, 3])


def resize(**how):
    return lambda x, y: f.interpolate(x, (13, 17), **how)


def tokens(x, width):
    return x.repeat(1, 4, 3, 4).reshape(-1, width)


def attend_in_spans(x, y):
    keys, spans = y.view(30, 1, 16), torch.tensor([[0, 9], [9, 22]], dtype=torch.int32)
    return memory_attention(x.view(2, 15, 1, 16), keys, keys.flip(0), spans)


# The name's first word is the ONNX operator that the function must lower to.
CASES = {
    "Abs": lambda x, y: x.abs(),
    "Add": lambda x, y: x + y[:, :, :1],
    "And": lambda x, y: ((x > 0) & (y > 0)).float(),
    "ArgMax": lambda x, y: x.argmax(1).float(),
    "ArgMax with ties takes the first": lambda x, y: x.sign().argmax(1).float(),
    "Cast truncates": lambda x, y: (3 * x).int().float(),
    "Ceil": lambda x, y: x.ceil(),
    "Clip": lambda x, y: f.relu6(5 * x),
    "Concat": lambda x, y: torch.cat([x, y], 2),
    "Conv": lambda x, y: f.conv2d(x, WEIGHTS, stride=2, padding=1),
    "Conv depthwise and dilated": lambda x, y: f.conv2d(x, WEIGHTS[:, :1], None, 1, 2, 2, 8),
    "ConvTranspose": lambda x, y: f.conv_transpose2d(x, WEIGHTS[..., :2, :2], stride=2),
    "Cos": lambda x, y: x.cos(),
    "Div": lambda x, y: x / (y.abs() + 1),
    "Equal": lambda x, y: (x.sign() == y.sign()).float(),
    "Exp": lambda x, y: x.exp(),
    "Expand": lambda x, y: x[:, :1].expand(SHAPE),
    "Floor": lambda x, y: x.floor(),
    "Gather with repeats": lambda x, y: x.index_select(2, ORDER),
    "Gather at a computed index": lambda x, y: f.embedding(y.argmax(1), x.view(8, -1)),
    "Gelu": lambda x, y: f.gelu(x),
    "Gemm": lambda x, y: f.linear(x.view(-1, 8), WEIGHTS[..., 0, 0], WEIGHTS[0, :, 1, 1]),
    "Greater": lambda x, y: (x > y).float(),
    "GreaterOrEqual": lambda x, y: (x.sign() >= y.sign()).float(),
    "InstanceNormalization of groups": lambda x, y: f.group_norm(x, 2),
    "InstanceNormalization far from zero": lambda x, y: f.group_norm(x + 30, 2),
    "LayerNormalization": lambda x, y: f.layer_norm(x, [10]),
    "LayerNormalization with no variance": lambda x, y: f.layer_norm(x.sign().abs(), [10]),
    "Less": lambda x, y: (x < y).float(),
    "LocalCorrelation": lambda x, y: local_correlation(*[tokens(x, 256).view(9, 10, 1, -1)] * 2),
    "LocalScatter": lambda x, y: local_scatter(
        *(tokens(z, 256).view(9, 10, 1, -1)[..., :n] for z, n in ((x, 225), (y, 256)))
    ),
    "Log": lambda x, y: (x.abs() + 0.1).log(),
    "MatMul": lambda x, y: x @ y.mT,
    "Max": torch.maximum,
    "MaxPool": lambda x, y: f.max_pool2d(x, 3, 2, 1),
    "MemoryAttention": attend_in_spans,
    "Loop over objects": attend_in_spans,
    "Min": torch.minimum,
    "Mul": lambda x, y: x * y,
    "MultiHeadAttention": lambda x, y: attend(tokens(x, 64), tokens(y, 64), tokens(y, 64), 2),
    "MultiHeadAttention with narrow values": lambda x, y: attend(
        tokens(x, 64), tokens(y, 64), tokens(y, 64)[:, :16]
    ),
    "Or": lambda x, y: ((x > 0) | (y > 0)).float(),
    "Pad": lambda x, y: f.pad(x, (0, 3, 1, 0), value=1.0),
    "ReduceMax": lambda x, y: x.amax(1),
    "ReduceMean as a variance": lambda x, y: (x + 30).var(1, correction=0),
    "ReduceMin": lambda x, y: x.amin(1),
    "ReduceSum": lambda x, y: x.sum((1, 3)),
    "Relu": lambda x, y: x.relu(),
    "Reshape": lambda x, y: x.reshape(6, -1),
    "Resize bilinear": resize(mode="bilinear"),
    "Resize bilinear with aligned corners": resize(mode="bilinear", align_corners=True),
    "Resize nearest": lambda x, y: f.interpolate(x, scale_factor=2),
    "RotaryEmbedding": lambda x, y: rotate(
        x.view(4, -1), ORDER.int(), *y.view(2, -1, 60).repeat(1, 2, 1)
    ),
    "Sigmoid": lambda x, y: f.silu(x),
    "Sin": lambda x, y: x.sin(),
    "Slice with a step": lambda x, y: x[:, 1:, ::2, -3:],
    "Softmax": lambda x, y: (20 * x).softmax(-1),
    "Softmax with wide values": lambda x, y: attend(
        tokens(x, 64)[:, :16], tokens(y, 64)[:, :16], tokens(y, 64)
    ),
    "Split": lambda x, y: torch.sub(*x.chunk(2, 1)),
    "Squeeze": lambda x, y: x.squeeze(0),
    "Sub": lambda x, y: x - y,
    "Tanh": lambda x, y: x.tanh(),
    "Transpose": lambda x, y: x.permute(0, 2, 3, 1),
    "Unsqueeze": lambda x, y: x[:, None],
    "Where with a scalar and broadcasting": lambda x, y: torch.where(y[:, :1] > 0, x, -1024.0),
}
# No PyTorch line lowers to these alone: every case has the first three, and test_glue the others.
ELSEWHERE = {"Constant", "Identity", "Sum", "Range", "ReduceLogSumExp", "ReduceProd", "Shape"}
ELSEWHERE |= {"DynamicQuantizeLinear", "MatMulIntegerToFloat"}  # in test_quantization


def operators(model):
    return {node.op_type for node in model.graph.node}


@pytest.mark.parametrize("name", CASES)
@pytest.mark.thorough
def test_operator_lowers_matches_and_builds(name, rtx):
    inputs = {"x": Tensor(SHAPE, "float"), "y": Tensor(SHAPE, "float")}
    definition = Definition(
        torch.nn.Identity(), lambda t: {"z": CASES[name](t["x"], t["y"])}, inputs
    )
    traced = trace(definition)
    tidy(traced)
    cpu = ir.to_proto(lowering.for_cpu(traced))
    gpu, half = (ir.to_proto(lowering.for_gpu(traced, definition, x)) for x in ("fp32", "fp16"))
    assert name.split()[0] in operators(cpu) | operators(gpu)

    arrays = dict(
        zip("xy", np.random.default_rng(0).standard_normal([2, *SHAPE], np.float32), strict=True)
    )
    expected = CASES[name](*map(torch.from_numpy, arrays.values()))
    for model in (cpu, gpu):
        found = cpu_function(model.SerializeToString())(arrays)["z"]
        np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-4)
    assert build_engine(rtx, half).plan


def test_the_cases_cover_every_operator_of_the_stages(sam2, deaott, swinb):
    files = [path for folder in (sam2, deaott, swinb) for path in folder.glob("*.onnx")]
    used = set().union(*(operators(onnx.load(path)) for path in files))
    assert used <= {name.split()[0] for name in CASES} | ELSEWHERE
