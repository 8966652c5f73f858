"""The choices of a build beside a GPU. The times are made up, since the GPU is a stand-in."""

import shutil

import pytest

from trt_vos.engines.folder import files_of, read_manifest
from trt_vos.engines.toolchain import choose_toolchain
from trt_vos.jobs import tuning
from trt_vos.jobs.tuning import tune


@pytest.mark.thorough
def test_the_faster_attention_and_batch_width_are_kept(sam2, device, tmp_path, monkeypatch):
    def made_up(folder, manifest, network, gpu, fish):
        has_plugin = {
            x: bool(network.stages[x].engine.plugin_layers) for x in ("encode", "propagate")
        }
        if not has_plugin["propagate"] and not really_run:
            really_run.append(measure(folder, manifest, network, gpu, fish))
        return {
            "encode": 1 if has_plugin["encode"] else 2,
            "propagate": (2 if has_plugin["propagate"] else 1) + abs(manifest.batch - 4) / 10,
        }

    folder, measure, really_run = (
        shutil.copytree(sam2, tmp_path / "engine"),
        tuning._stage_seconds,
        [],
    )
    device(folder)
    monkeypatch.setattr(tuning, "_stage_seconds", made_up)
    monkeypatch.setattr(tuning, "_WARM_UP", 1)
    monkeypatch.setattr(tuning, "_TIMED", 1)
    manifest = read_manifest(folder)
    tune(folder, manifest, choose_toolchain(None))

    stages = manifest.networks[0].stages
    assert stages["encode"].engine.plugin_layers and not stages["propagate"].engine.plugin_layers
    assert manifest.batch == 4 and really_run[0]["propagate"] > 0
    assert {x.name for x in folder.iterdir()} == {*files_of(manifest), "manifest.json"}
    assert b"hmma_fp32_traits" in (folder / stages["propagate"].engine.name).read_bytes()
