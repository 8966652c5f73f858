"""SAM 2.1 checkpoints as Meta's repository saves them, and weights named by a Hugging Face id."""

import numpy as np
import pytest
import torch

from support import metas_format
from trt_vos import InputError, Prompt, Tracker
from trt_vos.checks.pytorch import pytorch_backend
from trt_vos.checks.watching import Watched
from trt_vos.engines.manifest import Manifest, Memory
from trt_vos.export.networks import plan
from trt_vos.jobs import exporting
from trt_vos.model import checkpoints, downloads
from trt_vos.runtime.engine import Engine


@pytest.fixture(scope="module")
def state():
    return metas_format.state_dict()


def saved(folder, state):
    """With what Meta's trainer keeps beside the weights."""
    extras = {"optimizer": {"state": {}}, "epoch": 40, "steps": {"train": 9}, "time_elapsed": 1.5}
    torch.save({"model": state, **extras}, folder / "checkpoint.pt")
    return folder / "checkpoint.pt"


def errors_against_metas_code(path):
    model, memory, logits = checkpoints.load(path), Memory(8, 1, 6), []
    stages = plan(model, (metas_format.SIDE,) * 2, memory)
    manifest = Manifest(model.variant.name, "sam2", False, "fp32", memory, [stages.network])

    def keep(step):
        if "logits" in step.outputs:
            logits.append(step.outputs["logits"].reshape(-1, 64, 64)[0])

    engine = Engine(manifest, Watched(pytorch_backend([stages]), keep))
    frames, mask = metas_format.clip()
    with Tracker(engine) as tracker:
        for index, rgb in enumerate(frames[:3]):
            tracker.step(rgb, None if index else mask)
    # Meta's code moves each coordinate to its pixel's centre.
    box, point, negative = (
        tuple(np.add(x, 0.5))
        for x in (metas_format.BOX, metas_format.POINT, metas_format.NEGATIVE_POINT)
    )
    with Tracker(engine) as tracker:
        tracker.step(frames[0], prompts=[Prompt(1, [point], [negative], box)])
    expected = metas_format.outputs()
    return np.abs(logits[:2] - expected["tracked"]).max(), np.abs(
        logits[2] - expected["clicked"]
    ).max()


def test_a_training_checkpoint_gives_the_logits_of_metas_code(state, tmp_path):
    tracked, clicked = errors_against_metas_code(saved(tmp_path, state))
    print(f"tracked within {tracked:.2g}, clicked within {clicked:.2g}")
    assert max(tracked, clicked) < 2e-4


def test_that_comparison_notices_two_swapped_tensors(state, tmp_path):
    first, second = (f"obj_ptr_proj.layers.{n}.weight" for n in (1, 2))
    swapped = state | {first: state[second], second: state[first]}
    assert errors_against_metas_code(saved(tmp_path, swapped))[0] > 2e-3


def test_half_precision_weights_load(state, tmp_path):
    model = checkpoints.load(saved(tmp_path, {key: x.bfloat16() for key, x in state.items()}))
    assert {x.dtype for x in model.module.parameters()} == {torch.float32}


@pytest.mark.parametrize(
    ("dropped", "added", "message"),
    [
        ("sam_prompt_encoder.point_embeddings.2", "", "sam2.1-tiny.*point_embed.weight is missing"),
        (("no_obj_embed_spatial", "obj_ptr_tpos_proj"), "", "holds SAM 2.0"),
        ("nothing", "image_encoder.trunk.blocks.0.attn.lora_a", "lora_a is unknown"),
    ],
)
def test_a_checkpoint_of_another_network_is_refused(state, dropped, added, message, tmp_path):
    changed = {key: x for key, x in state.items() if not key.startswith(dropped)}
    with pytest.raises(InputError, match=message):
        checkpoints.load(saved(tmp_path, changed | ({added: torch.ones(1)} if added else {})))


def test_the_id_of_a_published_model_names_that_model(sam2, cli):
    result = cli.json(
        "build",
        "--model",
        "facebook/sam2.1-hiera-tiny",
        "--size",
        "256x256",
        "--no-detector",
        "--out",
        sam2,
    )
    assert (result["model"], result["built"]) == ("sam2.1-tiny", False)


@pytest.mark.thorough
def test_another_id_brings_its_own_weights(state, cli, tmp_path, monkeypatch):
    def stop(folder, manifest, model, sizes, crops):
        weights = model.module.no_object_pointer
        raise InputError(f"{folder.parent.name}: {torch.equal(weights, state['no_obj_ptr'])}")

    path, files = saved(tmp_path, state), ["README.md", "tuned.pt"]
    monkeypatch.setattr("huggingface_hub.list_repo_files", lambda _: files)
    monkeypatch.setattr("huggingface_hub.hf_hub_download", lambda _, name: {"tuned.pt": path}[name])
    monkeypatch.setattr(exporting, "add_networks", stop)
    assert "lab-cells.trt-vos-draft: True" in cli.refuses("build", "--model", "lab/cells")
    files.append("early.pt")
    assert "2 checkpoints: tuned.pt, early.pt" in cli.refuses("build", "--model", "lab/cells")
    assert "--checkpoint" in cli.refuses("build", "--model", "runs/tuned.pt")


def test_an_id_that_cannot_be_fetched_never_gives_stock_weights(monkeypatch):
    def unreachable(_):
        raise ConnectionError

    monkeypatch.setattr("huggingface_hub.list_repo_files", unreachable)
    with pytest.raises(InputError, match="cannot download lab/cells"):
        downloads.hub_weights("lab/cells")
