"""Whether the bare command takes the subject of real clips.

python benchmarks/detection.py ENGINE CLIPS
"""

import argparse
from pathlib import Path

import numpy as np
from PIL import Image
from tracked_clips import iou

from trt_vos import Engine, Tracker

MATCH = 0.5  # IoU


def truth_of(frame: Path) -> np.ndarray:
    path = str(frame.with_suffix(".png")).replace("JPEGImages", "Annotations")
    return np.asarray(Image.open(path))


def subjects(engine: Engine, clips: dict[str, Path]) -> None:
    """Object 1 is the subject if it matches one of the true objects, or all of them together."""
    hits = 0
    for name, folder in clips.items():
        first = min(folder.glob("*.jpg"))
        with Tracker(engine) as tracker:
            found, truth = tracker.find_objects(Image.open(first)) == 1, truth_of(first)
        best = max(iou(found, x) for x in [truth > 0, *(truth == n for n in np.unique(truth)[1:])])
        hits += best >= MATCH
        print(f"{name}: IoU {best:.2f}")
    print(f"object 1 is the subject on {hits} of {len(clips)} clips")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("engine")
    parser.add_argument("clips", type=Path)
    options = parser.parse_args()
    engine = Engine(options.engine)
    print(engine.description)
    clips = {x.name: x for x in sorted(options.clips.glob("*/JPEGImages/480p/*"))}
    subjects(engine, clips)


if __name__ == "__main__":
    main()
