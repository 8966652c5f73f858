"""How a clip's files become frames. A run keeps the reading that it began with."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Reading:
    rules: int = 3
    levels: tuple[float, float] | None = None  # black and white, where frames are deep

    @property
    def is_first(self) -> bool:
        """Whether these are the rules of version 1, which some stored results name.

        They take a file's first stream or picture, all sequences in a folder,
        BT.601 for any untagged video, and the top 8 bits of deep frames.
        """
        return self.rules == 1

    @property
    def tone_maps(self) -> bool:
        """Before version 3, HDR video is read as if it were not HDR."""
        return self.rules >= 3


FIRST_READING = Reading(rules=1)
