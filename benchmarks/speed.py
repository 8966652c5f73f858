"""Speed, accuracy and memory of `trt-vos infer` on real clips, with decoding and writing.

    python benchmarks/speed.py CLIPS exact='trt-vos infer --engine build/sam2.1-tiny-exact' \\
        default='trt-vos infer --engine build/sam2.1-tiny'

Each clip is tracked by every contender in turn, and the first contender is the baseline. Results
are kept, so a run that was stopped goes on; delete the --work folder to measure again.
"""

import argparse
import json
import os
import shlex
import subprocess
from pathlib import Path

import numpy as np
from speed_clips import SETS, Clip

from trt_vos.commands.printing import print_table


def measured(command: str, clip: Clip, out: Path) -> dict:
    kept = out.with_suffix(".json")
    if not kept.exists():
        line = [*shlex.split(command), *map(str, clip.arguments), "--overwrite", "--out", out]
        process = subprocess.Popen(line, stdout=subprocess.DEVNULL)
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            raise SystemExit(f"{command} failed on {clip.name}")
        record = json.loads((out / "run.json").read_text())
        result = {"frames": record["frames"], "seconds": record["frames"] / record["fps"]}
        result |= {"megabytes": usage.ru_maxrss / 1024, "scores": clip.score(out / "masks")}
        kept.write_text(json.dumps(result))
    result = json.loads(kept.read_text())
    print(clip.name, out.parent.name, f"{result['seconds']:.1f} s", np.round(result["scores"], 1))
    return result


def row(ours: list[dict], baseline: list[dict]) -> tuple:
    own, other = (np.concatenate([x["scores"] for x in side]) for side in (ours, baseline))
    seconds = sum(x["seconds"] for x in ours)
    return (
        f"{seconds / sum(x['frames'] for x in ours):.2f}",
        f"{sum(x['seconds'] for x in baseline) / seconds:.2f}x",
        f"{own.mean():.2f}" if own.size else "",
        f"{(own - other).min():.2f}" if own.size else "",
        round(max(x["megabytes"] for x in ours)),
    )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("clips", type=Path, metavar="CLIPS", help="see speed_clips.py")
    parser.add_argument("contenders", nargs="+", metavar="NAME=COMMAND")
    parser.add_argument("--sets", nargs="+", choices=SETS, default=list(SETS))
    parser.add_argument("--work", type=Path, default=Path("build/bench/speed"))
    options = parser.parse_args()
    contenders, rows = dict(x.split("=", 1) for x in options.contenders), []
    for title in options.sets:
        results: dict[str, list[dict]] = {name: [] for name in contenders}
        for clip in SETS[title](options.clips, options.work):
            for name, command in contenders.items():
                out = options.work / title / name / clip.name
                results[name].append(measured(command, clip, out))
        baseline = next(iter(results.values()))
        rows += [(title, name, *row(own, baseline)) for name, own in results.items()]
    print_table(
        ("clips", "contender", "s a frame", "speed-up", "score", "worst change", "peak MB"), rows
    )


if __name__ == "__main__":
    main()
