"""Runs a benchmark until its long work begins: `python -m support.starting ENGINE SCRIPT ...`.

That is when it has tracked a few frames, or starts a server, a measuring process, or a trt-vos
command that the real parser takes. A build gives a copy of the folder ENGINE, and a drawn clip
repeats ten frames. It then prints "started" and kills its process group.
"""

import multiprocessing
import os
import runpy
import shutil
import signal
import subprocess
import sys
from itertools import count
from pathlib import Path

from trt_vos import cli, isolation, scene
from trt_vos.runtime.inference.core import Core

run, start, commit = subprocess.run, subprocess.Popen.__init__, Core.commit
write_clip, get_context, frames = scene.write_clip, multiprocessing.get_context, count()


def started(*_):
    print("started", flush=True)
    os.killpg(0, signal.SIGKILL)


def parsed(line):
    """The options of a trt-vos command, or None for another program."""
    words = [str(x) for x in line]
    first = next((n + 1 for n, x in enumerate(words) if x in ("trt_vos", "trt-vos")), None)
    return first and cli._parse(words[first:], words[first])


def running(line, **options):
    if (found := parsed(line)) and "build" in line:
        shutil.copytree(engine, found.out, dirs_exist_ok=True)
        return subprocess.CompletedProcess(line, 0, "{}")
    return run(line, **options)


def starting(process, line, *more, **options):
    if parsed(line) or line[0] == "mediamtx":
        started()
    start(process, line, *more, **options)


def looping(folder, count, *more, **options):
    write_clip(folder, min(count, 10), *more, **options)
    short = (folder / "clip.mp4").rename(folder / "short.mp4")
    loop = ["-stream_loop", "-1", "-i", short, "-c", "copy", "-frames:v", str(count)]
    run(["ffmpeg", "-v", "error", *loop, folder / "clip.mp4"], check=True)


def committing(core, masks):
    commit(core, masks)
    if next(frames) > 3:
        started()


if __name__ == "__main__":
    _, engine, *sys.argv = sys.argv
    subprocess.run, subprocess.Popen.__init__, Core.commit = running, starting, committing
    scene.write_clip, isolation.isolated = looping, started
    multiprocessing.get_context = lambda _=None: get_context("fork")  # a child keeps these changes
    sys.path.insert(0, str(Path(sys.argv[0]).parent))
    runpy.run_path(sys.argv[0], run_name="__main__")
