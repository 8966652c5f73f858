"""Scores `--detect` and `trt-vos blur` on a clip whose people have boxes in MOT's form.

python benchmarks/street.py identities CLIP GT.TXT RESULT --engine DIR
python benchmarks/street.py cover CLIP GT.TXT RESULT

RESULT is a folder from `infer --detect person`, or from `blur`. `identities` needs the packages
`trackeval` and `trackers`. It gives ByteTrack the same detector's boxes, on every frame.
"""

import argparse
import time
from collections.abc import Iterator, Sequence
from contextlib import closing
from pathlib import Path

import numpy as np

from trt_vos import Engine
from trt_vos.commands.printing import print_table
from trt_vos.jobs.export_results.as_blur import blurred_regions
from trt_vos.jobs.export_results.finished import FinishedResult
from trt_vos.jobs.export_results.options import ExportedClip, ExportOptions
from trt_vos.runtime.inference.core import Core
from trt_vos.runtime.media.sources.opening import open_source
from trt_vos.runtime.media.writers.samples import Identity

Tracks = Sequence[tuple[np.ndarray, np.ndarray]]  # each frame's ids, and their corners
HEAD = (0.25, 0.0, 0.75, 1 / 6)  # of a person's box: left, top, right and bottom
COVERED = 0.9  # of a head's pixels
NEW_TRACK_SCORES = (0.7, 0.9, 0.98)  # for ByteTrack, whose own default is the first


def true_tracks(path: Path, count: int) -> Tracks:
    rows = np.loadtxt(path, delimiter=",")
    frames = (rows[rows[:, 0] == n + 1] for n in range(count))
    return [(x[:, 1].astype(int), np.hstack([x[:, 2:4], x[:, 2:4] + x[:, 4:6]])) for x in frames]


def our_tracks(clip: ExportedClip) -> Tracks:
    frames = (frame.whole_masks() for frame in clip.frames())
    return [(np.array([*x], int), np.reshape([y.box for y in x.values()], (-1, 4))) for x in frames]


def detections(engine: Engine, path: Path) -> Iterator[np.ndarray]:
    """Each frame's people, as rows of corners and a score."""
    with closing(open_source(path)) as source, closing(Core(engine, source.size)) as core:
        for frame in source.frames(0, None):
            found = core.detect(frame.rgb, ["person"], 0.1)
            yield np.reshape([(*x.box, x.score) for x in found], (-1, 5))


def byte_tracks(frames: list[np.ndarray], score: float) -> Tracks:
    import supervision
    import trackers

    tracker = trackers.ByteTrackTracker(
        track_activation_threshold=score, high_conf_det_threshold=score - 0.1
    )
    found = (tracker.update(supervision.Detections(x[:, :4], confidence=x[:, 4])) for x in frames)
    return [(x.tracker_id[x.tracker_id >= 0], x.xyxy[x.tracker_id >= 0]) for x in found]


def scores(truth: Tracks, tracks: Tracks) -> list[str]:
    """IDF1, HOTA, MOTA and the number of ids, by TrackEval."""
    from trackeval import datasets, metrics

    data: dict[str, object] = {"num_timesteps": len(truth)}
    for side, frames in (("gt", truth), ("tracker", tracks)):
        every = np.concatenate([ids for ids, _ in frames])
        data[f"{side}_ids"] = [np.searchsorted(np.unique(every), ids) for ids, _ in frames]
        data[f"num_{side}_ids"], data[f"num_{side}_dets"] = len(np.unique(every)), len(every)
    overlaps = datasets.MotChallenge2DBox._calculate_box_ious
    data["similarity_scores"] = [
        overlaps(true.astype(float), own.astype(float), "x0y0x1y1")
        for (_, true), (_, own) in zip(truth, tracks, strict=True)
    ]
    kinds = {"IDF1": metrics.Identity, "HOTA": metrics.HOTA, "MOTA": metrics.CLEAR}
    found = (kind({"PRINT_CONFIG": False}).eval_sequence(data)[x] for x, kind in kinds.items())
    return [*(f"{100 * np.mean(x):.1f}" for x in found), str(data["num_tracker_ids"])]


def identities(clip: ExportedClip, truth: Tracks, options: argparse.Namespace) -> None:
    rows = [["trt-vos", *scores(truth, our_tracks(clip))]]
    began = time.perf_counter()
    boxes = list(detections(Engine(options.engine), options.clip))
    print(f"detecting on every frame took {time.perf_counter() - began:.0f} seconds")
    rows += [[f"ByteTrack, {x}", *scores(truth, byte_tracks(boxes, x))] for x in NEW_TRACK_SCORES]
    print_table(["", "IDF1", "HOTA", "MOTA", "ids"], rows)


def cover(clip: ExportedClip, truth: Tracks, options: argparse.Namespace) -> None:
    """A pixel is covered where it is wholly concealed. The area also counts the soft edge."""
    frames = blurred_regions(ExportOptions(options.result, "blur", Path()), clip)
    heads, area, true_area = [], 0, 0
    for regions, (_, boxes) in zip(frames, truth, strict=True):
        opacity, labelled = np.zeros(clip.source.size), np.zeros(clip.source.size, bool)
        for rect, own, _ in regions:
            opacity[rect.slices] = np.maximum(opacity[rect.slices], own)
        for box in boxes:
            left, top, right, bottom = box.round().clip(0).astype(int)
            labelled[top:bottom, left:right] = True
            head = np.tile(box[:2], 2) + np.tile(box[2:] - box[:2], 2) * HEAD
            left, top, right, bottom = head.round().clip(0).astype(int)
            if (pixels := opacity[top:bottom, left:right]).size:
                heads.append((pixels == 1).mean() >= COVERED)
        area, true_area = area + np.count_nonzero(opacity), true_area + labelled.sum()
    print(f"{sum(heads)} of {len(heads)} heads are covered: {100 * np.mean(heads):.1f}%")
    print(f"the concealed area is {area / true_area:.2f} times that of the boxes' union")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measure", choices=("identities", "cover"))
    for name in ("clip", "truth", "result"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--engine")
    options = parser.parse_args()
    result = FinishedResult(options.result)
    objects = {x.id: Identity(x.id, 1, "person", None) for x in result.record.objects}
    clip = ExportedClip(result, result.open_source(options.clip, accepts_changes=False), objects)
    measure = identities if options.measure == "identities" else cover
    measure(clip, true_tracks(options.truth, len(result.frames)), options)


if __name__ == "__main__":
    main()
