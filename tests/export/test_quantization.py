"""The int8 form of linear layers."""

import numpy as np
import onnx
import onnx_ir as ir
import torch

from trt_vos.checks.functions import cpu_function
from trt_vos.engines.folder import read_manifest
from trt_vos.engines.manifest import Tensor
from trt_vos.export import lowering, quantization
from trt_vos.export.graphs import tidy
from trt_vos.export.stages import Definition
from trt_vos.export.tracing import trace


def test_only_the_marked_layers_are_rounded_and_each_channel_keeps_its_precision():
    torch.manual_seed(0)
    network = torch.nn.Sequential(torch.nn.Linear(96, 200), torch.nn.Linear(200, 8)).eval()
    network[0].weight.data[0] *= 1000  # one scale for all channels would flatten the others
    inputs = {"x": Tensor([2, 30, 96], "float")}
    traced = trace(
        Definition(network, lambda x: {"y": (y := network[0](x["x"])), "z": network[1](y)}, inputs)
    )
    quantization.mark_linear_layers(traced, network[0])
    tidy(traced)
    quantization.quantize(traced)
    model = lowering.for_cpu(traced)
    operators = [node.op_type for node in model.graph]
    assert operators.count("MatMulIntegerToFloat") == operators.count("MatMul") == 1

    x = torch.randn(2, 30, 96)
    found = cpu_function(ir.to_proto(model).SerializeToString())({"x": x.numpy()})["y"]
    expected = network[0](x).detach().numpy()
    assert ((found - expected).std((0, 1)) < 0.03 * expected.std((0, 1))).all()


def test_no_pair_of_products_can_saturate_on_a_cpu_without_vnni(sam2):
    """AVX2 adds two products of an activation and a weight in 16 bits."""
    rounded = [stage for stage in read_manifest(sam2).stages() if stage.int8_graph]
    assert [stage.name for stage in rounded] == ["encode-256x256", "propagate-256x256"]
    for stage in rounded:
        tensors = onnx.load(sam2 / stage.int8_graph).graph.initializer
        weights = [onnx.numpy_helper.to_array(x) for x in tensors if x.data_type == x.INT8]
        assert len(weights) >= 36
        assert 2 * 255 * max(np.abs(x.astype(int)).max() for x in weights) < 2**15
