"""Real engines from TensorRT-RTX's builder, and the folder that holds them."""

import json
import operator
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

from support.running import drawn, files_in
from trt_vos import Engine, InputError, Tracker, TrtVosError
from trt_vos.checks.report import Finding, Report
from trt_vos.engines import builder, tensorrt_api
from trt_vos.engines.folder import read_manifest, replacing
from trt_vos.engines.toolchain import choose_toolchain
from trt_vos.jobs import build, exporting
from trt_vos.model.variants import VARIANTS

pytestmark = pytest.mark.usefixtures("rtx")
slow = pytest.mark.slow


def plugin_layers(folder):
    stages = read_manifest(folder).networks[0].stages
    return {
        role: len(x.engine.plugin_layers) for role, x in stages.items() if x.engine.plugin_layers
    }


def assert_is_whole(folder):
    manifest = read_manifest(folder)
    assert manifest.precision == "fp16"
    assert all((folder / stage.engine.name).stat().st_size > 1000 for stage in manifest.stages())
    assert manifest.engine_side == 4096
    assert max(stage.engine.activation_bytes for stage in manifest.stages()) < 1.5e9
    weights = onnx.load(folder / manifest.networks[0].stages["encode"].gpu_graph).graph.initializer
    assert max(weights, key=lambda x: len(x.raw_data)).data_type == onnx.TensorProto.FLOAT16


def assert_holds_no_scores(folder, heads=1):
    """`propagate` needs less memory than the scores of a frame against its bank would, in fp16."""
    network = read_manifest(folder).networks[0]
    scores = 2 * heads * 8 * (network.height * network.width // 256) ** 2
    activations = network.stages["propagate"].engine.activation_bytes
    print(f"{folder.name}: {activations >> 20} MB; scores {scores >> 20} MB")
    assert activations < scores


@pytest.mark.thorough
def test_every_stage_of_both_models_has_an_fp16_engine(swinb, sam2_default):
    assert_is_whole(swinb)
    assert_is_whole(sam2_default)
    assert plugin_layers(swinb) == {"reference": 13, "propagate": 16}


def assert_sums_in_fp32(folder, has_tensorrt_attention=True):
    """A plan holds its kernels' source and its products' settings as text."""
    plans = b"".join(path.read_bytes() for path in folder.glob("*.engine"))
    attention_sums = set(re.findall(rb"hmma_(\w+)_traits", plans))
    assert attention_sums == ({b"fp32"} if has_tensorrt_attention else set())
    assert set(re.findall(rb"\n *tf32=(\d)", plans)) == {b"0"}
    # The rest are 1x1 convolutions, whose type of sum cannot be chosen.
    products = re.findall(rb"accumulation_type=(\d).*layers=(.*)", plans)
    assert {kind for kind, layers in products if b"from_conv" not in layers} == {b"2"}


@pytest.mark.thorough
def test_attention_and_matrix_products_sum_in_fp32(swinb, deaott, sam2_default):
    for folder in (swinb, deaott, sam2_default):
        assert_sums_in_fp32(folder)


@pytest.mark.thorough
def test_max_side_raises_the_limit_and_from_keeps_a_folders_own(sam2, cli):
    cli("build", "--from", sam2, "--max-side", 8192, "--out", "large")
    cli("build", "--from", "large")
    small, large = (read_manifest(Path(x)) for x in (sam2, "large"))
    sizes = [x.networks[0].stages["crop"].engine.activation_bytes for x in (small, large)]
    assert large.engine_side == 8192 and sizes[1] > 1.5 * sizes[0]


@pytest.mark.thorough
def test_sam2s_attention_is_the_plugin_and_its_weights_are_stored_once(sam2_default):
    assert plugin_layers(sam2_default) == {"propagate": 8}
    stages = read_manifest(sam2_default).networks[0].stages
    for stage in (stages["encode"], stages["propagate"]):
        files = (sam2_default / x for x in (stage.engine.name, stage.gpu_graph))
        assert operator.truediv(*(x.stat().st_size for x in files)) < 1.5


@slow
@pytest.mark.parametrize(
    ("model", "size"),
    [
        ("swinb-aotv3", "1088x1088"),
        ("swinb-deaotl", "480x848"),
        *((x, "481x849") for x in ("r50-aotv3", "r50-deaotl", "deaott", "r50-aotl", "aott")),
    ],
)
def test_each_aot_model_builds_at_full_size_with_plugins(model, size, builds):
    arguments = ("--model", model, "--random-weights", "--no-prompter", "--size", size)
    folder = builds.folder(f"{model}-{size}", *arguments)
    assert_is_whole(folder)
    assert plugin_layers(folder)["propagate"] >= 3 * VARIANTS[model].blocks
    assert_holds_no_scores(folder, heads=8)
    # The plugins do all attention but that of Swin's windows.
    assert_sums_in_fp32(folder, has_tensorrt_attention=model.startswith("swinb"))


def test_no_tensor_of_local_attention_grows_with_the_square_of_the_image(swinb):
    stage = read_manifest(swinb).networks[0].stages["propagate"]
    graph = onnx.shape_inference.infer_shapes(onnx.load(swinb / stage.cpu_graph)).graph
    tokens = 34 * 38
    shapes = [[size.dim_value for size in x.type.tensor_type.shape.dim] for x in graph.value_info]
    assert any(tokens in shape for shape in shapes)
    assert not any(shape.count(tokens) > 1 for shape in shapes)


def test_a_second_build_changes_nothing(sam2, cli):
    stamps = {path: path.stat().st_mtime_ns for path in sam2.iterdir()}
    assert not cli.json("build", "--size", "256x256", "--no-detector", "--out", sam2)["built"]
    assert stamps == {path: path.stat().st_mtime_ns for path in sam2.iterdir()}


@pytest.mark.thorough
def test_from_rebuilds_without_pytorch_and_no_plugins_leaves_them_out(deaott, tmp_path):
    # The Python of conda-forge has no os.memfd_create.
    script = "import os, sys; sys.modules['torch'] = None; vars(os).pop('memfd_create', None)"
    script += "; from trt_vos.cli import main; exit(main())"
    arguments = ["build", "--from", deaott, "--no-plugins", "--out", tmp_path / "plain"]
    subprocess.run([sys.executable, "-c", script, *arguments], check=True)
    assert plugin_layers(deaott) and not plugin_layers(tmp_path / "plain")
    assert b"LocalScatter" in next(deaott.glob("propagate*.engine")).read_bytes()
    assert_is_whole(tmp_path / "plain")
    assert_sums_in_fp32(tmp_path / "plain")


def test_without_tensorrt_the_build_is_onnx_alone_and_says_so(sam2, cli, monkeypatch, tmp_path):
    monkeypatch.setattr(tensorrt_api, "is_installed", lambda target: False)
    cli("build", "--from", sam2, "--out", "alone")
    assert "no engines are built" in cli.err and not list(tmp_path.glob("alone/*.engine"))
    assert Engine("alone").backend == "onnxruntime"
    assert "pip install" in cli.refuses("build", "--target", "tensorrt")


def test_a_failed_build_leaves_the_earlier_folder(sam2, cli, monkeypatch, tmp_path):
    def fail(*_, **__):
        raise TrtVosError("out of memory")

    before = files_in(shutil.copytree(sam2, tmp_path / "engines/sam2"))
    monkeypatch.setattr(builder, "build_engine", fail)
    assert "encode-256x256: out of" in cli.refuses("build", "--from", "engines/sam2", status=1)
    assert files_in("engines/sam2") == before


@pytest.mark.parametrize("has_earlier", [False, True])
@pytest.mark.thorough
def test_a_failed_build_keeps_the_export_for_the_next(
    has_earlier, sam2, cli, monkeypatch, tmp_path
):
    def fail(*_, **__):
        raise TrtVosError("out of memory")

    def copy_as_export(folder, manifest, *_):
        exports.append(folder)
        manifest.networks = read_manifest(sam2).networks
        for stage in manifest.stages():
            stage.engine = None
        for path in [*sam2.glob("*.onnx"), *sam2.glob("*.npz")]:
            shutil.copy(path, folder)

    exports, out = [], tmp_path / "build/sam2.1-tiny"
    before = files_in(shutil.copytree(sam2, out)) if has_earlier else None
    arguments = ("build", "--size", "256x256", "--memory-gap", 2, "--no-detector")
    monkeypatch.setattr(exporting, "add_networks", copy_as_export)
    with monkeypatch.context() as patch:
        patch.setattr(builder, "build_engine", fail)
        kept = re.search(r"kept in (\S+),", cli.refuses(*arguments, status=1))[1]
    assert Engine(kept).backend == "onnxruntime"
    assert not has_earlier or files_in(out) == before
    cli(*arguments)
    assert len(exports) == 1 and read_manifest(out).memory.gap == 2
    assert [x for x in out.parent.iterdir() if x.is_dir()] == [out]
    assert_is_whole(out)


@pytest.mark.thorough
def test_turing_gets_engines_of_its_own(either_family, device, tmp_path):
    out = tmp_path / "turing"
    driver, trt = device(either_family, capability=75)
    with pytest.raises(InputError, match=r"are for sm_80 and later.*build --from"):
        Engine(either_family, "tensorrt")
    trt.folder = build.rebuild(either_family, out, choose_toolchain(None)).folder
    frames, truth = drawn(1)
    with Tracker(out, "tensorrt") as tracker:
        assert np.array_equal(tracker.step(frames[0], truth[0]), truth[0])
    assert_sums_in_fp32(out)
    driver.gpus = [("Later GPU", 86)]
    with pytest.raises(InputError, match="are for sm_75"):
        Engine(out, "tensorrt")


@pytest.mark.thorough
def test_the_advice_to_rebuild_for_a_second_gpu_works(deaott, device, cli, monkeypatch, tmp_path):
    def validate(folder, checkpoint, device):
        validated.append(device)
        return Report()

    folder, validated = shutil.copytree(deaott, tmp_path / "engine"), []
    _, trt = device(folder, is_rtx=False, others=[("Second GPU", 90)])
    monkeypatch.setattr(tensorrt_api, "is_installed", lambda target: True)
    monkeypatch.setattr(trt, "__version__", "11.4.0", raising=False)
    monkeypatch.setattr("trt_vos.checks.validation.validate", validate)
    cli("build", "--from", folder)
    with pytest.raises(InputError, match="built for Stand-in GPU") as refusal:
        Engine(folder, device="cuda:1")
    trt.built_on.clear()
    cli(*re.search(r"`trt-vos (.*)`", str(refusal.value))[1].split())
    assert Engine(folder, device="cuda:1").backend == "tensorrt"
    assert trt.built_on == {1} and validated == ["cuda:0", "cuda:1"]


def test_engines_that_failed_their_checks_are_checked_again_until_they_pass(
    sam2, device, cli, monkeypatch, tmp_path
):
    def validate(folder, checkpoint, device):
        report = Report()
        report.add(Finding("a check", "encode", "coarse", errors.pop(0), 1))
        return report

    errors, folder = [2, 2, 0], shutil.copytree(sam2, tmp_path / "engine")
    device(folder)
    monkeypatch.setattr("trt_vos.checks.validation.validate", validate)
    arguments = ("build", "--size", "256x256", "--no-detector", "--out", folder)
    for status in (1, 1, 0, 0):
        assert ("up to date" in cli(*arguments, status=status)) == (not status)
    assert not errors


def test_a_folder_of_other_files_is_never_replaced(sam2, cli, tmp_path):
    (tmp_path / "thesis.txt").write_text("mine")
    assert "not an engine folder" in cli.refuses("build", "--from", sam2, "--out", tmp_path)
    with replacing(tmp_path / "new"):
        assert "another command is writing" in cli.refuses("build", "--from", sam2, "--out", "new")


def test_only_code_and_not_its_comments_decides_a_rebuild(tmp_path):
    def read(text):
        (tmp_path / "a.py").write_text(text)
        return build._without_prose(tmp_path / "a.py")

    plain = read("def f():\n    return 1\n")
    assert read('"""A module."""\n\n\ndef f():\n    """Does."""\n    return (1)  # why\n') == plain
    assert read("def f():\n    return 2\n") != plain


@pytest.mark.parametrize(
    "damage",
    [
        lambda x: x.pop("memory"),
        lambda x: x.update(networks=[]),
        lambda x: x.update(family="aot"),
        lambda x: x["memory"].update(gap=0),
        lambda x: x.update(batch=0),
        lambda x: x["networks"][0].update(height=0),
        lambda x: x["networks"][0].update(crops=[256, 128]),
        lambda x: x["networks"][0]["stages"].pop("paste"),
        lambda x: x["networks"][0]["stages"]["propagate"].update(ranges={}),
        lambda x: x["networks"][0]["stages"]["encode"].update(cpu_graph="../x.onnx"),
    ],
)
def test_a_damaged_manifest_gets_one_message(damage, colours, tmp_path):
    manifest = json.loads((colours / "manifest.json").read_text())
    damage(manifest)
    (tmp_path / "manifest.json").write_text(json.dumps(manifest))
    with pytest.raises(InputError, match=r"manifest.json is damaged \(.*\); copy the folder"):
        Engine(tmp_path)


def newer(folder):
    path = folder / "manifest.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format": 99}))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda x: (x / "manifest.json").unlink(), "not an engine folder"),
        (lambda x: (x / "manifest.json").write_text('{"format": 1'), "is damaged"),
        (newer, "newer trt-vos"),
        (lambda x: (x / "encode-256x256.int8.onnx").unlink(), "is missing"),
        (lambda x: (x / "propagate-256x256.int8.onnx").write_bytes(b"\0"), "checksum"),
    ],
)
def test_a_damaged_folder_gets_one_message(damage, message, sam2, fish, cli, tmp_path):
    damage(shutil.copytree(sam2, tmp_path / "engine"))
    arguments = ("--video", fish / "clip.mp4", "--mask", fish / "first.png", "--device", "cpu")
    assert message in cli.refuses("infer", "--engine", "engine", *arguments)
