"""How well `review` in run.json finds wrong masks: `doubts.py DAVIS_FOLDER...`.

A frame is bad if any object's J is under 0.7 on it, and good otherwise. First frames are left out.
"""

import sys
from itertools import islice, permutations

import numpy as np
from models import built
from tracked_clips import TrackedClip, iou, tracked_clips

from trt_vos.commands.printing import print_table
from trt_vos.results.record import read_record
from trt_vos.runtime.inference.shots import CutFinder
from trt_vos.runtime.masks.labels import ids_in

BAD_BELOW = 0.7


def bad_frames(clip: TrackedClip) -> np.ndarray:
    ids = ids_in(clip.truth[0])
    pairs = zip(clip.found, clip.truth, strict=True)
    return np.array([min(iou(a == x, b == x) for x in ids) < BAD_BELOW for a, b in pairs])[1:]


def flagged_frames(clip: TrackedClip) -> dict[str, np.ndarray]:
    record = read_record(clip.request.out)
    signs = {
        "uncertain": [span for x in record.objects for span in x.uncertain],
        "jumps": [span for x in record.objects for span in x.jumps],
        "cuts": [(x, x) for x in record.cuts],
    }
    signs["any"] = [span for spans in signs.values() for span in spans]
    frames = range(1, len(clip.found))
    return {
        sign: np.array([any(first <= x <= last for first, last in spans) for x in frames])
        for sign, spans in signs.items()
    }


def found_cuts(clips: list[TrackedClip]) -> list[bool]:
    """For each way to follow the first frames of a clip with another clip of their size."""
    starts = [[frame.pixels for frame in islice(clip.frames(), 5)] for clip in clips]
    found = []
    for first, second in permutations(starts, 2):
        if first[0].size == second[0].size:
            finder = CutFinder()
            found.append([finder.starts_shot(x.thumbnail) for x in (*first, second[0])][-1])
    return found


def main(roots: list[str]) -> None:
    clips = list(tracked_clips(built("sam2.1-tiny"), roots))
    bad = np.concatenate([bad_frames(clip) for clip in clips])
    flags = [flagged_frames(clip) for clip in clips]
    rows = []
    for sign in flags[0]:
        flagged = np.concatenate([x[sign] for x in flags])
        rows.append([sign, f"{flagged[bad].mean():.0%}", f"{flagged[~bad].mean():.0%}"])
    print_table(["sign", f"of {bad.sum()} bad frames", f"of {(~bad).sum()} good frames"], rows)
    cuts = found_cuts(clips)
    print(f"{sum(cuts)} of {len(cuts)} cuts from one clip to another are found")


if __name__ == "__main__":
    main(sys.argv[1:])
