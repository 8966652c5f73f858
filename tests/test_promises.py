"""What a release offered and stored must keep working. Add to these lists; never take from them."""

import inspect
import json
import re
from pathlib import Path

import numpy as np
import pytest

import trt_vos
from support.running import drawn, iou
from trt_vos.cli import main
from trt_vos.results.record import read_record
from trt_vos.runtime.inference.state import read_state

STORED = Path(__file__).parent / "formats/1"
TRACKING = "mask-kind no-void max-objects forward-only mattes cutouts coco no-overlay"
TRACKING += " backend device no-cuda-graphs snapshots detect detect-every detect-score invert-mask"
FLAGS = {
    "build": "model checkpoint size preset precision target no-plugins memory-gap memory-frames "
    "random-weights no-prompter from out list-models device max-side detector no-detector",
    "infer": "engine video mask point negative-point box prompts frame start end out overwrite "
    f"resume update preview latest polygon mask-per-object {TRACKING}",
    "batch": f"engine out split workers ray overwrite update {TRACKING}",
    "export": "to out objects classes grow feather soft blur fps video accept-changed overwrite "
    "style hard background val every skip-doubtful",
    "blur": "engine out result detect detect-score style blur grow feather overwrite "
    "backend device",
    "studio": "engine video out prompts no-browser max-upload host port allow-host backend device",
    "serve": "engine host port allow-host max-streams idle-seconds backend device "
    "detect detect-every detect-score camera max-frame",
    "pack": "backend device out",
    "health": "port",
    "validate": "engine video mask frames checkpoint device no-cuda-graphs",
    "eval": "pred truth engine backend device split partial all-frames",
    "bench": "engine video mask objects video-size frames warmup no-baseline checkpoint backend "
    "device compiled",
    "inspect": "engine stage graph",
    "reduce": "engine stage video mask frames onnx inputs target out",
    "doctor": "",
}
PARAMETERS = {
    "Engine": "folder backend device threads cuda_graphs",
    "Engine.warm_up": "self",
    "Prompt": "id points negative_points box absent",
    "track": "video engine mask prompts frame backend forward_only latest void detect detect_every "
    "detect_score",
    "Session": "engine clip backend forward_only void detect detect_every detect_score",
    "Session.mark": "self frame prompts mask correction",
    "Session.remove": "self frame object_id",
    "Session.clear": "self frame object_id",
    "Session.result": "self frame",
    "Session.frame": "self frame",
    "Session.propagate": "self start end changed_only",
    "Tracker": "engine backend void detect detect_every detect_score",
    "Tracker.step": "self rgb mask prompts",
    "Tracker.remove": "self object_id",
    "Tracker.find_objects": "self rgb max_objects",
    "Tracker.save": "self path notes",
    "Tracker.load": "self path",
}


@pytest.mark.parametrize("command", FLAGS)
def test_every_released_flag_exists(command, capsys):
    with pytest.raises(SystemExit):
        main([command, "--help"])
    offered = set(re.findall(r"^  --([\w-]+)", capsys.readouterr().out, re.MULTILINE))
    assert {*FLAGS[command].split(), "json", "debug"} <= offered


@pytest.mark.parametrize("name", PARAMETERS)
def test_every_released_parameter_keeps_its_place(name):
    owner, _, method = name.partition(".")
    target = getattr(getattr(trt_vos, owner), method) if method else getattr(trt_vos, owner)
    released = PARAMETERS[name].split()
    assert list(inspect.signature(target).parameters)[: len(released)] == released


def test_files_of_format_1_open_whole():
    recipe = json.loads((STORED / "manifest.json").read_text())["recipe"]
    assert read_record(STORED).objects[1].id == 2
    state = read_state(STORED / "state.npz")
    assert (state.header.recipe, state.header.frame) == (recipe, 2)
    assert state.tensors["0.long_key0"].shape == (1, 25, 256)


@pytest.mark.parametrize("command", ["validate", "inspect", "build --from"])
def test_an_outdated_engine_folder_is_refused_with_the_command_that_rebuilds_it(command, cli):
    arguments = command.split() if "--" in command else [command, "--engine"]
    options = "--model aott --size 65x65 --random-weights --no-prompter --memory-gap 9999"
    assert f"`trt-vos build {options} --out {STORED}`" in cli.refuses(*arguments, STORED)


@pytest.mark.parametrize("release", ["1", "49a97fc"])
def test_a_released_state_of_sam2_names_the_preset_that_it_needs(release, colours):
    advice = "--model sam2.1-tiny --preset exact"
    with trt_vos.Tracker(colours) as tracker, pytest.raises(trt_vos.InputError, match=advice):
        tracker.load(STORED.parent / release / "sam2-state.npz")


@pytest.mark.slow
def test_a_state_of_format_1_loads_into_a_new_build(builds):
    arguments = ("--model", "aott", "--random-weights", "--no-prompter", "--size", "65x65")
    with trt_vos.Tracker(builds.folder("aott-65x65", *arguments)) as tracker:
        tracker.load(STORED / "state.npz")
        assert tracker.objects == [1, 2]


@pytest.mark.thorough
@pytest.mark.parametrize("release", ["1", "49a97fc"])
def test_a_released_state_of_sam2_loads_whole_into_an_exact_folder(release, builds, tmp_path):
    arguments = ("--preset", "exact", "--size", "256x256", "--target", "onnx")
    folder = builds.folder("sam2-small-exact", *arguments)
    path = STORED.parent / release / "sam2-state.npz"
    frames, labels = drawn(3)
    with trt_vos.Tracker(folder) as tracker:
        assert tracker.load(path) == {"camera": "gate"}
        tracker.save(tmp_path / "again.npz")
        assert iou(tracker.step(frames[2]) == 1, labels[2] == 1) > 0.8
    stored, again = (read_state(x).tensors for x in (path, tmp_path / "again.npz"))
    assert stored.keys() == again.keys()
    assert all(np.array_equal(stored[name], again[name]) for name in stored)
