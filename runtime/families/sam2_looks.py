"""Runs SAM 2 on the crops that objects ask for. Objects with the same crop share its encoding."""

import functools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np

from trt_vos.runtime.backends.contract import Buffer
from trt_vos.runtime.families.contract import Parts
from trt_vos.runtime.families.sam2_track import Track
from trt_vos.runtime.inference.crops import Crop, Observation
from trt_vos.runtime.inference.encoder import CropEncoder
from trt_vos.runtime.inference.grid import Grid, Rect, first_token_index, grid_of
from trt_vos.runtime.inference.sam2_stages import KEYS_OF_A_POINTER, Size
from trt_vos.runtime.inference.workspace import Call

FRAME_AGES = 7  # a key's age from here on names a pointer; see `Sam2Network.recall`
_EARLY_BATCHES = 3  # their encoding lasts about as long as the host takes to finish a frame
_RESULTS = ("scores", "row_areas", "column_areas")


class Look(NamedTuple):
    """One object's crop. Looks of several trackers may share a batch."""

    track: Track
    crop: Crop
    encoder: CropEncoder  # its tracker's
    frame: int  # as its tracker counts


@functools.lru_cache(256)
def _nearest_indices(rect: Rect, grid: Grid, target: Grid, first: int) -> np.ndarray:
    """The indices of a remembered frame's tokens, on a grid that may be of another size."""
    y, x = (
        ((np.arange(own)[span] + 0.5) * side / own).astype(np.int32)
        for span, own, side in zip(rect.slices, grid, target, strict=True)
    )
    return (first + y[:, None] * target[1] + x).ravel()


def _seen(crop: Crop, results: Sequence[np.ndarray], number: int) -> Observation:
    scores, rows, columns = (x[number].ravel() for x in results)
    object_score, confidence = scores.tolist()
    return Observation.of(crop, rows, columns, confidence, object_score)


class Looker:
    def __init__(self, parts: Parts, encoder: CropEncoder) -> None:
        self._parts, self._device = parts, parts.device
        self._encoder, self._stages = encoder, encoder.stages
        self._pointer_index = first_token_index(parts.network, None)

    def _load_banks(self, call: Call, looks: Sequence[Look]) -> int:
        """Put the objects' keys one after another in a call's inputs, and return their number."""
        memory, size = call["memory"], looks[0].crop.size
        grid, first_index = grid_of(size), first_token_index(self._parts.network, size)
        room = self._stages.room(size, self._parts.memory)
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

        for number, (track, _, _, frame) in enumerate(looks):
            first, count = end, len(track.pointers)
            for keys, rect, own_grid, age in track.fitting(room):
                add(keys, _nearest_indices(rect, own_grid, grid, first_index), age)
            ages = np.arange(count).repeat(KEYS_OF_A_POINTER) + number * self._stages.pointers
            keys = track.pointers.buffers["pointer"].viewed((len(ages), memory.shape[1]))
            add(keys, self._pointer_index, FRAME_AGES + ages)
            tables["pointer_ages"][number, :count] = track.pointer_ages(frame)
            tables["spans"][number] = first, end
        call.upload(**tables)
        return end

    def _encode(self, batch: Sequence[Look]) -> Call:
        return batch[0].encoder.run_batch([(x.encoder, x.crop) for x in batch])

    def encode_ahead(self, looks: Iterable[Look]) -> None:
        """Queue the encoder for the first batches that these looks will make."""
        early = list(islice(self._batches(looks), _EARLY_BATCHES))
        for place, batch in reversed(list(enumerate(early))):
            call = self._encode(batch)
            if place:  # the first batch comes last, and so can stay where it is
                self._encoder.set_aside(call, place)

    def propagate(self, batch: Sequence[Look]) -> Call:
        """Queue one call, for crops of one size."""
        call = self._stages.propagate(batch[0].crop.size, self._parts.memory, len(batch))
        keys = self._load_banks(call, batch)
        self._encode(batch)
        call.run(keys=keys)
        return call

    def _batches(self, looks: Iterable[Look]) -> Iterator[list[Look]]:
        """Full batches of different crops of one size, and all other objects one by one."""
        sharing: dict[tuple[CropEncoder, Crop], list[Look]] = defaultdict(list)
        for look in looks:
            sharing[look.encoder, look.crop].append(look)
        waiting: dict[Size, list[Look]] = defaultdict(list)
        for (_, crop), own in sharing.items():
            if len(own) > 1 or not self._stages.can_batch(crop.size):
                yield from ([x] for x in own)
                continue
            waiting[crop.size] += own
            if len(waiting[crop.size]) == self._parts.batch:
                yield waiting.pop(crop.size)
        yield from ([x] for rest in waiting.values() for x in rest)

    def look(self, looks: Iterable[Look]) -> None:
        """Queue the looks. Each track gets the logits, the pointer and the memory."""
        queue = self._parts.workspace.queue
        for count, batch in enumerate(self._batches(looks)):
            if count:
                queue.give_way()
            call, size = self.propagate(batch), batch[0].crop.size
            memorize = self._stages.memorize(size, self._parts.memory, len(batch))
            memorize.run()
            queue.download_checksums()
            results = [self._device.download(call[x]) for x in _RESULTS]
            for number, (track, crop, *_) in enumerate(batch):
                prediction, memory = track.prediction, memorize["memory"].rows(number)
                prediction.logits = track.logits.viewed((1, 1, size[0] // 4, size[1] // 4))
                prediction.rect, prediction.is_empty = crop.rect, False
                self._device.copy(prediction.logits, call["logits"].rows(number))
                self._device.copy(track.pointer, call["pointer"].rows(number))
                self._device.copy(track.memory.viewed(memory.shape), memory)
                track.pending = functools.partial(_seen, crop, results, number)
