"""Results on stdout."""

import json
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path


def print_json(result: object) -> None:
    print(json.dumps(result, indent=1, allow_nan=False))


def print_table(header: Sequence[str], rows: Iterable[Iterable[object]]) -> None:
    lines = [list(header), *(["-" if cell is None else str(cell) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        print("  ".join(map(str.ljust, line, widths)).rstrip())


def print_flagged(counts: Mapping[Path, int]) -> None:
    """Say how many frames are flagged in each result that has any."""
    for folder, count in counts.items():
        frames = "1 frame is" if count == 1 else f"{count} frames are"
        print(f"{folder}: {frames} flagged for review; `trt-vos studio {folder}` shows which")
