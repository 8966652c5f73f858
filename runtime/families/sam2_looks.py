"""Runs SAM 2 on the crops that objects ask for. Objects with the same crop share its encoding."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from trt_vos.runtime.backends.contract import Buffer
from trt_vos.runtime.families.contract import Parts
from trt_vos.runtime.families.sam2_track import Remembered, Track
from trt_vos.runtime.inference.crops import Crop, Observation
from trt_vos.runtime.inference.encoder import CropEncoder
from trt_vos.runtime.inference.grid import first_token_index, token_indices_of
from trt_vos.runtime.inference.sam2_stages import KEYS_OF_A_POINTER, Size
from trt_vos.runtime.inference.workspace import Call

FRAME_AGES = 7  # a key's age from here on names a pointer; see `Sam2Network.recall`
PendingObservation = Callable[[], Observation]  # to be called straight after the next wait


def _nearest_indices(frame: Remembered, token_indices: np.ndarray) -> np.ndarray:
    """The indices of a remembered frame's tokens, on a grid that may be of another size."""
    y, x = (
        ((np.arange(own)[span] + 0.5) * side / own).astype(int)
        for span, own, side in zip(frame.rect.slices, frame.grid, token_indices.shape, strict=True)
    )
    return token_indices[y[:, None], x].ravel()


def _seen(crop: Crop, results: Mapping[str, np.ndarray], number: int) -> Observation:
    rows, columns = (results[name][number].ravel() for name in ("row_areas", "column_areas"))
    object_score, confidence = results["scores"][number].tolist()
    return replace(Observation.of(crop, rows, columns, confidence), object_score=object_score)


class Looker:
    def __init__(self, parts: Parts, encoder: CropEncoder) -> None:
        self._parts, self._device = parts, parts.device
        self._encoder, self._stages = encoder, encoder.stages

    def _load_banks(self, call: Call, size: Size, frame: int, tracks: Sequence[Track]) -> int:
        """Put the objects' keys one after another in a call's inputs, and return their number."""
        network, memory = self._parts.network, call["memory"]
        token_indices, room = (
            token_indices_of(network, size),
            self._stages.room(size, self._parts.memory),
        )
        tables = {
            name: np.zeros(call[name].shape, np.int32)
            for name in ("key_indices", "key_ages", "pointer_ages", "spans")
        }
        end = 0

        def add(keys: Buffer, token_indices: np.ndarray | int, ages: np.ndarray | int) -> None:
            nonlocal end
            start, end = end, end + keys.shape[0]
            self._device.copy(memory.rows(start, end - start), keys)
            tables["key_indices"][start:end], tables["key_ages"][start:end] = token_indices, ages

        for number, track in enumerate(tracks):
            first, count = end, len(track.pointers)
            for remembered in track.fitting(room):
                add(remembered.keys, _nearest_indices(remembered, token_indices), remembered.age)
            ages = np.arange(count).repeat(KEYS_OF_A_POINTER) + number * self._stages.pointers
            keys = track.pointers.buffers["pointer"].viewed((len(ages), memory.shape[1]))
            add(keys, first_token_index(network, None), FRAME_AGES + ages)
            tables["pointer_ages"][number, :count] = track.pointer_ages(frame)
            tables["spans"][number] = first, end
        call.upload(**tables)
        return end

    def propagate(self, frame: int, crops: Mapping[Track, Crop]) -> Call:
        """Queue one call, for crops of one size."""
        size = next(iter(crops.values())).size
        self._encoder.run(*crops.values())
        call = self._stages.propagate(size, self._parts.memory, len(crops))
        call.run(keys=self._load_banks(call, size, frame, list(crops)))
        return call

    def _batches(self, crops: Mapping[Track, Crop]) -> Iterator[dict[Track, Crop]]:
        """Full batches of different crops of one size, and all other objects one by one."""
        sharing: dict[Crop, list[Track]] = defaultdict(list)
        for track, crop in crops.items():
            sharing[crop].append(track)
        waiting: dict[Size, dict[Track, Crop]] = defaultdict(dict)
        for crop, tracks in sharing.items():
            if len(tracks) > 1 or not self._stages.can_batch(crop.size):
                yield from ({track: crop} for track in tracks)
                continue
            waiting[crop.size][tracks[0]] = crop
            if len(waiting[crop.size]) == self._parts.batch:
                yield waiting.pop(crop.size)
        yield from ({track: crop} for rest in waiting.values() for track, crop in rest.items())

    def look(self, frame: int, crops: Mapping[Track, Crop]) -> dict[Track, PendingObservation]:
        """Queue one look for each object. Its track gets the logits, the pointer and the memory."""
        later: dict[Track, PendingObservation] = {}
        for batch in self._batches(crops):
            call, size = self.propagate(frame, batch), next(iter(batch.values())).size
            results = {x: call.download(x) for x in ("scores", "row_areas", "column_areas")}
            memorize = self._stages.memorize(size, self._parts.memory, len(batch))
            memorize.run()
            for number, (track, crop) in enumerate(batch.items()):
                prediction, memory = track.prediction, memorize["memory"].rows(number)
                prediction.logits = track.logits.viewed((1, 1, size[0] // 4, size[1] // 4))
                prediction.rect, prediction.is_empty = crop.rect, False
                self._device.copy(prediction.logits, call["logits"].rows(number))
                self._device.copy(track.pointer, call["pointer"].rows(number))
                self._device.copy(track.memory.viewed(memory.shape), memory)
                later[track] = partial(_seen, crop, results, number)
        return later
