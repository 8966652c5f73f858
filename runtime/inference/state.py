"""All that a tracker remembers, as plain data."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from trt_vos.engines.manifest import Memory
from trt_vos.runtime.inference.appearance import Appearance
from trt_vos.runtime.inference.bank import Described
from trt_vos.runtime.inference.crops import LastBox

FORMAT = 3


@dataclass
class ObjectMemory:
    """Of one SAM 2 object."""

    id: int
    frames: Described
    pointers: Described
    # Both are None where whole frames are tracked.
    last_seen: LastBox | None = None
    appearance: Appearance | None = None


@dataclass
class GroupMemory:
    """Of one group of AOT objects."""

    objects: list[tuple[int, int]]  # a slot, and its object's id
    previous: list[int]  # the slots in use on the last frame
    bank: Described


@dataclass
class Roster:
    """Of a search by class."""

    frames: int = 0  # since it began
    next_id: int = 1
    marked: list[int] = field(default_factory=list)  # ids from that one on that the user has taken
    classes: dict[int, str] = field(default_factory=dict)  # of the found objects that are tracked
    unseen: dict[int, int] = field(default_factory=dict)  # the frames since each last showed


@dataclass
class Header:
    model: str
    recipe: str
    frame: int  # how many frames have been tracked
    size: tuple[int, int] | None
    memory: list[ObjectMemory] | list[GroupMemory]
    notes: dict[str, Any] = field(default_factory=dict)
    in_front: list[tuple[int, int]] = field(default_factory=list)  # an object, and one behind it
    memory_settings: Memory | None = None
    roster: Roster | None = None
    format: int = FORMAT


@dataclass
class State:
    header: Header
    tensors: dict[str, np.ndarray]
