"""What the detector finds on real clips: the bare command's subject, and `--detect`'s identities.

python benchmarks/detection.py ENGINE [--clips DIR] [--follow CLIP:CLASSES ...]
"""

import argparse
from collections import Counter
from pathlib import Path

import numpy as np
from PIL import Image
from tracked_clips import iou

from trt_vos import Engine, Tracker, track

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


def identities(engine: Engine, folder: Path, classes: str) -> None:
    """For each true object, the ids that match it, and on how many frames."""
    matches: dict[int, Counter[int | None]] = {}
    firsts: dict[int, int] = {}
    for result in track(folder, engine, detect=classes):
        truth = truth_of(folder / f"{result.name}.jpg")
        firsts = dict.fromkeys(result.objects, result.index) | firsts
        for true_id in np.unique(truth)[1:].tolist():
            fits = {x: iou(y.mask, truth == true_id) for x, y in result.objects.items()}
            best = max(fits, key=fits.__getitem__, default=0)
            matches.setdefault(true_id, Counter())[
                best if fits.get(best, 0) >= MATCH else None
            ] += 1
    print(f"{folder.name}: the first frame of each id is {dict(sorted(firsts.items()))}")
    for true_id, counts in matches.items():
        print(f"  true object {true_id}: frames by id {dict(counts)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("engine")
    parser.add_argument("--clips", type=Path, default=Path("../shared/clips"))
    parser.add_argument("--follow", nargs="*", default=["schoolgirls:person"])
    options = parser.parse_args()
    engine = Engine(options.engine)
    print(engine.description)
    clips = {x.name: x for x in sorted(options.clips.glob("*/JPEGImages/480p/*"))}
    subjects(engine, clips)
    for name, _, classes in (x.partition(":") for x in options.follow):
        identities(engine, clips[name], classes)


if __name__ == "__main__":
    main()
