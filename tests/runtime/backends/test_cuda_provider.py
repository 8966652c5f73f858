"""The ONNX Runtime back end's code for CUDA, against a stand-in for the provider."""

import math

import numpy as np
import onnx
import pytest

from standins import cuda_driver, onnxruntime_cuda
from support import references
from support.running import box_of, drawn, iou, masks_in
from trt_vos import Engine, Tracker
from trt_vos.engines.folder import read_manifest
from trt_vos.runtime.backends.onnxruntime import OnnxRuntimeBackend


@pytest.fixture
def provider(monkeypatch):
    return onnxruntime_cuda.install(monkeypatch, cuda_driver.install(monkeypatch))


def test_infer_tracks_without_tf32_and_prints_only_json(sam2, provider, fish, cli):
    clip = ("--video", fish / "clip.mp4", "--mask", fish / "first.png")
    cli.json("infer", "--engine", sam2, *clip, "--backend", "onnxruntime", "--device", "cuda")
    assert all(iou(masks_in("clip-vos")["00005"] == x, drawn(6)[1][5] == x) > 0.8 for x in (1, 2))
    assert {settings["use_tf32"] for _, settings in provider.sessions} == {0}
    assert str(sam2 / "propagate-256x256.cuda.onnx") in dict(provider.sessions)


@pytest.mark.parametrize("backend", ["onnxruntime", "tensorrt"])
@pytest.mark.thorough
def test_every_object_gets_its_own_results_as_on_the_cpu(backend, sam2, device, monkeypatch):
    """Six objects make a batch and two single calls. The last one lies on top of the first."""
    frames, truth = drawn(3, objects=5, size=(240, 427))
    left, _, right, _ = box_of(truth[0] == 1)
    front = truth[0] == 1
    front[:, : (left + right) // 2] = False

    def results(engine):
        with Tracker(engine) as tracker:
            tracker.step(frames[0], truth[0])
            tracker.step(frames[0], front * np.uint8(6))
            for rgb in frames[1:]:
                tracker.step(rgb)
            return {x: (y > 127, tracker.confidence[x]) for x, y in tracker.soft_masks().items()}

    manifest = read_manifest(sam2)
    expected = results(Engine(manifest, OnnxRuntimeBackend(sam2, manifest, None)))
    provider = onnxruntime_cuda.install(monkeypatch, device(sam2)[0])
    found = results(Engine(sam2, backend, device="cuda"))
    assert list(found) == [1, 2, 3, 4, 5, 6] and not provider.replanned
    for (mask, confidence), (true_mask, true_confidence) in zip(
        found.values(), expected.values(), strict=True
    ):
        assert iou(mask, true_mask) > 0.95 and confidence == pytest.approx(
            true_confidence, abs=0.01
        )


@pytest.mark.parametrize(
    "name", ["deaott", pytest.param("swinb-aotv3", marks=pytest.mark.thorough)]
)
def test_its_graphs_match_the_published_code(name, builds, request):
    folder = builds.reference(name)  # a build beside the stand-in GPU would try to validate on it
    request.getfixturevalue("provider")
    engine = Engine(folder, "onnxruntime", device="cuda")
    references.assert_matches(
        references.load(name), engine.manifest, engine.runner, references.FP16
    )


@pytest.mark.thorough
def test_its_graphs_hold_no_large_score_matrix(sam2_default):
    for stage in read_manifest(sam2_default).stages():
        graph = onnx.load(sam2_default / (stage.cuda_graph or stage.gpu_graph)).graph
        results = {node.output[0] for node in graph.node if node.op_type == "Softmax"}
        shapes = [x.type.tensor_type.shape.dim for x in graph.value_info if x.name in results]
        assert len(shapes) == len(results)
        for shape in shapes:
            most = {name: limits[2] for name, limits in stage.ranges.items()}
            # A size that varies is a formula, such as "columns*rows".
            assert math.prod(x.dim_value or eval(x.dim_param, most) for x in shape) < 2**24


def test_a_missing_cudnn_is_found_before_the_first_frame(sam2, provider, cli):
    provider.has_cudnn = False
    (item,) = [x for x in cli.json("doctor") if x["subject"] == "provider in use"]
    assert "libcudnn" in item["found"] and "[cuda]" in item["remedy"]
    description = Engine(sam2, "onnxruntime").description
    assert "on the CPU" in description and "libcudnn" in description


def test_a_cuda_12_driver_is_told_that_the_provider_needs_13(sam2, provider):
    provider.driver.version = 12080
    assert "needs CUDA 13.0" in Engine(sam2, "onnxruntime").description and not provider.sessions
