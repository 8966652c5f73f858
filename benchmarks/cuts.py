"""Whether an object goes on only where it is recognised, in edited video.

python benchmarks/cuts.py ENGINE CLIPS [--others 1 5] [--jump]

The singer of `edited/concert.mp4` is tracked from a box. Then each DAVIS clip, A, is spliced with
the start of another, B. `--others` says which: 1 is the next clip by name. A goes on where it left
off, or with `--jump` its first and last frames are used.
"""

import argparse
import time
from pathlib import Path

import numpy as np
from PIL import Image
from speed_clips import sequences
from tracked_clips import iou

from trt_vos import Engine, Prompt, track
from trt_vos.commands.printing import print_table

SHOT = 12  # frames of each of a splice's three shots
FOUND = 0.5  # the mean IoU in the third shot from which an object is found again
SINGER, SECOND_SHOT = (390, 30, 609, 358), range(82, 211)


def splice(engine: Engine, own: tuple[Path, list[Path]], other: Path, jumps: bool) -> list[int]:
    """Counts B's frames, those with a mask and those flagged, A's objects and those found again."""
    folder, truth = own
    middle = len(truth) // 2
    start, end = slice(SHOT), slice(-SHOT, None)
    halves = truth[:middle][start if jumps else end], truth[middle:][end if jumps else start]
    first, last = ([Image.open(folder / f"{x.stem}.jpg") for x in half] for half in halves)
    between = [Image.open(x).resize(first[0].size) for x in sorted(other.glob("*.jpg"))[:SHOT]]
    frames = [np.asarray(x) for x in (*first, *between, *last)]
    results = list(track(frames, engine, np.asarray(Image.open(halves[0][0]))))
    in_b, after = results[len(first) : -len(last)], results[-len(last) :]
    scores = []
    for x in results[0].objects:
        masks = (np.asarray(Image.open(path)) == x for path in halves[1])
        pairs = zip(after, masks, strict=True)
        if fits := [iou(result.objects[x].mask, true) for result, true in pairs if true.any()]:
            scores.append(np.mean(fits))
    masked = sum(bool(x.labels.any()) for x in in_b)
    flagged = sum(any(y.is_unsure for y in x.objects.values()) for x in in_b)
    return [len(in_b), masked, flagged, len(scores), sum(int(x >= FOUND) for x in scores)]


def splices(engine: Engine, clips: Path, others: list[int], jumps: bool) -> None:
    named, rows, began = list(sequences(clips).items()), [], time.perf_counter()
    for number, (name, own) in enumerate(named):
        for other, (folder, _) in (named[(number + x) % len(named)] for x in others):
            rows.append([name, other, *splice(engine, own, folder, jumps)])
    totals = ["all", "", *np.sum([x[2:] for x in rows], 0)]
    heads = ["A", "B", "B's frames", "with a mask", "flagged", "objects", "found again"]
    print_table(heads, [*rows, totals])
    print(f"{time.perf_counter() - began:.0f} seconds")


def concert(engine: Engine, clip: Path) -> None:
    began = time.perf_counter()
    results = track(clip, engine, prompts=[Prompt(1, box=SINGER)])
    shown = {x.index for x in results if x.labels.any() and x.index >= 20}
    print(
        f"the singer has a mask on {len(shown & {*SECOND_SHOT})} of the {len(SECOND_SHOT)} frames "
        f"of his second shot, and on {len(shown - {*SECOND_SHOT})} of the other shots; "
        f"{time.perf_counter() - began:.0f} seconds"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("engine")
    parser.add_argument("clips", type=Path)
    parser.add_argument("--others", type=int, nargs="+", default=[1, 5])
    parser.add_argument("--jump", action="store_true")
    options = parser.parse_args()
    engine = Engine(options.engine)
    print(engine.description)
    concert(engine, options.clips / "edited/concert.mp4")
    splices(engine, options.clips, options.others, options.jump)


if __name__ == "__main__":
    main()
