"""The choices of a build beside a GPU. The times are made up, since the GPU is a stand-in."""

import os
import shutil

import pytest

from trt_vos import cuda
from trt_vos.engines.folder import files_of, read_manifest
from trt_vos.engines.toolchain import choose_toolchain
from trt_vos.jobs import tuning
from trt_vos.jobs.tuning import tune

pytestmark = pytest.mark.thorough


def has_plugin(network):
    return bool(network.stages["propagate"].engine.plugin_layers)


@pytest.fixture
def tuned(sam2, device, tmp_path, monkeypatch):
    """Tunes a copy of a folder. Trials stay in this process, where the stand-ins are."""

    def run(seconds):
        monkeypatch.setattr(tuning, "_stage_seconds", seconds)
        manifest = read_manifest(folder)
        tune(folder, manifest, choose_toolchain(None))
        assert {x.name for x in folder.iterdir()} == {*files_of(manifest), "manifest.json"}
        return manifest

    folder = shutil.copytree(sam2, tmp_path / "engine")
    run.folder, run.trt = folder, device(folder)[1]
    monkeypatch.setattr(tuning, "isolated", lambda function, *arguments: function(*arguments))
    monkeypatch.setattr(tuning, "_WARM_UP", 1)
    monkeypatch.setattr(tuning, "_TIMED", 1)
    return run


def test_a_plugin_that_faults_gives_way_and_the_fastest_batch_is_kept(tuned):
    def made_up(folder, manifest, network, gpu, fish):
        if has_plugin(network):
            raise cuda.CudaError("cuStreamSynchronize failed with CUDA_ERROR_ILLEGAL_ADDRESS")
        if not really_run:
            really_run.append(measure(folder, manifest, network, gpu, fish))
        return {"propagate": 1 + abs(manifest.batch - 2)}

    measure, really_run = tuning._stage_seconds, []
    manifest = tuned(made_up)
    assert not has_plugin(manifest.networks[0])
    assert manifest.batch == 2 and really_run[0]["propagate"] > 0
    engine = manifest.networks[0].stages["propagate"].engine
    assert b"hmma_fp32_traits" in (tuned.folder / engine.name).read_bytes()


@pytest.mark.parametrize("is_right", [True, False])
def test_faster_attention_is_kept_only_if_it_is_right(is_right, tuned, monkeypatch):
    def without_plugin(inputs):
        outputs = sound(inputs)
        is_sound = is_right or has_plugin(read_manifest(tuned.folder).networks[0])
        return outputs if is_sound else outputs | {"logits": outputs["logits"] + 2}

    stage = read_manifest(tuned.folder).networks[0].stages["propagate"]
    sound = tuned.trt.graphs.function(stage)
    monkeypatch.setitem(tuned.trt.graphs._functions, stage.name, without_plugin)
    monkeypatch.setattr(tuning, "_WIDTHS", [1])
    manifest = tuned(lambda _, __, network, *___: {"propagate": 1 + has_plugin(network)})
    assert has_plugin(manifest.networks[0]) != is_right


class Fatal:
    """A manifest's stand-in, which ends the process that receives it."""

    def __reduce__(self):
        return os._exit, (1,)


def test_a_trial_that_kills_its_process_is_only_a_failed_trial(monkeypatch, caplog, tmp_path):
    monkeypatch.setattr(tuning, "write_manifest", lambda *_: None)
    assert tuning._trial(tmp_path, Fatal(), None, None, 1, "a trial") == float("inf")
    assert "a trial fails on this GPU" in caplog.text
