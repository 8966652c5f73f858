"""Results on stdout."""

import json
from collections.abc import Iterable, Sequence


def print_json(result: object) -> None:
    print(json.dumps(result, indent=1, allow_nan=False))


def print_table(header: Sequence[str], rows: Iterable[Iterable[object]]) -> None:
    lines = [list(header), *(["-" if cell is None else str(cell) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        print("  ".join(map(str.ljust, line, widths)).rstrip())
