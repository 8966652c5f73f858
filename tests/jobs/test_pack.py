from pathlib import Path

import numpy as np
import pytest

from support.running import masks_in
from trt_vos.engines.folder import read_manifest


def infer(cli, folder, fish, out, *more):
    cli(
        "infer",
        fish / "clip.mp4",
        "--engine",
        folder,
        "--mask",
        fish / "first.png",
        "--out",
        out,
        *more,
    )
    return np.array(list(masks_in(out).values()))


def kinds_in(folder):
    return {x.name.partition(".")[2] for x in Path(folder).iterdir()} - {"json", "reference.npz"}


def test_a_folder_for_the_cpu_gives_the_same_masks_and_validates(either_family, fish, cli):
    packed = cli.json("pack", either_family, "--backend", "onnxruntime", "--out", "packed")
    assert packed["bytes"] == sum(x.stat().st_size for x in Path("packed").iterdir())
    assert kinds_in("packed") <= {"cpu.onnx", "int8.onnx", "glue.onnx"}
    whole = infer(cli, either_family, fish, "whole")
    assert np.array_equal(infer(cli, "packed", fish, "small"), whole) and whole.any()
    checks = {x["check"] for x in cli.json("validate", "--engine", "packed")["checks"]}
    assert checks == {"checksums", "onnxruntime against stored PyTorch", "the bank on onnxruntime"}
    assert "packed for onnxruntime" in cli.refuses(
        "serve", "--engine", "packed", "--port", 0, "--backend", "tensorrt"
    )


@pytest.mark.thorough
def test_a_folder_for_tensorrt_has_only_engines_and_a_wrong_one_fails_validate(
    sam2, device, fish, cli
):
    cli("pack", sam2, "--backend", "tensorrt", "--out", "packed")
    assert kinds_in("packed") == {"engine"}
    assert "packed for a GPU" in cli.refuses("validate", "--engine", "packed")
    _, trt = device(sam2)
    assert np.array_equal(infer(cli, "packed", fish, "small"), infer(cli, sam2, fish, "whole"))
    assert cli.json("validate", "--engine", "packed")["passed"]
    stage = read_manifest(sam2).networks[0].stages["memorize"]
    right = trt.graphs.function(stage)
    trt.graphs._functions[stage.name] = lambda x: {n: 1.5 * y for n, y in right(x).items()}
    assert (
        cli.json("validate", "--engine", "packed", status=1)["first_failure"]["stage"] == stage.name
    )


def test_a_folder_for_the_cuda_provider_has_its_graphs_alone(sam2, cli):
    cli("pack", sam2, "--backend", "onnxruntime", "--device", "cuda", "--out", "packed")
    assert kinds_in("packed") <= {"gpu.onnx", "cuda.onnx"}
    assert "packed for onnxruntime on a GPU" in cli.refuses(
        "validate", "--engine", "packed", "--device", "cpu"
    )


def test_packing_replaces_only_a_packed_folder(colours, cli):
    pack = ("pack", colours, "--backend", "onnxruntime", "--out")
    before = sorted(colours.iterdir())
    assert "would be lost" in cli.refuses(*pack, colours) and sorted(colours.iterdir()) == before
    cli(*pack, "packed")
    Path("packed/notes.txt").write_text("mine")
    cli(*pack, "packed")
    assert Path("packed/notes.txt").read_text() == "mine"
    assert "holds no engines" in cli.refuses("pack", colours, "--backend", "tensorrt", "--out", "x")
    for command in (
        ("pack", "packed", *pack[2:], "x"),
        ("inspect", "--engine", "packed"),
        ("build", "--from", "packed"),
    ):
        assert "is packed" in cli.refuses(*command)
