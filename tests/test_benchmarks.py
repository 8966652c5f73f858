"""Each benchmark starts. `support/starting.py` stops it before its long work."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from support import squares, videos
from trt_vos import scene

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


@pytest.mark.parametrize("name", sorted({x.stem for x in BENCHMARKS.glob("*.py")} - LIBRARIES))
def test_it_starts(name, detecting, shared, cli):
    videos.write("clip.mp4", squares.street(2))
    cli("infer", "clip.mp4", "--engine", detecting, "--detect", "person")
    Path("gt.txt").write_text("1,1,40,30,30,30\n2,1,41,30,30,30\n")
    if name == "pipeline":  # it takes the clip of an earlier run
        scene.write_clip(Path("build/bench/pipeline"), 6, 1080, 1920, 3)
    places = {"engine": detecting, "clips": shared / "clips"}
    script = [BENCHMARKS / f"{name}.py", *(x.format(**places) for x in ARGUMENTS.get(name, []))]
    # A killed benchmark leaves its temporary files. Chromium needs a short path for its own.
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as temporary:
        done = subprocess.run(
            [sys.executable, "-m", "support.starting", detecting, *script],
            env=os.environ | {"PYTHONPATH": str(Path(__file__).parent), "TMPDIR": temporary},
            capture_output=True,
            text=True,
            start_new_session=True,
            check=False,
        )
    assert done.stdout.endswith("started\n") or (done.stdout and not done.returncode), done.stderr
