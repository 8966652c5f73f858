"""Each benchmark starts. It is stopped once it has tracked a few frames, or would run trt-vos."""

import logging
import runpy
import shutil
import subprocess
import sys
from contextlib import suppress
from itertools import count
from pathlib import Path

import pytest

from support import squares, videos
from trt_vos import cli as command_line
from trt_vos import scene
from trt_vos.runtime.inference.core import Core

BENCHMARKS = Path(__file__).parents[1] / "benchmarks"
LIBRARIES = {"speed_clips", "tracked_clips"}
ARGUMENTS = {
    "bank": ["{clips}/davis", "dogs-jump"],
    "cameras": ["trt-vos serve --engine .", "clip.mp4", "clip.mp4"],
    "corrections": ["{clips}/davis"],
    "cuts": ["{engine}", "{clips}"],
    "detection": ["{engine}", "{clips}"],
    "doubts": ["{clips}/davis"],
    "edges": ["{engine}", "{clips}"],
    "gpu_work": ["{clips}", "{engine}"],
    "pipeline": ["{engine}"],
    "serving": ["{engine}"],
    "speed": ["{clips}", "ours=trt-vos infer --engine ."],
    "street": ["cover", "clip.mp4", "gt.txt", "clip-vos"],
    "studio": ["{engine}", "{clips}/davis/JPEGImages/480p/libby"],
    "studio_picture": ["{engine}"],
}


class Started(BaseException):
    """The benchmark has come to its long work."""


@pytest.fixture
def stopping(detecting, cli, monkeypatch):
    """A build gives the stand-in engine folder, and a drawn clip is short."""

    def parsed(line):
        """The arguments of a trt-vos command, which the real parser must take, or else None."""
        words = [str(x) for x in line]
        starts = (n + 1 for n, x in enumerate(words) if x in ("trt_vos", "trt-vos"))
        return (start := next(starts, 0)) and command_line._parse(words[start:], words[start])

    def running(line, **options):
        if (found := parsed(line)) and "build" in line:
            shutil.copytree(detecting, found.out, dirs_exist_ok=True)
            return subprocess.CompletedProcess(line, 0, "{}")
        return run(line, **options)

    def starting(process, line, *more, **options):
        if parsed(line):
            raise Started
        start(process, line, *more, **options)

    def committing(core, masks):
        commit(core, masks)
        if next(frames) > 3:
            raise Started

    videos.write("clip.mp4", squares.street(2))
    cli("infer", "clip.mp4", "--engine", detecting, "--detect", "person")
    Path("gt.txt").write_text("1,1,40,30,30,30\n2,1,41,30,30,30\n")
    run, start, commit, frames = subprocess.run, subprocess.Popen.__init__, Core.commit, count()
    write_clip = scene.write_clip
    monkeypatch.setattr(subprocess, "run", running)
    monkeypatch.setattr(subprocess.Popen, "__init__", starting)
    monkeypatch.setattr(Core, "commit", committing)
    monkeypatch.setattr(
        scene, "write_clip", lambda x, count, *y, **z: write_clip(x, min(count, 8), *y, **z)
    )
    monkeypatch.syspath_prepend(BENCHMARKS)
    yield
    logging.disable(logging.NOTSET)


@pytest.mark.parametrize("name", sorted({x.stem for x in BENCHMARKS.glob("*.py")} - LIBRARIES))
def test_it_starts(name, stopping, detecting, shared, monkeypatch, capsys):
    arguments = [
        x.format(engine=detecting, clips=shared / "clips") for x in ARGUMENTS.get(name, [])
    ]
    monkeypatch.setattr(sys, "argv", [name, *arguments])
    with suppress(Started):
        runpy.run_path(str(BENCHMARKS / f"{name}.py"), run_name="__main__")
        assert capsys.readouterr().out
