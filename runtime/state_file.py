"""Saved tracker state: a NumPy archive with a JSON header, and no pickles."""

import json
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from trt_vos.errors import InputError
from trt_vos.storage import whole_file

FORMAT = 1


def write_state(path: Path, header: Mapping[str, Any], tensors: Mapping[str, np.ndarray]) -> None:
    text = np.frombuffer(json.dumps({"format": FORMAT, **header}).encode(), np.uint8)
    with whole_file(path, durable=True) as draft, draft.open("wb") as file:
        np.savez(file, allow_pickle=False, header=text, **tensors)


def read_state(path: Path) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
            header = json.loads(archive["header"].tobytes())
            is_newer = header["format"] > FORMAT
            tensors = {name: archive[name] for name in archive if name != "header"}
    except OSError as error:
        raise InputError(f"cannot read the tracker state {path}: {error.strerror}") from error
    except (ValueError, KeyError, TypeError, EOFError, zipfile.BadZipFile) as error:
        raise InputError(f"{path} is damaged or is not a saved tracker state") from error
    if is_newer:
        raise InputError(f"{path} has format {header['format']}, from a newer trt-vos; upgrade it")
    return header, tensors
