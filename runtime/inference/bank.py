"""A memory bank of fixed capacity, written in place.

Filled slots always form a prefix, so the CPU can leave the others out. Attention does not care
about their order.
"""

from collections.abc import Mapping
from dataclasses import astuple, dataclass, field

from trt_vos.errors import Damaged
from trt_vos.runtime.backends.contract import Buffer, Device

Described = list[tuple[int, bool, list[int]]]  # the fields of each entry


@dataclass
class Entry:
    frame: int
    prompted: bool
    # AOT: the identity slots in use when it was stored.
    # SAM 2: the rectangle of tokens that it holds, or nothing for all those of a whole frame.
    covers: list[int] = field(default_factory=list)


class Bank:
    def __init__(
        self, device: Device, buffers: Mapping[str, Buffer], prompted: int, recent: int
    ) -> None:
        """A bank over these buffers.

        `prompted` and `recent` are the most entries of each kind.
        """
        self.buffers = buffers
        self.entries: list[Entry] = []
        self.capacity = next(iter(buffers.values())).shape[0]
        self._device = device
        self._limits = {True: prompted, False: recent}

    def __len__(self) -> int:
        return len(self.entries)

    def oldest_first(self, prompted: bool) -> list[int]:
        places = [(x.frame, n) for n, x in enumerate(self.entries) if x.prompted == prompted]
        return [n for _, n in sorted(places)]

    def _place(self, prompted: bool) -> int | None:
        alike, recent = self.oldest_first(prompted), self.oldest_first(False)
        if len(alike) >= self._limits[prompted]:
            # The first prompted frame stays, unless there is room for just one.
            candidates = alike[1:] if prompted and len(alike) > 1 else alike
        elif len(self) < self.capacity:
            return len(self)
        else:
            candidates = recent
        return candidates[0] if candidates else None

    def store(self, entry: Entry, sources: Mapping[str, Buffer], place: int | None = None) -> None:
        """A source that is smaller than a slot fills its start."""
        place = self._place(entry.prompted) if place is None else place
        if place is None:
            return
        self.entries[place : place + 1] = [entry]
        for name, buffer in self.buffers.items():
            self._device.copy(buffer.rows(place).viewed(sources[name].shape), sources[name])

    def forget_recent(self) -> None:
        kept = sorted(self.oldest_first(True))
        for target, source in enumerate(kept):
            if target != source:
                for buffer in self.buffers.values():
                    self._device.copy(buffer.rows(target), buffer.rows(source))
        self.entries = [self.entries[place] for place in kept]

    def filled(self) -> dict[str, Buffer]:
        return {name: buffer.rows(0, len(self)) for name, buffer in self.buffers.items()}

    def describe(self) -> Described:
        return [astuple(entry) for entry in self.entries]

    def clear(self) -> None:
        self.entries = []

    def restore(self, described: Described, frames: int) -> None:
        """Take up entries that were described after so many `frames`."""
        self.entries = [Entry(*entry) for entry in described]
        is_in_time = all(0 <= entry.frame < frames for entry in self.entries)
        fits = all(len(self.oldest_first(kind)) <= most for kind, most in self._limits.items())
        if not (is_in_time and fits and 0 < len(self) <= self.capacity):
            raise Damaged("a memory bank is wrong")
