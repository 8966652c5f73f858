import errno
import json
import random
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from support.running import drawn, files_in
from trt_vos.checks import scene
from trt_vos.jobs import passes, result_folder
from trt_vos.runtime.media import outputs
from trt_vos.runtime.media.images import open_image, write_labels

FRAMES = 24
# The command, with a state every 5 frames so that a short clip has several.
OFTEN = "import trt_vos.cli, trt_vos.jobs.passes as p; p._SAVE_FRAMES = 5; exit(trt_vos.cli.main())"


@pytest.fixture(scope="module")
def job(deaott, tmp_path_factory):
    """Arguments with a middle prompt and a correction, and the result of an unbroken run."""
    folder = tmp_path_factory.mktemp("job")
    scene.write_clip(folder, FRAMES, 144, 256, 2)
    (folder / "marks").mkdir()
    for index in (8, 15):
        write_labels(folder / f"marks/{index}.png", drawn(FRAMES)[1][index])
    arguments = [
        "infer",
        "--engine",
        deaott,
        "--video",
        folder / "clip.mp4",
        "--mask",
        folder / "marks",
        "--coco",
    ]
    assert start(arguments, folder / "whole").wait() == 0
    return arguments, result(folder / "whole")


def start(arguments, out, *more):
    command = [sys.executable, "-c", OFTEN, *arguments, "--out", out, *more]
    return subprocess.Popen(command, stderr=subprocess.DEVNULL)


def wait_for_masks(process, out, count):
    while len(list(out.glob("masks/*.png"))) < count and process.poll() is None:
        time.sleep(0.005)


def result(out):
    files = files_in(out)
    run = json.loads(files.pop("run.json"))
    return files, run["objects"], run["frames"], run["status"]


@pytest.mark.parametrize(
    "seed", [*range(3), *(pytest.param(n, marks=pytest.mark.slow) for n in range(3, 20))]
)
def test_a_run_killed_at_a_random_moment_resumes_to_the_same_files(seed, job, cli, tmp_path):
    arguments, expected = job
    chance, out = random.Random(seed), tmp_path / "out"
    process = start(arguments, out)
    wait_for_masks(process, out, chance.randrange(FRAMES - 2))
    time.sleep(chance.random() * 0.08)
    process.kill()
    assert process.wait() == -signal.SIGKILL
    stamps = {path: path.stat().st_mtime_ns for path in out.glob("masks/*.png")}
    assert all(open_image(path).size == (256, 144) for path in stamps)
    cli(*arguments, "--out", out, "--resume")
    assert result(out) == expected
    assert stamps == {path: path.stat().st_mtime_ns for path in stamps}


def test_ctrl_c_saves_the_frame_it_is_on_and_a_second_writer_is_refused(job, cli, tmp_path):
    arguments, expected = job
    out = tmp_path / "out"
    process = start(arguments, out)
    wait_for_masks(process, out, 11)
    process.send_signal(signal.SIGSTOP)
    assert "another run is writing" in cli.refuses(*arguments, "--out", out, "--resume")
    process.send_signal(signal.SIGINT)
    process.send_signal(signal.SIGCONT)
    assert process.wait() == 130
    _, _, done, status = result(out)
    assert status == "interrupted" and done == len(list(out.glob("masks/*.png")))
    cli(*arguments, "--out", out, "--resume")
    assert f"resuming after {done} frames" in cli.err and result(out) == expected


def fill_disk_at(monkeypatch, name):
    def write(path, labels):
        if path.stem >= name:
            raise OSError(errno.ENOSPC, "No space left on device")
        write_labels(path, labels)

    monkeypatch.setattr(outputs, "write_labels", write)
    monkeypatch.setattr(passes, "_SAVE_FRAMES", 5)


def test_a_full_disk_loses_nothing_and_changed_input_is_refused(job, sam2, fish, cli, monkeypatch):
    arguments, expected = job
    with monkeypatch.context() as patch:
        fill_disk_at(patch, "00017")
        assert "disk is full" in cli.refuses(*arguments, "--out", "out", status=1)
    scene.write_clip(Path("other"), FRAMES, 144, 256, 1)
    for what, change in {
        "video": ("--video", "other/clip.mp4"),
        "prompts": ("--mask", fish / "first.png"),
        "engine": ("--engine", sam2),
    }.items():
        assert f"the {what} changed" in cli.refuses(*arguments, *change, "--out", "out", "--resume")
    cli(*arguments, "--out", "out", "--resume")
    assert "resuming after 15 frames" in cli.err and result("out") == expected


def test_a_swap_that_was_cut_off_is_finished(tmp_path):
    for folder, name in ((tmp_path, "old"), (tmp_path / ".next", "new")):
        (folder / "masks").mkdir(parents=True)
        (folder / f"masks/{name}.png").touch()
        result_folder.write_run(folder, {"status": "complete"})
    (tmp_path / "run.json").unlink()
    with result_folder.claim(tmp_path, overwrite=False, resume=True):
        assert set(files_in(tmp_path)) == {"masks/new.png", "run.json"}
