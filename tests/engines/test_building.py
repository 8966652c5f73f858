"""Real engines from TensorRT-RTX's builder, and the folder that holds them."""

import json
import math
import shutil
import subprocess
import sys

import onnx
import pytest

from support.running import files_in
from trt_vos import Engine, TrtVosError
from trt_vos.engines import builder
from trt_vos.engines.folder import read_manifest, replacing
from trt_vos.model.variants import VARIANTS
from trt_vos.plugins import tensorrt_api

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
    weights = onnx.load(folder / manifest.networks[0].stages["encode"].gpu_graph).graph.initializer
    assert max(weights, key=lambda x: len(x.raw_data)).data_type == onnx.TensorProto.FLOAT16


def largest_scores(folder, stage):
    """The bytes, in fp16, of the largest matrix of attention scores in a stage."""
    graph = onnx.shape_inference.infer_shapes(onnx.load(folder / stage.gpu_graph)).graph
    results = {node.output[0] for node in graph.node if node.op_type == "Softmax"}
    shapes = [x.type.tensor_type.shape.dim for x in graph.value_info if x.name in results]
    return 2 * max(math.prod(size.dim_value for size in shape) for shape in shapes)


def assert_is_fused(folder, roles):
    for role in roles:
        stage = read_manifest(folder).networks[0].stages[role]
        scores = largest_scores(folder, stage)
        print(f"{stage.name}: {stage.engine.activation_bytes >> 20} MB; scores {scores >> 20} MB")
        assert stage.engine.activation_bytes < scores


def test_every_stage_of_both_models_has_an_fp16_engine(swinb, sam2_default):
    assert_is_whole(swinb)
    assert_is_whole(sam2_default)
    assert plugin_layers(swinb) == {"reference": 6, "propagate": 8}


def test_sam2s_attention_is_fused(sam2_default):
    assert_is_fused(sam2_default, ["propagate"])


@slow
@pytest.mark.parametrize(
    ("model", "size"),
    [
        ("swinb-aotv3", "1088x1088"),
        ("swinb-deaotl", "480x848"),
        *((x, "481x849") for x in ("r50-aotv3", "r50-deaotl", "deaott", "r50-aotl", "aott")),
    ],
)
def test_each_aot_model_builds_at_full_size_with_plugins_and_fused_attention(model, size, builds):
    arguments = ("--model", model, "--random-weights", "--no-prompter", "--size", size)
    folder = builds.folder(f"{model}-{size}", *arguments)
    assert_is_whole(folder)
    assert plugin_layers(folder)["propagate"] == 2 * VARIANTS[model].blocks
    assert_is_fused(folder, ["propagate"])


def test_no_tensor_of_local_attention_grows_with_the_square_of_the_image(swinb):
    stage = read_manifest(swinb).networks[0].stages["propagate"]
    graph = onnx.shape_inference.infer_shapes(onnx.load(swinb / stage.cpu_graph)).graph
    tokens = 34 * 38
    shapes = [[size.dim_value for size in x.type.tensor_type.shape.dim] for x in graph.value_info]
    assert any(tokens in shape for shape in shapes)
    assert not any(shape.count(tokens) > 1 for shape in shapes)


def test_a_second_build_changes_nothing(sam2, cli):
    stamps = {path: path.stat().st_mtime_ns for path in sam2.iterdir()}
    assert not cli.json("build", "--size", "256x256", "--out", sam2)["built"]
    assert stamps == {path: path.stat().st_mtime_ns for path in sam2.iterdir()}


def test_from_rebuilds_without_pytorch_and_no_plugins_leaves_them_out(deaott, tmp_path):
    script = "import sys; sys.modules['torch'] = None; from trt_vos.cli import main; exit(main())"
    arguments = ["build", "--from", deaott, "--no-plugins", "--out", tmp_path / "plain"]
    subprocess.run([sys.executable, "-c", script, *arguments], check=True)
    assert plugin_layers(deaott) and not plugin_layers(tmp_path / "plain")
    assert b"LocalScatter" in next(deaott.glob("propagate*.engine")).read_bytes()
    assert_is_whole(tmp_path / "plain")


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


def test_a_folder_of_other_files_is_never_replaced(sam2, cli, tmp_path):
    (tmp_path / "thesis.txt").write_text("mine")
    assert "not an engine folder" in cli.refuses("build", "--from", sam2, "--out", tmp_path)
    with replacing(tmp_path / "new"):
        assert "another build" in cli.refuses("build", "--from", sam2, "--out", "new")


def newer(folder):
    path = folder / "manifest.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format": 2}))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda x: (x / "manifest.json").unlink(), "not an engine folder"),
        (lambda x: (x / "manifest.json").write_text('{"format": 1'), "is damaged"),
        (newer, "newer trt-vos"),
        (lambda x: (x / "encode-256x256.cpu.onnx").unlink(), "is missing"),
        (lambda x: (x / "propagate-256x256.cpu.onnx").write_bytes(b"\0"), "checksum"),
    ],
)
def test_a_damaged_folder_gets_one_message(damage, message, sam2, fish, cli, tmp_path):
    damage(shutil.copytree(sam2, tmp_path / "engine"))
    arguments = ("--video", fish / "clip.mp4", "--mask", fish / "first.png", "--device", "cpu")
    assert message in cli.refuses("infer", "--engine", "engine", *arguments)
