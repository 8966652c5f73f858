"""`sam2.1-tiny` on the clips of DAVIS folders: speed, J&F and memory, against another trt-vos.

Each clip is tracked by every contender in turn, with decoding and writing. All results are kept in
build/bench/speed, so a run that was stopped goes on; delete that folder to measure again.
"""

import argparse
import json
import os
import subprocess
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path

import numpy as np
from models import command
from PIL import Image

from trt_vos.bench import timing
from trt_vos.bench.calls import CallLog
from trt_vos.commands.printing import print_table
from trt_vos.jobs import clips
from trt_vos.jobs.infer import Run
from trt_vos.jobs.request import Request
from trt_vos.runtime.backends import openvino
from trt_vos.runtime.engine import Engine

WORK = Path("build/bench/speed")
RELEASE, FILLING = "release", "frame-filling"
CONTENDERS = {
    "default, fp32": ("default", "onnxruntime"),
    "default, bf16": ("default", "openvino"),
    "fast, fp32": ("fast", "onnxruntime"),
    "fast, bf16": ("fast", "openvino"),
}


@dataclass(frozen=True)
class Clip:
    name: str
    frames: Path
    truth: Path

    @property
    def masks(self) -> list[Path]:
        return sorted(self.truth.glob("*.png"))


def filling_clip(source: Clip, length: int = 14) -> Clip:
    """A clip that is cut to the box of its objects."""
    clip = Clip(FILLING, WORK / FILLING / "frames", WORK / FILLING / "truth")
    masks = source.masks[:length]
    rows, columns = np.nonzero(np.any([Image.open(x) for x in masks], 0))
    box = columns.min(), rows.min(), columns.max() + 1, rows.max() + 1
    for folder, paths in ((clip.frames, sorted(source.frames.iterdir())), (clip.truth, masks)):
        folder.mkdir(parents=True, exist_ok=True)
        for path in islice(paths, length):
            Image.open(path).crop(box).save(folder / f"{path.stem}.png")
    return clip


def run_ours(engine_name: str, backend: str, clip: Clip, out: Path) -> dict:
    engine = Engine(WORK / engine_name, backend, device="cpu")
    engine.runner = log = CallLog(engine.runner)
    Run(engine, Request(str(clip.frames), out, clip.masks[0], overwrite=True)).execute()
    calls = [(x.role, x.sizes, x.filled) for x in log.take()]
    return {"megabytes": timing.peak_memory_mb(), "calls": calls}


def run_release(program: str, clip: Clip, out: Path) -> dict:
    given = {"--engine": WORK / RELEASE, "--video": clip.frames, "--mask": clip.masks[0]}
    line = [program, "infer", "--device", "cpu", "--overwrite", "--out", out]
    process = subprocess.Popen([*line, *(x for pair in given.items() for x in pair)])
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    return {"megabytes": usage.ru_maxrss / 1024}


def measured(contender: str, clip: Clip, release: str) -> dict:
    from trt_vos.checks import scores  # its libraries must not count in a contender's memory

    out = WORK / "results" / contender / clip.name
    kept = out.with_suffix(".json")
    if not kept.exists():
        if contender == RELEASE:
            result = run_release(release, clip, out)
        else:
            result = timing.isolated(run_ours, *CONTENDERS[contender], clip, out)
        record = json.loads((out / "run.json").read_text())
        pairs = [
            [np.asarray(Image.open(x)) for x in (out / "masks" / path.name, path)]
            for path in clip.masks[1:-1]
        ]
        result["jf"] = [scores.overall([x])["jf"] for x in scores.score_frames(clip.name, pairs)]
        result |= {"frames": record["frames"], "seconds": record["frames"] / record["fps"]}
        kept.write_text(json.dumps(result))
    result = json.loads(kept.read_text())
    print(clip.name, contender, round(result["seconds"], 1), np.round(result["jf"], 1), flush=True)
    return result


def row(ours: list[dict], theirs: list[dict]) -> tuple:
    own, other = (np.concatenate([x["jf"] for x in side]) for side in (ours, theirs))
    seconds = sum(x["seconds"] for x in ours)
    return (
        f"{seconds / sum(x['frames'] for x in ours):.2f}",
        f"{sum(x['seconds'] for x in theirs) / seconds:.2f}x",
        f"{own.mean():.2f}",
        f"{(own - other).min():.2f}",
        round(max(x["megabytes"] for x in ours)),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("roots", nargs="+", type=Path, metavar="DAVIS")
    parser.add_argument("--release", required=True, help="the other version's trt-vos program")
    parser.add_argument("--crowded", default="schoolgirls", help="a clip with rows of its own")
    parser.add_argument("--large", default="camel", help="the clip that is cut to its object")
    parser.add_argument("--only", nargs="+", metavar="CLIP", help="leave out the other clips")
    options = parser.parse_args()
    if not (WORK / RELEASE).exists():
        subprocess.run([options.release, "build", "--out", WORK / RELEASE], check=True)
    for name, preset in (("default", []), ("fast", ["--preset", "fast"])):
        if not (WORK / name).exists():
            command("build", *preset, "--out", WORK / name)

    requests = [x for root in options.roots for x in clips.find(root, Request("", WORK), "val")]
    found = {x.out.name: Clip(x.out.name, Path(x.video), x.mask) for x in requests}
    chosen = options.only or list(found)
    groups = {"all": chosen, options.crowded: [options.crowded], FILLING: [FILLING]}
    found[FILLING] = filling_clip(found[options.large])
    names = [x for x, (_, backend) in CONTENDERS.items() if backend != "openvino"]
    names = [RELEASE, *(names if openvino.obstacle() else CONTENDERS)]
    results = {
        (name, clip): measured(name, found[clip], options.release)
        for clip in dict.fromkeys(chain(*groups.values()))
        for name in names
    }
    print_table(
        ("clips", "contender", "s a frame", "speed-up", "J&F", "worst object's change", "peak MB"),
        [
            (group, name, *row(*([results[x, clip] for clip in members] for x in (name, RELEASE))))
            for group, members in groups.items()
            for name in names
        ],
    )


if __name__ == "__main__":
    main()
