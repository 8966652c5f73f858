"""The commands that only report: inspect, doctor, bench and the list of models."""

from pathlib import Path

import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode

from standins import cuda_driver
from trt_vos.bench.arithmetic import operations
from trt_vos.engines import requirements
from trt_vos.engines.folder import read_manifest
from trt_vos.model import checkpoints
from trt_vos.model.variants import VARIANTS

ROOT = Path(__file__).parents[2]


def test_inspect_shows_plugins_precisions_and_true_source_lines(deaott, cli):
    (stage,) = cli.json("inspect", "--engine", deaott, "--stage", "propagate")["stages"]
    assert stage["plugins"] == {"LocalCorrelation": 1, "LocalScatter": 1, "MemoryAttention": 2}
    assert {x["precision"] for x in stage["nodes"] if x["operator"] == "Softmax"} == {"f32"}
    scatter = next(x for x in stage["nodes"] if x["operator"] == "LocalScatter")
    file, _, code = scatter["source"].split(":", 2)
    assert "local_scatter" in code
    assert code.strip() in map(str.strip, (ROOT / file).read_text().splitlines())
    assert "= LocalScatter(%" in cli("inspect", "--engine", deaott, "--stage", "propagate")
    assert "choose from" in cli.refuses("inspect", "--engine", deaott, "--stage", "nothing")


def test_doctor_names_the_provider_in_use(cli):
    found = {x["subject"]: x["found"] for x in cli.json("doctor")}
    assert found["provider in use"].startswith(("CPUExecution", "CUDAExecution"))


def test_doctor_finds_clashing_wheels_and_an_old_gpu(cli, monkeypatch):
    cuda_driver.install(monkeypatch, capability=61)
    wheels = {"onnxruntime": "1.30", "onnxruntime-gpu": "1.31"}
    monkeypatch.setattr(requirements, "installed_version", wheels.get)
    problems = {
        x["subject"]: x["remedy"] for x in cli.json("doctor", status=1) if x["status"] == "problem"
    }
    assert "pip uninstall -y onnxruntime onnxruntime-gpu" in problems["ONNX Runtime wheel"]
    assert "--device cpu" in problems["GPU 0"]


@pytest.mark.thorough
def test_bench_reports_stages_frames_and_a_baseline(deaott, cli):
    result = cli.json("bench", "--engine", deaott, "--objects", 12, "--frames", 3, "--warmup", 2)
    assert (result["objects"], result["frames"]) == (12, 3)
    stage = read_manifest(deaott).networks[0].stages["propagate"]
    one_group = operations(deaott, stage, {"frames": result["bank_frames"]})
    assert result["stages"]["propagate"]["gflop"] == pytest.approx(2 * one_group / 1e9)
    assert 0 < result["frame"]["median_ms"] <= result["frame"]["p99_ms"]
    assert result["baseline"]["median_ms"] > 0 and result["peak_memory_mb"] > 50


@pytest.mark.thorough
def test_bench_reports_the_crops(sam2, cli):
    arguments = ("--objects", 3, "--frames", 2, "--warmup", 1, "--no-baseline")
    result = cli.json("bench", "--engine", sam2, *arguments)
    assert 1 <= result["crops"]["looks"] < 2 and result["crops"]["shares"] == {"224": 1}
    assert result["stages"]["propagate"]["gflop"] > 1


def test_operations_are_counted_as_pytorch_counts_them(swinb, builds):
    module = checkpoints.load(builds.checkpoint("swinb-aotv3")).module
    with FlopCounterMode(display=False) as counter:
        module.encode(torch.zeros(1, 3, 272, 304))
    counted = operations(swinb, read_manifest(swinb).networks[0].stages["encode"], {})
    assert counted == pytest.approx(counter.get_total_flops(), rel=0.03)


def test_the_docs_list_the_models_as_the_command_does(cli):
    rows = cli.json("build", "--list-models")
    assert [row["model"] for row in rows] == list(VARIANTS)
    lines = (ROOT / "docs/models.md").read_text().splitlines()
    for row in rows:
        (line,) = [x for x in lines if x.startswith("|") and f"`{row['model']}`" in x]
        assert row["verified by"] in line.lower() and row["CPU s/frame"] > 0
