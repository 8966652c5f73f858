"""All that a tracker remembers, and its file: a NumPy archive with a JSON header and no pickles."""

import json
import tokenize
import zipfile
import zlib
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from trt_vos.engines.manifest import Memory
from trt_vos.errors import Damaged, InputError
from trt_vos.runtime.detection.search import SearchState
from trt_vos.runtime.inference.appearance import Appearance
from trt_vos.runtime.inference.bank import Described
from trt_vos.runtime.inference.crops import LastBox
from trt_vos.storage import atomic_write

FORMAT = 3
# NumPy and zipfile raise all of these for damaged bytes.
_UNREADABLE = (
    *(ValueError, KeyError, EOFError, RuntimeError, SyntaxError, MemoryError),
    *(zipfile.BadZipFile, zlib.error, tokenize.TokenError),
)


@dataclass
class ObjectMemory:
    """What the banks of one SAM 2 object hold, and where it was."""

    id: int
    frames: Described
    pointers: Described
    last_seen: LastBox | None = None  # None where whole frames are tracked


@dataclass
class GroupMemory:
    """What the bank of one group of AOT objects holds."""

    objects: list[tuple[int, int]]  # a slot, and its object's id
    previous: list[int]  # the slots in use on the last frame
    bank: Described


@dataclass(frozen=True)
class Known:
    """What an object is recognised by, in any family."""

    id: int
    appearance: Appearance | None = None
    shot: str | None = None  # the thumbnail of the last frame on which it was not waiting
    is_waiting: bool = False  # whether it has yet to be recognised after a cut


@dataclass
class Header:
    model: str
    recipe: str
    frame: int  # how many frames have been tracked
    size: tuple[int, int] | None
    memory: list[ObjectMemory] | list[GroupMemory]
    notes: dict[str, Any] = field(default_factory=dict)
    memory_settings: Memory | None = None
    known: list[Known] = field(default_factory=list)
    search: SearchState | None = None  # of a `Tracker` that detects
    format: int = FORMAT


@dataclass
class State:
    header: Header
    tensors: dict[str, np.ndarray]


def write_state(path: Path, state: State, *, durable: bool = False) -> None:
    text = np.frombuffer(json.dumps(asdict(state.header)).encode(), np.uint8)
    with atomic_write(path, durable=durable) as draft, draft.open("wb") as file:
        np.savez(file, allow_pickle=False, header=text, **state.tensors)


def read_state(path: Path) -> State:
    from trt_vos import formats  # `make gpu-check` imports this module, and has no pydantic

    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
            tensors = {name: np.asarray(archive[name]) for name in archive}
        header = tensors.pop("header").tobytes()
    except OSError as error:
        raise InputError(f"cannot read the tracker state {path}: {error.strerror}") from error
    except _UNREADABLE as error:
        raise Damaged("it is not a saved tracker state, or was cut short") from error
    return State(formats.load(Header, header, path, FORMAT), tensors)
