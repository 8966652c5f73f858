import errno
import random
import signal
import subprocess
import time
from pathlib import Path

import pytest

from support.running import COMMAND, drawn, result_in
from trt_vos import scene
from trt_vos.ownership import OwnedFiles
from trt_vos.runtime.media.images import open_image, write_labels

FRAMES = 120


@pytest.fixture(scope="module", params=["colours", pytest.param("deaott", marks=pytest.mark.slow)])
def job(request, tmp_path_factory):
    return unbroken_job(request.getfixturevalue(request.param), tmp_path_factory.mktemp("job"))


def unbroken_job(engine, folder):
    """Arguments with a middle prompt and a correction, and the result of an unbroken run."""
    scene.write_clip(folder, FRAMES, 144, 256, 2)
    (folder / "marks").mkdir()
    for index in (40, 75):
        write_labels(folder / f"marks/{index}.png", drawn(FRAMES)[1][index])
    arguments = [
        "infer",
        "--engine",
        engine,
        "--video",
        folder / "clip.mp4",
        "--mask",
        folder / "marks",
        "--coco",
    ]
    assert start(arguments, folder / "whole").wait() == 0
    return arguments, result_in(folder / "whole")


def start(arguments, out, *more):
    command = [*COMMAND, *arguments, "--out", out, *more]
    return subprocess.Popen(command, stderr=subprocess.DEVNULL)


def wait_for_masks(process, out, count):
    while len(list(out.glob("masks/*.png"))) < count and process.poll() is None:
        time.sleep(0.005)


def assert_resumes_after_a_kill(seed, job, cli, out):
    arguments, expected = job
    chance = random.Random(seed)
    process = start(arguments, out)
    wait_for_masks(process, out, chance.randrange(FRAMES - 40))
    time.sleep(chance.random() * 0.02)
    process.kill()
    assert process.wait() == -signal.SIGKILL
    stamps = {path: path.stat().st_mtime_ns for path in out.glob("masks/*.png")}
    assert all(open_image(path).size == (256, 144) for path in stamps)
    cli(*arguments, "--out", out, "--resume")
    assert result_in(out) == expected
    assert stamps == {path: path.stat().st_mtime_ns for path in stamps}


@pytest.mark.parametrize(
    "seed", [*range(3), *(pytest.param(n, marks=pytest.mark.slow) for n in range(3, 20))]
)
def test_a_run_killed_at_a_random_moment_resumes_to_the_same_files(seed, job, cli, tmp_path):
    assert_resumes_after_a_kill(seed, job, cli, tmp_path / "out")


@pytest.mark.thorough
def test_a_killed_run_of_a_real_model_resumes_to_the_same_files(deaott, cli, tmp_path):
    assert_resumes_after_a_kill(0, unbroken_job(deaott, tmp_path), cli, tmp_path / "out")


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
    done, status = (result_in(out)[1][x] for x in ("frames", "status"))
    assert status == "interrupted" and done == len(list(out.glob("masks/*.png")))
    cli(*arguments, "--out", out, "--resume")
    assert f"resuming after {done} frames" in cli.err and result_in(out) == expected


def fill_disk_at(monkeypatch, frame):
    def write_until_full(files, name, content):
        if name >= f"masks/{frame}":
            raise OSError(errno.ENOSPC, "No space left on device")
        write(files, name, content)

    write = OwnedFiles.write
    monkeypatch.setattr(OwnedFiles, "write", write_until_full)


def test_a_full_disk_loses_nothing_and_changed_input_is_refused(job, sam2, fish, cli, monkeypatch):
    arguments, expected = job
    with monkeypatch.context() as patch:
        fill_disk_at(patch, "00087")
        assert "disk is full" in cli.refuses(*arguments, "--out", "out", status=1)
    scene.write_clip(Path("other"), FRAMES, 144, 256, 1)
    for what, change in {
        "video": ("--video", "other/clip.mp4"),
        "prompts": ("--mask", fish / "first.png"),
        "engine": ("--engine", sam2),
    }.items():
        assert f"the {what} changed" in cli.refuses(*arguments, *change, "--out", "out", "--resume")
    cli(*arguments, "--out", "out", "--resume")
    assert "resuming after 87 frames" in cli.err and result_in("out") == expected
