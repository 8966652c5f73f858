"""Keeps users' text from steering a terminal."""

import re
from typing import Any, TextIO

# Control characters other than a tab and a line's end, and those that reorder text.
_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def printable(text: str) -> str:
    """The text with each control character spelled out, as in `\\x1b`."""
    return _CONTROLS.sub(lambda x: x[0].encode("unicode_escape").decode(), text)


class PrintableStream:
    """A stream that passes on all that is written to it as printable text."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def write(self, text: str) -> int:
        self._stream.write(printable(text))
        return len(text)

    def flush(self) -> None:
        self._stream.flush()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)
