"""SMPTE timecodes, such as 01:00:02:12, and with a semicolon for drop-frame counting."""

import re
from fractions import Fraction
from typing import NamedTuple, Self

_FORM = re.compile(r"(\d{1,2}):(\d\d):(\d\d)([:;])(\d{1,3})")


class Timecode(NamedTuple):
    hours: int
    minutes: int
    seconds: int
    frames: int
    drops: bool  # it skips two numbers for each 30 a second, on nine minutes in ten

    @classmethod
    def parse(cls, text: str) -> Self | None:
        if not (found := _FORM.fullmatch(text)):
            return None
        return cls(int(found[1]), int(found[2]), int(found[3]), int(found[5]), found[4] == ";")

    def __str__(self) -> str:
        separator = ";" if self.drops else ":"
        return f"{self.hours:02}:{self.minutes:02}:{self.seconds:02}{separator}{self.frames:02}"

    def _skipped(self, rate: int) -> int:
        return rate // 15 if self.drops else 0

    def since_midnight(self, rate: Fraction) -> int:
        """The number of frames before this one."""
        minutes, whole = 60 * self.hours + self.minutes, round(rate)
        skipped = self._skipped(whole) * (minutes - minutes // 10)
        return (60 * minutes + self.seconds) * whole + self.frames - skipped

    def after(self, frames: int, rate: Fraction) -> "Timecode":
        whole = max(1, round(rate))
        number, skipped = self.since_midnight(rate) + frames, self._skipped(whole)
        tens, rest = divmod(number, 600 * whole - 9 * skipped)
        number += skipped * (9 * tens + max(0, rest - skipped) // (60 * whole - skipped))
        seconds, frames = divmod(number, whole)
        return Timecode(seconds // 3600 % 24, seconds // 60 % 60, seconds % 60, frames, self.drops)
