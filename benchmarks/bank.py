"""What the default bank costs `sam2.1-tiny` on a DAVIS sequence: `bank.py DAVIS_FOLDER SEQUENCE`.

With one prompt it is set against `transformers`, which evicts nothing. With a correction on every
tenth frame it is set against a bank with room for them all. Prompted frames are not scored.
"""

import sys
from pathlib import Path

import numpy as np
from models import built, command
from PIL import Image

from trt_vos import Tracker
from trt_vos.bench.baseline import Stepper, transformers_stepper
from trt_vos.checks import scores
from trt_vos.checks.pytorch import model_of
from trt_vos.engines.folder import read_manifest

EVERY = 10


def score(name: str, step: Stepper, clip: list[tuple[np.ndarray, np.ndarray]], every: int) -> None:
    pairs = []
    for index, (rgb, truth) in enumerate(clip[:-1]):  # DAVIS does not score the last frame
        if index % every:
            pairs.append((step(rgb, None), truth))
        else:
            step(rgb, truth)
    found = scores.score_frames("", pairs)
    each = ", ".join(f"object {x.id} {scores.overall([x])['jf']:.2f}" for x in found)
    print(f"{name}: {scores.overall(found)['jf']:.2f} J&F ({each})", flush=True)


def main(root: Path, sequence: str) -> None:
    frames, masks = (
        [np.asarray(Image.open(x)) for x in sorted((root / kind / "480p" / sequence).iterdir())]
        for kind in ("JPEGImages", "Annotations")
    )
    clip = list(zip(frames, masks, strict=True))
    slots = 2 * max(6, -(-len(clip) // EVERY))  # half are for prompted frames
    default, roomy = built("sam2.1-tiny"), f"build/bench/bank-{slots}"
    command("build", "--preset", "exact", "--memory-frames", slots, "--out", roomy)
    for name, folder, every in (
        ("corrections, the default bank", default, EVERY),
        (f"corrections, a bank of {slots}", roomy, EVERY),
        ("one prompt, the default bank", default, len(clip)),
    ):
        with Tracker(folder) as tracker:
            score(name, tracker.step, clip, every)
    module = model_of(read_manifest(Path(default)), None).module
    score("one prompt, transformers", transformers_stepper(module, "cpu"), clip, len(clip))


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2])
