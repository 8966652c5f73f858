"""A search for objects by class: its options, and what it carries from frame to frame."""

from collections.abc import Iterable
from dataclasses import dataclass
from difflib import get_close_matches
from numbers import Integral, Real

from trt_vos.engines.manifest import Manifest
from trt_vos.errors import InputError
from trt_vos.runtime.detection.detector import MIN_SCORE
from trt_vos.runtime.inference.appearance import Appearance

EVERY = 5
LOWEST_SCORE = 0.05


@dataclass(frozen=True)
class SearchOptions:
    classes: tuple[str, ...]
    every: int = EVERY  # frames from one look to the next
    min_score: float = MIN_SCORE
    patience: int = 30  # the most frames for which an object is tracked without being confirmed


@dataclass(frozen=True)
class Found:
    """An object that the detector found. It may be tracked, hidden or gone."""

    id: int
    class_name: str
    started: int  # the frame on which it was found, or found again
    confirmed: int  # the last frame on which the detector saw it
    shown: int  # the last frame on which it had pixels
    misses: int = 0  # the looks since it was confirmed, on which it had pixels
    appearance: Appearance | None = None


@dataclass(frozen=True)
class SearchState:
    searched: int = 0  # the frames before this one have been searched
    next_id: int = 1  # no object that is found from now on gets a lower one
    looked: int | None = None  # the last frame that the detector saw
    shot: str | None = None  # the latest thumbnail
    shot_start: int = 0
    found: tuple[Found, ...] = ()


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


def search_options(
    manifest: Manifest, detect: str | Iterable[str] | None, every: int, score: float
) -> SearchOptions | None:
    """The checked options from the API's `detect`, `detect_every` and `detect_score`."""
    if not isinstance(every, Integral) or every < 1:
        raise InputError(f"detect_every must be a number of frames from 1, not {every!r}")
    if not isinstance(score, Real) or not LOWEST_SCORE <= score <= 1:
        raise InputError(f"detect_score must be a number from {LOWEST_SCORE} to 1, not {score!r}")
    if detect is None:
        return None
    return SearchOptions(known_classes(manifest, detect), int(every), float(score))
