"""The one loader of the JSON that trt-vos stores: manifests, saved state and run.json."""

import functools
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypeVar

from pydantic import TypeAdapter, ValidationError

from trt_vos.errors import Damaged, InputError

Kind = TypeVar("Kind")
_adapter = functools.cache(TypeAdapter)


def first_fault(faults: Sequence[Any], levels: slice = slice(None)) -> str:
    """The first of pydantic's `faults` as "place: cause", with those `levels` of its place."""
    place = ".".join(map(str, faults[0]["loc"][levels]))
    cause: str = faults[0]["msg"].removeprefix("Value error, ")
    return f"{place}: {cause}" if place else cause


def typed(kind: type[Kind], value: Any) -> Kind:
    """`value`, which is in JSON's types, as a `kind`."""
    try:
        return _adapter(kind).validate_python(value)  # type: ignore[arg-type]
    except ValidationError as error:
        raise Damaged(first_fault(error.errors())) from error


def load(kind: type[Kind], data: bytes, path: Path, newest: int) -> Kind:
    """The content of the file `path`, whose `format` may be up to `newest`."""
    try:
        content = json.loads(data)
    except (ValueError, RecursionError) as error:
        raise Damaged("it is not JSON") from error
    version = content.get("format") if isinstance(content, dict) else None
    if not isinstance(version, int):
        raise Damaged("it has no format number")
    if version > newest:
        raise InputError(f"{path} has format {version}, from a newer trt-vos; upgrade trt-vos")
    return typed(kind, content)


def dump(kind: type[Kind], value: Kind) -> str:
    """What `load` reads back, in ASCII."""
    return json.dumps(_adapter(kind).dump_python(value, mode="json"))  # type: ignore[arg-type]
