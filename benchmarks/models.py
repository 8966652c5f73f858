"""`trt-vos bench` for the main models on whole frames, as in docs/performance.md.

With --zoo, one object for every model, as in docs/models.md. AOT models get random weights, which
take the same time. Engine folders are kept in build/bench.
"""

import argparse
import json
import subprocess
import sys

from trt_vos.commands.printing import print_table
from trt_vos.model.variants import VARIANTS

MAIN = [
    ("swinb-aotv3", 3),
    ("r50-deaotl", 3),
    ("sam2.1-tiny", 1),
    ("sam2.1-tiny", 3),
]


def command(*arguments: object) -> dict:
    line = [sys.executable, "-m", "trt_vos", *map(str, arguments), "--json"]
    return json.loads(subprocess.run(line, check=True, stdout=subprocess.PIPE).stdout)


def built(model: str, *more: str, size: tuple[int, int] | None = None, crops: bool = False) -> str:
    variant = VARIANTS[model]
    height, width = size or variant.sizes[0]
    weights = [] if variant.takes_clicks else ["--random-weights", "--no-prompter"]
    out = f"build/bench/{model}-{height}x{width}{'-crops' * crops}"
    more += () if crops else ("--preset", "exact")
    command(
        "build",
        "--model",
        model,
        *weights,
        "--size",
        f"{height}x{width}",
        "--no-detector",
        "--out",
        out,
        *more,
    )
    return out


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--zoo", nargs="*", metavar="MODEL", help="default: all of them")
    zoo = parser.parse_args().zoo
    cases = MAIN if zoo is None else [(model, 1) for model in zoo or VARIANTS]
    rows = []
    for model, objects in cases:
        folder = built(model)
        baseline = [] if zoo is None else ["--no-baseline"]
        result = command("bench", "--engine", folder, "--objects", objects, *baseline)
        theirs = result["baseline"] or {}
        rows.append(
            (
                folder.rpartition("/")[2],
                objects,
                *(f"{x:.1f}" for x in result["frame"].values()),
                result["matrix_gflops"],
                f"{result['share_of_limit']:.0%}",
                result["peak_memory_mb"],
                theirs.get("median_ms"),
                theirs.get("peak_memory_mb"),
                result["speed_up"],
            )
        )
        print(result["engine"], rows[-1], file=sys.stderr)
    ours = ("model", "objects", "median ms", "p99 ms", "GFLOP", "limit GFLOP/s", "share", "MB")
    print_table((*ours, "PyTorch ms", "PyTorch MB", "speed-up"), rows)


if __name__ == "__main__":
    main()
