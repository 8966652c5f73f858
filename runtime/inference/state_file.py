"""Saved tracker state: a NumPy archive with a JSON header, and no pickles."""

import json
import tokenize
import zipfile
import zlib
from dataclasses import asdict
from pathlib import Path

import numpy as np

from trt_vos.errors import Damaged, InputError
from trt_vos.runtime.inference.state import FORMAT, Header, State
from trt_vos.storage import atomic_write

# NumPy and zipfile raise all of these for damaged bytes.
_UNREADABLE = (
    *(ValueError, KeyError, EOFError, RuntimeError, SyntaxError, MemoryError),
    *(zipfile.BadZipFile, zlib.error, tokenize.TokenError),
)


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
