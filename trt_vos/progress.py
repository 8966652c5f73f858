"""Progress bars on stderr, which stay short in a log file."""

import sys
from typing import Any

from tqdm import tqdm


def progress_bar(total: int | None, unit: str, *, shown: bool = True) -> Any:
    interval = 0.1 if sys.stderr.isatty() else 10.0
    return tqdm(total=total, unit=unit, disable=not shown, mininterval=interval, miniters=0)


def describe(bar: Any, text: str) -> None:
    bar.set_description(text, refresh=False)
    bar.update(0)
