"""The options of a search for objects by class, checked against an engine folder's detector."""

from collections.abc import Iterable
from dataclasses import dataclass
from difflib import get_close_matches

from trt_vos.engines.manifest import Manifest
from trt_vos.errors import InputError
from trt_vos.runtime.detection.detector import MIN_SCORE

EVERY = 5
RETIRED_AFTER = 60  # frames on which a found object has no pixel


@dataclass(frozen=True)
class SearchOptions:
    classes: tuple[str, ...]
    every: int = EVERY  # frames from one look to the next
    min_score: float = MIN_SCORE


def _plain(name: str) -> str:
    return " ".join(name.casefold().replace("_", " ").replace("-", " ").split())


def known_classes(manifest: Manifest, names: str | Iterable[str]) -> tuple[str, ...]:
    """The detector's own names for these. A string may hold several, with commas between."""
    detector = manifest.detector
    if detector is None:
        raise InputError(
            "this engine folder has no detector; build it again, without --no-detector, "
            "--no-prompter or --from"
        )
    known = {_plain(name): name for name in detector.classes}
    given = names.split(",") if isinstance(names, str) else names
    wanted = list(filter(None, (_plain(str(name)) for name in given)))
    for name in wanted or [""]:
        if name not in known:
            near = "".join(f" (is it {known[x]!r}?)" for x in get_close_matches(name, known, 1))
            listed = ", ".join(sorted(known.values()))
            raise InputError(f"the detector has no class {name!r}{near}; it knows {listed}")
    return tuple(sorted({known[name] for name in wanted}))
