"""A sound folder passes, and each planted fault is caught and located."""

import shutil
from pathlib import Path

import numpy as np
import onnx_ir as ir
import pytest
import torch

from support import planting, videos
from support.running import drawn
from trt_vos.checks import long_clip, rounding, validation
from trt_vos.checks.drift import Drift
from trt_vos.checks.functions import FunctionBackend, cpu_function, literal_options
from trt_vos.checks.report import Report
from trt_vos.checks.tolerances import measures
from trt_vos.checks.watching import Clip, exercise
from trt_vos.engines.builder import build_engine
from trt_vos.engines.folder import read_manifest
from trt_vos.engines.manifest import Memory, Stage, Tensor
from trt_vos.export import attention, lowering
from trt_vos.export.graphs import Ops, tidy
from trt_vos.export.stages import Definition
from trt_vos.export.tracing import trace
from trt_vos.model.attention import attend
from trt_vos.runtime.backends.gpu import GpuDevice
from trt_vos.runtime.backends.host import HostDevice
from trt_vos.runtime.families.sam2_track import Track
from trt_vos.runtime.inference.bank import Bank
from trt_vos.runtime.media.images import write_labels


def first_failure(cli, folder, *more):
    """Live PyTorch is left out: it is slow, and no planted fault needs it."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(validation._Validation, "pytorch", lambda *_: None)
        return cli.json("validate", "--engine", folder, *more, status=1)["first_failure"]


@pytest.fixture
def sam2_on_gpu(sam2, device, monkeypatch):
    """The stand-in for TensorRT. Simulated fp16 is left out: it is slow, and blind to the GPU."""
    idle = validation._Candidate("idle", FunctionBackend("idle", None), "fp16", stages=set())
    monkeypatch.setattr(validation._Validation, "extremes", lambda *_: None)
    monkeypatch.setattr(validation._Validation, "simulations", lambda _: [idle])
    return device(sam2)[1]


@pytest.mark.thorough
def test_a_sound_folder_passes_with_no_input(sam2, cli):
    report = cli.json("validate", "--engine", sam2, "--device", "cpu")
    checks = {x["check"] for x in report["checks"]}
    assert {"checksums", "fp16 range", "PyTorch against ONNX Runtime (CPU)"} <= checks
    assert {"the bank on ONNX Runtime (CPU)", "simulated fp16, running free"} <= checks
    assert "simulated fp16 against ONNX Runtime (CPU), at each size" in checks
    assert {"int8 against ONNX Runtime (CPU)", "int8, running free"} <= checks
    (skipped,) = report["not_checked"]
    assert "TensorRT" in skipped


@pytest.mark.thorough
def test_formula_weights_pass_on_a_users_clip_with_drift_not_checked(
    deaott, builds, fish, device, cli
):
    device(deaott)
    sample = ("--video", fish / "clip.mp4", "--mask", fish / "first.png", "--frames", 4)
    table = cli(
        "validate", "--engine", deaott, *sample, "--checkpoint", builds.checkpoint("deaott")
    )
    parts = ("prompter-click", "PyTorch against", "the bank on TensorRT", "All checks passed")
    assert all(x in table for x in parts)
    assert "Not checked: drift of objects 1, 2" in table and "running free" not in table


@pytest.mark.parametrize(
    "memory", [Memory(8, 5, 8), Memory(8, 9999, 0), Memory(2, 1, 2), Memory(12, 1, 6)]
)
def test_the_clip_fills_every_bank_and_writes_over_it(memory, either_family, monkeypatch):
    """The stages are left out; only the bank's policy runs."""
    manifest, overwritten, lengths = read_manifest(either_family), set(), {}
    if manifest.family == "sam2" and not 0 < memory.recent_frames <= 6:
        memory = Memory(8, 1, 6)
    manifest.memory, stage = memory, manifest.networks[0].stages["propagate"]
    if manifest.family == "aot":
        stage.ranges["frames"] = (1, memory.frames, memory.frames)
    else:
        stage.inputs["pointer_ages"].shape[1] = 15 + memory.prompted_frames
        stage.ranges["keys"] = (1, 1, 9999)
    store = Bank.store

    def noting(bank, *arguments):
        before = len(bank)
        store(bank, *arguments)
        lengths[bank] = len(bank)
        if len(bank) == before and arguments[0] in bank.entries and arguments[0].frame < last:
            overwritten.add(bank)

    monkeypatch.setattr(Bank, "store", noting)
    frames, truth = drawn(2, objects=1)
    clip, _ = long_clip.lengthened(Clip(frames, truth[0]), manifest)
    last = len(clip.frames) - 1
    present = dict.fromkeys(("row_areas", "column_areas"), np.ones(1))
    present["labels"] = np.ones(1)
    idle = FunctionBackend(
        "idle", lambda stage: lambda _: {x: y for x, y in present.items() if x in stage.outputs}
    )
    exercise(manifest, manifest.networks[0], idle, clip)
    assert lengths and overwritten == set(lengths)
    fullest = min(memory.frames, memory.recent_frames + memory.prompted_frames)
    assert min(lengths.values()) >= fullest


def test_a_damaged_file_is_named(sam2, cli, tmp_path):
    path = shutil.copytree(sam2, tmp_path / "engine") / "memorize-256x256.gpu.onnx"
    path.write_bytes(path.read_bytes()[:-1] + b"?")
    failure = first_failure(cli, "engine")
    assert (failure["check"], failure["stage"]) == ("checksums", path.name)


@pytest.mark.thorough
def test_wrong_weights_under_a_right_checksum_are_located(sam2, cli, tmp_path):
    def edit(graph):
        planting.change_convolution(graph, lambda weights: weights * 1.1, 3)

    planting.edited(sam2, tmp_path / "engine", "memorize", "cpu", edit)
    failure = first_failure(cli, "engine")
    assert (failure["stage"], failure["where"]) == ("memorize-256x256", "memory")


@pytest.mark.thorough
def test_int8_weights_that_saturate_are_located(sam2, cli, tmp_path):
    """A sum that saturates is too small, as it is with these."""

    def edit(graph):
        for tensor in graph.initializer:
            if tensor.data_type == tensor.INT8:
                planting.change(tensor, lambda weights: weights.clip(-32, 32))

    planting.edited(sam2, tmp_path / "engine", "encode", "int8", edit)
    failure = first_failure(cli, "engine")
    assert failure["check"].startswith("int8 against") and failure["stage"] == "encode-256x256"


@pytest.mark.thorough
def test_a_transposed_window_is_located(deaott, cli, tmp_path):
    def edit(graph):
        (table,) = [x for x in graph.initializer if list(x.dims) == [64 * 225]]
        planting.change(table, lambda x: x.reshape(64, 15, 15).transpose(0, 2, 1).ravel())

    planting.edited(deaott, tmp_path / "engine", "propagate", "cpu", edit)
    assert first_failure(cli, "engine")["stage"] == "propagate-273x305"


@pytest.mark.parametrize("where", ["CPU", "TensorRT"])
@pytest.mark.thorough
def test_a_slot_that_goes_stale_once_the_bank_wraps_is_located(
    where, sam2, cli, request, monkeypatch
):
    kind = HostDevice if where == "CPU" else GpuDevice
    if where == "TensorRT":
        request.getfixturevalue("sam2_on_gpu")
    copy = kind.copy

    def copy_to_each_slot_once(self, target, source):
        written = vars(self).setdefault("written", set())
        if not any(x.address == target.address for x in slots) or target.address not in written:
            copy(self, target, source)
        written.add(target.address)

    def note_slots(track, *arguments):
        make(track, *arguments)
        slots.extend(track.frames.buffers["memory"].rows(n) for n in range(track.frames.capacity))

    make, slots = Track.__init__, []
    monkeypatch.setattr(Track, "__init__", note_slots)
    monkeypatch.setattr(kind, "copy", copy_to_each_slot_once)
    failure = first_failure(cli, sam2)
    assert failure["check"].startswith("the bank on") and where in failure["check"]
    assert failure["stage"] == "propagate-256x256"
    assert failure["where"].startswith("frames")


@pytest.mark.thorough
def test_a_predicted_iou_that_is_off_is_located(sam2, cli, tmp_path):
    def edit(graph):
        planting.add_to_output(graph, "scores", np.float32([0, -0.3]))

    planting.edited(sam2, tmp_path / "engine", "propagate", "gpu", edit)
    failure = first_failure(cli, "engine")
    assert (failure["stage"], failure["where"]) == (
        "propagate-256x256",
        "scores, the predicted IoU",
    )


@pytest.mark.thorough
def test_a_small_object_that_vanishes_on_the_gpu_is_located(sam2, sam2_on_gpu, cli, monkeypatch):
    def without_object_2(inputs):
        outputs = merge(inputs)
        return outputs | {"labels": outputs["labels"] * (outputs["labels"] != 2)}

    frames, truth = drawn(3, objects=1, size=(480, 854))
    frames, mask = np.array(frames), truth[0].copy()
    frames[:, 40:85, 60:105], mask[40:85, 60:105] = (240, 30, 200), 2
    videos.write("clip.mp4", frames)
    write_labels(Path("first.png"), mask)
    merge = sam2_on_gpu.graphs.function(read_manifest(sam2).networks[0].stages["label"])
    monkeypatch.setitem(sam2_on_gpu.graphs._functions, "label-256x256", without_object_2)
    failure = first_failure(cli, sam2, "--video", "clip.mp4", "--mask", "first.png")
    assert failure["check"].startswith("TensorRT against")
    assert (failure["stage"], failure["where"]) == ("label-256x256", "labels, object 2")


@pytest.mark.thorough
def test_a_race_that_shows_only_as_drift_is_located(sam2, sam2_on_gpu, cli, monkeypatch):
    """Every check but the free run waits for the GPU between stages, which hides this fault."""
    upload, read = GpuDevice.upload_frame, GpuDevice.read

    def upload_a_frame_late(self, buffer, array):
        if not vars(self).pop("has_waited", False):
            array, self.late = getattr(self, "late", array), array
        upload(self, buffer, array)

    def read_and_wait(self, buffer):
        self.has_waited = True
        return read(self, buffer)

    monkeypatch.setattr(GpuDevice, "upload_frame", upload_a_frame_late)
    monkeypatch.setattr(GpuDevice, "read", read_and_wait)
    failure = first_failure(cli, sam2)
    assert (failure["check"], failure["where"]) == ("TensorRT, running free", "object 1 on frame 1")


def square(side):
    labels = np.zeros((100, 1000), np.uint8)
    labels[:, :side] = 1
    return labels


@pytest.mark.parametrize(
    ("control", "found", "verdict"),
    [(1000, 960, True), (1000, 940, False), (951, 910, True), (951, 890, False), (700, 1000, None)],
)
def test_drift_is_capped_and_is_not_judged_where_the_cpu_is_unsteady(control, found, verdict):
    first, report = square(1000), Report()
    drift = Drift(Clip([], first), 0, [first, first], [first, square(control)])
    drift.note_unsteady(report)
    drift.judge(report, "free", [first, square(found)], "fp16")
    assert [x.passed for x in report.findings] == ([] if verdict is None else [verdict])
    assert bool(report.not_checked) == (verdict is None)


@pytest.mark.parametrize(
    ("name", "expected", "found"),
    [
        ("scores", [20, 0.9], [20, 0.87]),  # the presence logit's size must not excuse the IoU
        ("scores", [0.5, 0.9], [0.3, 0.9]),
        ("logits", [-30, 0.5], [-30, -0.5]),
        ("memory", [100, *[0.1] * 9999], [100, *[0.2] * 9999]),  # nor one outlier all the rest
    ],
)
def test_each_output_is_held_in_its_own_terms(name, expected, found):
    def holds(values):
        results = measures({name: np.float32(values)}, {name: np.float32(expected)}, "fp16")
        return all(x.error <= x.tolerance for x in results)

    assert holds(np.float16(expected)) and not holds(found)


@pytest.mark.thorough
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


@pytest.mark.parametrize("asks_for_fp32", [False, True])
@pytest.mark.thorough
def test_the_simulation_sums_attention_as_the_built_plan_does(asks_for_fp32, rtx, tmp_path):
    """With equal weights, a sum in fp16 stops growing long before the last of 65,536 keys."""
    inputs = {"query": Tensor([1024, 64], "float"), "memory": Tensor([65536, 64], "float")}
    definition = Definition(
        torch.nn.Identity(),
        lambda x: {"seen": attend(x["query"], x["memory"], x["memory"])},
        inputs,
    )
    traced = trace(definition)
    tidy(traced)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(attention, "suits_plugin", lambda node: False)
        if not asks_for_fp32:
            patch.setattr(lowering, "sum_in_float", lambda model: None)
        model = lowering.for_gpu(traced, definition, "fp16")
    ir.save(model, tmp_path / "graph.onnx")
    stage = Stage("attention", inputs, definition.outputs, "", "graph.onnx")
    arrays = {"query": np.zeros((1024, 64), np.float32), "memory": np.ones((65536, 64), np.float32)}
    seen = rounding.RoundedBackend(tmp_path).function(stage)(arrays)["seen"]
    plan = build_engine(rtx, ir.to_proto(model)).plan
    assert (b"hmma_fp16_traits" not in plan) == asks_for_fp32
    assert np.all(seen == (1 if asks_for_fp32 else 0.5))
