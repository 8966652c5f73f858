"""Memory and time per frame over 30,000 frames, with corrections and objects that come and go.

A shared machine's speed wanders by tens of percent, so a fixed control step is timed alongside.
"""

import json
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil
from models import built

from trt_vos import Engine, Tracker
from trt_vos.checks import scene
from trt_vos.jobs.infer import Run
from trt_vos.jobs.request import Request
from trt_vos.runtime.media.images import write_labels

FRAMES, EARLY, WINDOW, SIZE = 30_000, 3000, 2000, (96, 128)


def write_prompts(folder: Path) -> Path:
    """Object 1 is corrected every 10 frames. Another arrives every 100, and leaves 50 later."""
    write_labels(folder / "both.png", next(scene.frames(*SIZE, 2))[1])
    write_labels(folder / "visitor.png", np.pad(np.ones((32, 32), np.uint8), ((8, 56), (88, 8))))
    prompts = [{"frame": n, "id": 1, "mask": "both.png"} for n in range(0, FRAMES, 10)]
    for number, frame in enumerate(range(0, FRAMES, 100)):
        visitor = 2 + number % 20
        prompts.append({"frame": frame, "id": visitor, "mask": "visitor.png"})
        prompts.append({"frame": frame + 50, "id": visitor, "remove": True})
    (folder / "prompts.json").write_text(json.dumps({"format": 1, "prompts": prompts}))
    return folder / "prompts.json"


def main() -> None:
    engine = Engine(built("aott", "--memory-gap", "5", size=(65, 65)), threads=1)
    process = psutil.Process()
    samples = np.full((FRAMES, 3), np.nan)
    rows = enumerate(samples)
    rgb, labels = next(scene.frames(*SIZE, 2))
    control = Tracker(engine)

    def sample(_: object) -> None:
        index, row = next(rows)
        row[:2] = time.perf_counter(), process.memory_info().rss / 2**20
        if index % 10 == 5:  # a new object's first frame costs the same at any time
            began = time.perf_counter()
            control.step(rgb, labels == 1)
            row[2] = time.perf_counter() - began
            control.remove(1)

    with tempfile.TemporaryDirectory() as work, control:
        folder = Path(work)
        scene.write_clip(folder, FRAMES, *SIZE, 2)
        request = Request(f"{work}/clip.mp4", folder / "out", prompts_file=write_prompts(folder))
        Run(engine, request).execute(show_progress=True, on_frame=sample)
    for end in (EARLY, FRAMES):
        times, memory, fixed = samples[end - WINDOW : end].T
        frame = np.median(np.diff(times))
        print(
            f"frame {end}: {np.median(memory):.1f} MB, {1000 * frame:.3f} ms, "
            f"{frame / np.nanmedian(fixed):.3f} of the control's time"
        )


if __name__ == "__main__":
    main()
