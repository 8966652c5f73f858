"""The real detector, and others of its form."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from PIL import Image

from support.running import iou
from trt_vos import InputError, track
from trt_vos.checks.functions import cpu_function
from trt_vos.checks.tolerances import measures
from trt_vos.engines.folder import read_manifest
from trt_vos.engines.manifest import Manifest, Memory
from trt_vos.jobs import build, exporting
from trt_vos.model.downloads import detector_files

SMALL = {"hidden_size": 32, "num_attention_heads": 2, "num_hidden_layers": 1}


def yolos():
    sizes = {"image_size": [64, 96], "intermediate_size": 32, "num_detection_tokens": 5}
    return transformers.YolosConfig(**SMALL, **sizes)


def conditional_detr():
    """It scores each class by itself."""
    resnet = transformers.ResNetConfig(depths=[1], hidden_sizes=[16], out_indices=[1])
    layers = {"encoder_layers": 1, "decoder_layers": 1, "d_model": 256, "num_queries": 5}
    return transformers.ConditionalDetrConfig(backbone_config=resnet, **layers)


@pytest.mark.thorough
@pytest.mark.parametrize("kind", [yolos, pytest.param(conditional_detr, marks=pytest.mark.slow)])
def test_another_detector_exports_with_its_own_classes_and_input(kind, tmp_path, monkeypatch):
    monkeypatch.setenv("TRT_VOS_CACHE", str(tmp_path / "cache"))
    torch.manual_seed(0)
    config = kind()
    config.id2label = {0: "cell", 1: "nucleus"}
    model = transformers.AutoModelForObjectDetection.from_config(config).eval()
    model.save_pretrained(tmp_path / "lab")
    preprocessing = {
        "size": {"height": 64, "width": 96},
        "image_mean": [0.5] * 3,
        "image_std": [0.5] * 3,
    }
    (tmp_path / "lab/preprocessor_config.json").write_text(json.dumps(preprocessing))
    manifest = Manifest("none", "sam2", False, "fp16", Memory(8, 1, 6), [], versions={"code": ""})
    exporting.add_detector(tmp_path, manifest, detector_files(str(tmp_path / "lab")))
    assert manifest.detector.classes == ["cell", "nucleus"]
    image = torch.rand(1, 3, 64, 96)
    graph = tmp_path / manifest.detector.stages["detect"].cpu_graph
    found = cpu_function(str(graph))({"image": image.numpy()})
    with torch.no_grad():
        expected = model(2 * image - 1)
    probabilities = (
        expected.logits.softmax(2)[..., :2] if kind is yolos else expected.logits.sigmoid()
    )
    np.testing.assert_allclose(found["probabilities"], probabilities[0], atol=1e-4)
    np.testing.assert_allclose(found["boxes"], expected.pred_boxes[0], atol=1e-4)


def test_a_model_that_is_no_detector_is_refused(tmp_path, monkeypatch):
    monkeypatch.setenv("TRT_VOS_CACHE", str(tmp_path / "cache"))
    transformers.ViTModel(transformers.ViTConfig(**SMALL)).save_pretrained(tmp_path)
    with pytest.raises(InputError, match=r"has no preprocessor_config\.json"):
        detector_files(str(tmp_path))
    (tmp_path / "preprocessor_config.json").write_text("{}")
    manifest = Manifest("none", "sam2", False, "fp16", Memory(8, 1, 6), [], versions={"code": ""})
    with pytest.raises(InputError, match="does not load as a `transformers` detector"):
        exporting.add_detector(tmp_path, manifest, detector_files(str(tmp_path)))


def test_with_no_network_a_build_goes_on_without_the_default_detector(sam2, cli, monkeypatch):
    def offline(source):
        raise InputError(f"cannot download the detector {source}")

    monkeypatch.setattr(build, "detector_files", offline)
    arguments = ("build", "--size", "256x256", "--out", sam2)
    assert not cli.json(*arguments)["built"] and "warning: the folder gets no detector" in cli.err
    assert "lab/cells" in cli.refuses(*arguments, "--detector", "lab/cells")


def test_validation_holds_sure_boxes_still_and_lets_unsure_ones_move():
    expected = {"probabilities": np.zeros((9, 2)), "boxes": np.full((9, 4), 0.5)}
    expected["probabilities"][0, 1] = 0.99

    def fails(name, rows, precision="fp16"):
        found = {key: x.copy() for key, x in expected.items()}
        found[name][rows] += 0.03
        return any(x.error > x.tolerance for x in measures(found, expected, precision))

    for name in expected:
        assert fails(name, 0) and fails(name, slice(1, 9)) and fails(name, 1, "fp32")
        assert not fails(name, 1)


@pytest.mark.thorough
def test_the_default_detector_has_cocos_80_classes_and_its_attention_no_mask(sam2_default):
    detector = read_manifest(sam2_default).detector
    assert len(detector.classes) == 80 and {"person", "hair drier"} <= {*detector.classes}
    assert len(detector.stages["detect"].engine.plugin_layers) == 6  # those of the encoder


def schoolgirls(shared, kind, part):
    paths = sorted(Path(shared, "clips/davis-more", kind, "480p/schoolgirls").iterdir())
    return [np.ascontiguousarray(np.asarray(Image.open(x))[:, part]) for x in paths]


@pytest.mark.thorough
def test_a_person_who_walks_in_is_picked_up_and_tracked_back(sam2_default, shared):
    frames, truth = (
        schoolgirls(shared, x, np.s_[240:])[9:19:3] for x in ("JPEGImages", "Annotations")
    )
    results = list(track(frames, sam2_default, detect="person", detect_every=3))
    assert list(results[-1].objects) == [1, 2]
    assert all(iou(results[n].labels == 2, truth[n] == 1) > 0.8 for n in (2, 3))


@pytest.mark.slow
def test_each_schoolgirl_keeps_one_id(sam2_default, shared):
    frames, truth = (schoolgirls(shared, x, np.s_[:]) for x in ("JPEGImages", "Annotations"))
    owners = set()
    for result, labels in zip(track(frames, sam2_default, detect="person"), truth, strict=True):
        owners |= {(x, np.bincount(result.labels[labels == x]).argmax()) for x in (1, 3, 5, 7)}
    assert len(result.objects) == len(owners) == len({found for _, found in owners}) == 4
