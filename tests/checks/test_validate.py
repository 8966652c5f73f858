"""A sound folder passes, and each planted fault is caught and located."""

import shutil

import numpy as np
import onnx_ir as ir
import pytest

from standins import cuda_driver, tensorrt_runtime
from support import planting
from trt_vos.checks import rounding
from trt_vos.checks.functions import cpu_function, literal_options
from trt_vos.export.graphs import Ops
from trt_vos.runtime.backends.gpu import GpuDevice
from trt_vos.runtime.backends.host import HostDevice


def first_failure(cli, folder):
    return cli.json("validate", "--engine", folder, status=1)["first_failure"]


def test_a_sound_folder_passes_with_no_input(sam2, cli):
    report = cli.json("validate", "--engine", sam2)
    checks = {x["check"] for x in report["checks"]}
    assert {"checksums", "fp16 range", "PyTorch against ONNX Runtime (CPU)"} <= checks
    assert any("TensorRT" in x for x in [*checks, *report["not_checked"]])


def test_a_users_clip_is_checked_stage_by_stage_and_for_drift(deaott, builds, fish, cli):
    sample = ("--video", fish / "clip.mp4", "--mask", fish / "first.png", "--frames", 4)
    table = cli(
        "validate", "--engine", deaott, *sample, "--checkpoint", builds.checkpoint("deaott")
    )
    assert all(x in table for x in ("running free", "prompter-click", "PyTorch against", "holds"))


def test_a_damaged_file_is_named(sam2, cli, tmp_path):
    path = shutil.copytree(sam2, tmp_path / "engine") / "memorize-256x256.gpu.onnx"
    path.write_bytes(path.read_bytes()[:-1] + b"?")
    failure = first_failure(cli, "engine")
    assert (failure["check"], failure["stage"]) == ("checksums", path.name)


def test_wrong_weights_under_a_right_checksum_are_located(sam2, cli, tmp_path):
    def edit(graph):
        planting.change_convolution(graph, lambda weights: weights * 1.1, 3)

    planting.edited(sam2, tmp_path / "engine", "memorize", "cpu", edit)
    failure = first_failure(cli, "engine")
    assert (failure["stage"], failure["where"]) == ("memorize-256x256", "memory")


def test_a_transposed_window_is_located(deaott, cli, tmp_path):
    def edit(graph):
        (table,) = [x for x in graph.initializer if list(x.dims) == [64 * 225]]
        planting.change(table, lambda x: x.reshape(64, 15, 15).transpose(0, 2, 1).ravel())

    planting.edited(deaott, tmp_path / "engine", "propagate", "cpu", edit)
    assert first_failure(cli, "engine")["stage"] == "propagate-273x305"


@pytest.mark.parametrize("where", ["CPU", "TensorRT"])
def test_a_stale_bank_slot_is_located(where, sam2, cli, monkeypatch, request):
    device = HostDevice if where == "CPU" else GpuDevice
    if where == "TensorRT":
        driver = cuda_driver.install(monkeypatch)
        tensorrt_runtime.install(monkeypatch, request.getfixturevalue("rtx"), driver, sam2)
    copy = device.copy

    def copy_to_first_slot_only(self, target, source):
        is_frame = target.shape[1:] == (256, 64)
        if not is_frame or vars(self).setdefault("first_slot", target.address) == target.address:
            copy(self, target, source)

    monkeypatch.setattr(device, "copy", copy_to_first_slot_only)
    failure = first_failure(cli, sam2)
    assert where in failure["check"]
    assert (failure["stage"], failure["where"]) == (
        "propagate-256x256",
        "frames, slot 1 of the bank",
    )


def test_an_fp16_overflow_is_located_at_its_node(deaott, cli, tmp_path):
    node = planting.edited(deaott, tmp_path / "engine", "encode", "gpu", planting.overflow)
    failure = first_failure(cli, "engine")
    assert (failure["check"], failure["stage"]) == ("fp16 range", "encode-273x305")
    assert failure["where"].startswith(f"{node} (Conv; model/aot/convnets.py:")


def test_the_simulation_really_rounds_after_each_node():
    ops, x = Ops("sum"), ir.val("x", ir.DataType.FLOAT16, [1])
    big = np.float16([2048])
    y = ops.Sub(ops.Add(x, big), big)
    graph = ir.Graph([x], [y], nodes=ops.nodes, opset_imports={"": 20}, name="sum")
    model = ir.Model(graph, ir_version=10)
    ir.passes.common.LiftConstantsToInitializersPass(size_limit=0)(model)
    for node in graph:
        node.outputs[0].dtype = ir.DataType.FLOAT16
    rounding._simulate(model)
    function = cpu_function(ir.to_proto(model).SerializeToString(), literal_options())
    result, peaks = function({"x": np.float32([0.5])}).values()
    assert result == 0 and peaks[0] == 2048.5
