"""SAM 2's memory policy: each object is tracked by itself, from banks of its own."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np

from trt_vos.errors import Damaged
from trt_vos.runtime.backends.contract import Buffer
from trt_vos.runtime.families.contract import Parts, Prediction
from trt_vos.runtime.families.sam2_track import Track
from trt_vos.runtime.masks import Masks
from trt_vos.runtime.mattes import coverage
from trt_vos.runtime.prompter import Recalled
from trt_vos.runtime.state import ObjectMemory


class Calls(Protocol):
    """Runs the stages of one format of engine folder. The methods are those of `Family`."""

    def new_track(self) -> Track: ...

    def propagate(self, frame: int, tracks: Sequence[Track]) -> None: ...

    def retry(self, frame: int) -> bool: ...

    def memorize(self, frame: int, tracks: Sequence[Track]) -> None: ...

    def prompt(self, frame: int, track: Track, mask: np.ndarray) -> None:
        """`mask` has the network's size, and is not empty."""

    def prompt_absent(self, frame: int, track: Track) -> None:
        """Remember the frame as the model does one on which it finds no object."""

    def recalled(self, frame: int, track: Track) -> Recalled | None: ...


def _network_mask(mask: np.ndarray, height: int, width: int) -> np.ndarray:
    covered = coverage(mask, (height, width))
    return covered >= min(0.5, covered.max())  # an object of a few pixels must not vanish


class Sam2Family:
    can_overlap = True

    def __init__(self, parts: Parts, calls: Calls) -> None:
        self._network, self._calls = parts.network, calls
        self._tracks: dict[int, Track] = {}
        self._spare: list[Track] = []

    @property
    def ids(self) -> list[int]:
        return list(self._tracks)

    def _track(self, object_id: int) -> Track:
        if object_id not in self._tracks:
            self._tracks[object_id] = self._spare.pop() if self._spare else self._calls.new_track()
            self._tracks[object_id].prediction.ids = [object_id]
        return self._tracks[object_id]

    def propagate(self, frame: int) -> list[Prediction]:
        self._calls.propagate(frame, list(self._tracks.values()))
        return [track.prediction for track in self._tracks.values()]

    def retry(self, frame: int) -> bool:
        return self._calls.retry(frame)

    def memorize(self, frame: int) -> None:
        self._calls.memorize(frame, list(self._tracks.values()))

    def prompt(self, frame: int, masks: Masks) -> None:
        unmarked = [track for x, track in self._tracks.items() if x not in masks.marked]
        self._calls.memorize(frame, unmarked)
        for object_id in masks.marked:
            own = masks.mask(object_id)
            if own.any():
                mask = _network_mask(own, self._network.height, self._network.width)
                self._calls.prompt(frame, self._track(object_id), mask)
            elif object_id in self._tracks:
                self._calls.prompt_absent(frame, self._tracks[object_id])

    def recalled(self, frame: int, object_id: int) -> Recalled | None:
        return self._calls.recalled(frame, self._tracks[object_id])

    def remove(self, object_id: int) -> None:
        self._spare.append(self._tracks.pop(object_id))
        self._spare[-1].clear()

    def describe(self) -> list[ObjectMemory]:
        return [track.describe(object_id) for object_id, track in self._tracks.items()]

    def restore(self, described: Sequence[object], frames: int) -> None:
        for state in described:
            if not isinstance(state, ObjectMemory):
                raise Damaged("its memory is not SAM 2's")
            self._track(state.id).restore(state, frames)

    def tensors(self) -> dict[str, Buffer]:
        tracks = self._tracks.items()
        return {f"{n}.{name}": x for n, track in tracks for name, x in track.tensors().items()}
