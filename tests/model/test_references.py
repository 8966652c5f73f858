"""The AOT models against the outputs of their published code."""

import pytest
import torch
from PIL import Image

from support import references
from support.running import masks_in
from trt_vos import Engine, Tracker
from trt_vos.checks.pytorch import pytorch_backend
from trt_vos.checks.rounding import RoundedBackend
from trt_vos.cli import main
from trt_vos.engines.folder import read_manifest
from trt_vos.engines.manifest import Manifest, Memory
from trt_vos.export.networks import plan
from trt_vos.model import checkpoints
from trt_vos.runtime.engine import parts_of
from trt_vos.runtime.media.images import write_labels, write_png

QUICK = ("swinb-aotv3", "deaott")
EXPORTED = [
    case if case.startswith(QUICK) else pytest.param(case, marks=pytest.mark.slow)
    for case in references.CASES
]


@pytest.mark.parametrize("name", references.CASES)
def test_pytorch_matches(name, builds):
    case = references.load(name)
    model = checkpoints.load(builds.checkpoint(case["model"]))
    assert model.variant.name == case["model"]
    memory = Memory(8, case["long_term_gap"], 8)
    stages = plan(model, (case["height"], case["width"]), memory)
    manifest = Manifest(case["model"], "aot", False, "fp32", memory, [stages.network])
    maps = []
    model.module.encoder.register_forward_hook(lambda _, __, result: maps.append(result))
    references.assert_matches(case, manifest, pytorch_backend([stages]), references.FP32)
    for level in range(4) if "encoder0" in case else ():
        c, s = case[f"encoder{level}_stride"]
        expected = torch.from_numpy(case[f"encoder{level}"])
        torch.testing.assert_close(maps[1][level][0, ::c, ::s, ::s], expected, rtol=0, atol=2e-3)


@pytest.mark.parametrize("name", EXPORTED)
def test_onnx_runtime_matches(name, builds):
    case = references.load(name)
    engine = Engine(builds.reference(case["model"]), "onnxruntime", device="cpu")
    references.assert_matches(case, *parts_of(engine), references.FP32)


@pytest.mark.parametrize("name", EXPORTED)
def test_simulated_fp16_matches(name, builds):
    case = references.load(name)
    folder = builds.reference(case["model"])
    references.assert_matches(case, read_manifest(folder), RoundedBackend(folder), references.FP16)


@pytest.mark.gpu
@pytest.mark.parametrize("backend", ["tensorrt", "onnxruntime"])
@pytest.mark.parametrize("name", EXPORTED)
def test_a_gpu_matches(name, backend, builds):
    case = references.load(name)
    engine = Engine(builds.reference(case["model"]), backend, device="cuda")
    references.assert_matches(case, *parts_of(engine), references.FP16)


def shares_of(found, case):
    shares = [(a == b).mean() for a, b in zip(found, case["labels"], strict=True)]
    print(f"{case['model']} running free keeps", *(f"{share:.3%}" for share in shares))
    return shares


def assert_follows_until_a_pixel_flips(shares):
    """While memory holds the reference's own labels, the next frame must match."""
    assert shares[0] == 1
    assert next((share for share in shares if share < 1), 1) >= 0.999


@pytest.mark.parametrize("name", EXPORTED)
def test_the_tracker_running_free_follows_the_reference(name, builds):
    case = references.load(name)
    prompts = dict(zip(case["prompt_frames"], case["prompt_labels"], strict=True))
    with Tracker(Engine(builds.reference(case["model"]), device="cpu")) as tracker:
        found = [tracker.step(x, prompts.get(n)) for n, x in enumerate(references.video(case))]
    assert_follows_until_a_pixel_flips(shares_of(found, case))


@pytest.fixture(scope="module", params=["swinb-aotv3", "swinb-aotv3.many"])
def inferred(request, swinb, tmp_path_factory):
    case = references.load(request.param)
    frames, prompts, out = (tmp_path_factory.mktemp(x) for x in ("frames", "prompts", "out"))
    for index, rgb in enumerate(references.video(case)):
        write_png(frames / f"{index}.png", Image.fromarray(rgb))
    for index, labels in zip(case["prompt_frames"], case["prompt_labels"], strict=True):
        write_labels(prompts / f"{index}.png", labels)
    arguments = ["--engine", swinb, "--video", frames, "--mask", prompts, "--out", out]
    assert main(["infer", *map(str, arguments), "--device", "cpu"]) == 0
    return shares_of(masks_in(out).values(), case)


def test_infer_running_free_follows_the_reference(inferred):
    assert_follows_until_a_pixel_flips(inferred)


@pytest.mark.xfail(reason="formula weights blow one flipped pixel up; see docs/accuracy.md")
def test_infer_running_free_keeps_97_percent_of_every_frame(inferred):
    assert min(inferred) >= 0.97
