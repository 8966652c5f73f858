"""The AOT models against the outputs of their published code."""

import numpy as np
import pytest
import torch
from PIL import Image

from support import references
from support.running import masks_in
from trt_vos import Engine
from trt_vos.checks.pytorch import pytorch_backend
from trt_vos.checks.rounding import RoundedBackend
from trt_vos.checks.watching import Watched
from trt_vos.engines.folder import read_manifest
from trt_vos.engines.manifest import Manifest, Memory
from trt_vos.export.networks import plan
from trt_vos.jobs.infer import Run
from trt_vos.jobs.request import Request
from trt_vos.model import checkpoints
from trt_vos.runtime.media.images import write_labels

MAIN = ("swinb-aotv3", "deaott")
QUICK = ("deaott",)
THOROUGH = pytest.mark.thorough
EXPORTED = [
    case
    if case in QUICK
    else pytest.param(case, marks=THOROUGH if case.startswith(MAIN) else pytest.mark.slow)
    for case in references.CASES
]
IN_PYTORCH = [x if x in QUICK else pytest.param(x, marks=THOROUGH) for x in references.CASES]


@pytest.mark.parametrize("name", IN_PYTORCH)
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
    references.assert_matches(case, engine.manifest, engine.runner, references.FP32)


@pytest.mark.parametrize("name", EXPORTED)
@pytest.mark.thorough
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
    references.assert_matches(case, engine.manifest, engine.runner, references.FP16)


@pytest.mark.parametrize("name", ["swinb-aotv3", pytest.param("swinb-aotv3.many", marks=THOROUGH)])
def test_infer_holds_all_eight_frames(name, swinb, tmp_path):
    case = references.load(name)
    frames, prompts = tmp_path / "frames", tmp_path / "prompts"
    frames.mkdir()
    prompts.mkdir()
    for index, rgb in enumerate(references.video(case)):
        Image.fromarray(rgb).save(frames / f"{index}.png")
    for index, labels in references.prompts_of(case).items():
        write_labels(prompts / f"{index}.png", labels)
    engine = Engine(swinb, device="cpu")
    manifest, backend = engine.manifest, engine.runner
    teacher = references.Teacher(case)
    engine = Engine(manifest, Watched(backend, teacher))
    Run(engine, Request(str(frames), tmp_path / "out", prompts, forward_only=True)).execute()
    error, share = teacher.scores()
    assert error <= references.FP32[0] and share >= references.FP32[1]
    assert np.array_equal(list(masks_in(tmp_path / "out").values()), case["labels"])


def test_a_wrong_memory_gap_fails_the_comparison(deaott):
    """The first two frames are the same with either gap, so this needs the later ones."""
    engine = Engine(deaott, device="cpu")
    manifest, backend = engine.manifest, engine.runner
    manifest.memory.gap += 1
    error, share = references.teacher_forced(references.load("deaott"), manifest, backend)
    assert error > references.FP16[0] and share < references.FP16[1]
