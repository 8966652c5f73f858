"""Runs SAM 2's stages on a window round each object. Objects of one size share a call."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from trt_vos.runtime.backends.contract import Buffer
from trt_vos.runtime.encoder import Features
from trt_vos.runtime.families.contract import Parts
from trt_vos.runtime.families.sam2_track import ABSENT, Track
from trt_vos.runtime.focus import Focus, Sighting
from trt_vos.runtime.grid import Rect, seats_of
from trt_vos.runtime.prompter import Recalled
from trt_vos.runtime.workspace import Call, CallsBySize

_KEYS_OF_A_POINTER = 4
FRAME_AGES = 7  # a key's age from here on names a pointer; see `Sam2Network.recall`
Size = TypeVar("Size")


@dataclass
class _Look:
    """One object's part of a call of `propagate`. The results are there after the next wait."""

    window: np.ndarray  # places
    scores: np.ndarray  # the presence logit, and the predicted IoU
    covered: np.ndarray  # for each of the window's tokens


class WindowCalls:
    def __init__(self, parts: Parts) -> None:
        self._parts, self._focus = parts, Focus(parts.network)
        self._device, self._encoder = parts.workspace.device, parts.encoder
        stages = parts.network.stages
        self._reference = parts.workspace.bind(stages["reference"], self._encoder.features)
        self._propagate = CallsBySize(parts.workspace, stages["propagate"], {})
        self._memorize = CallsBySize(parts.workspace, stages["memorize"], {})
        self._pointers = int(stages["propagate"].inputs["pointer_ages"].shape[1])
        # Of the frame at hand:
        self._features, self._region = self._encoder.features, self._focus.whole
        self._looks: dict[Track, _Look] = {}
        self._seen: dict[Track, tuple[np.ndarray, Sighting | None]] = {}  # scores, and where

    def new_track(self) -> Track:
        network, memory = self._parts.network, self._parts.memory
        tokens, pointer = self._reference["memory"], self._reference["pointer"]
        logits = map(int, network.stages["propagate"].outputs["logits"].shape[1:])
        allocate = self._device.allocate
        buffers = {
            "frames": allocate((memory.frames, *tokens.shape), tokens.dtype),
            "pointers": allocate((self._pointers, pointer.shape[1]), pointer.dtype),
            "pointer": allocate(pointer.shape, pointer.dtype),
            "logits": allocate((1, *logits), np.dtype(np.float32)),
        }
        return Track(self._device, memory, network.grid, buffers)

    def _batches(self, sizes: Mapping[Track, tuple[int, ...]]) -> Iterator[list[Track]]:
        """Objects of one size, with no more tokens between them than a frame has."""
        alike = defaultdict(list)
        for track, size in sizes.items():
            alike[size].append(track)
        for size, tracks in alike.items():
            most = min(self._parts.batch, self._focus.whole.area // int(np.prod(size)))
            yield from (tracks[start : start + most] for start in range(0, len(tracks), most))

    def _load_banks(self, call: Call, frame: int, tracks: Sequence[Track]) -> int:
        """Put the objects' keys one after another in a call's inputs, and return their number."""
        whole, memory = self._focus.whole, call["memory"]
        tables = {
            name: np.zeros(call[name].shape, np.int32)
            for name in ("key_places", "key_ages", "pointer_ages", "spans")
        }
        end = 0

        def add(keys: Buffer, places: np.ndarray | int, ages: np.ndarray | int) -> None:
            nonlocal end
            start, end = end, end + keys.shape[0]
            self._device.copy(memory.rows(start, end - start), keys)
            tables["key_places"][start:end], tables["key_ages"][start:end] = places, ages

        for number, track in enumerate(tracks):
            first, count = end, len(track.pointers)
            for keys, rect, age in zip(
                track.memories(), track.rects(), track.frame_ages(), strict=True
            ):
                add(keys, rect.places(whole).ravel(), age)
            ages = np.arange(count).repeat(_KEYS_OF_A_POINTER) + number * self._pointers
            keys = track.buffers["pointers"].viewed((len(ages), memory.shape[1]))
            add(keys, whole.area, FRAME_AGES + ages)
            tables["pointer_ages"][number, :count] = track.pointer_ages(frame)
            tables["spans"][number] = first, end
        for name, table in tables.items():
            self._device.upload(call[name], table)
        return end

    def _run_propagate(
        self, frame: int, features: Features, windows: Mapping[Track, np.ndarray]
    ) -> Call:
        places = np.stack(list(windows.values()))
        objects, tokens = places.shape
        room = self._parts.memory.frames * tokens + self._pointers * _KEYS_OF_A_POINTER
        call = self._propagate.get(features, objects=objects, tokens=tokens, keys=objects * room)
        seats = np.stack([seats_of(window, self._focus.whole.area) for window in places])
        self._device.upload(call["window"], places)
        self._device.upload(call["seats"], seats)
        call.run(keys=self._load_banks(call, frame, list(windows)))
        return call

    def _look(self, frame: int, region: Rect, windows: Mapping[Track, np.ndarray]) -> None:
        self._features, self._region = self._encoder.run_on(region), region
        for tracks in self._batches({track: x.shape for track, x in windows.items()}):
            call = self._run_propagate(frame, self._features, {x: windows[x] for x in tracks})
            scores, covered = (self._device.download(call[x]) for x in ("scores", "covered"))
            for number, track in enumerate(tracks):
                self._looks[track] = _Look(windows[track], scores[number], covered[number])
                for name in ("logits", "pointer"):
                    self._device.copy(track.buffers[name], call[name].rows(number))

    def propagate(self, frame: int, tracks: Sequence[Track]) -> None:
        focus, self._looks, self._seen = self._focus, {}, {}
        if not tracks:
            return
        targets, sizes = {}, {}
        for track in tracks:
            targets[track] = focus.target(track.sighting, frame)
            # A call has room for a full bank of frames that are as large as its window.
            needed_by_bank = sum(rect.area for rect in track.rects()) / track.frames.capacity
            sizes[track] = focus.window_size(max(targets[track].area, needed_by_bank))
        region = focus.region(list(targets.values()), max(sizes.values()))
        self._look(frame, region, {x: focus.window(targets[x], sizes[x], region) for x in tracks})

    def retry(self, frame: int) -> bool:
        focus, looks, self._looks = self._focus, self._looks, {}
        doubted = []
        for track, look in looks.items():
            covered, scores = focus.flags(look.window[look.covered > 0]), look.scores.copy()
            self._seen[track] = scores, Sighting.of(covered, track.sighting)
            track.prediction.confidence = scores[1:]
            if focus.must_retry(look.window, covered, scores[1], track.sighting):
                doubted.append(track)
        if doubted:
            self._look(frame, focus.whole, dict.fromkeys(doubted, np.arange(focus.whole.area)))
        return bool(doubted)

    def _memories(
        self, features: Features, rects: Mapping[Track, Rect]
    ) -> Iterator[tuple[Track, Buffer]]:
        """The memory of a rectangle for each object. Store each before asking for the next."""
        patches = {track: self._focus.patch(rect) for track, rect in rects.items()}
        for tracks in self._batches({track: patch.shape for track, patch in patches.items()}):
            rows, columns = patches[tracks[0]].shape
            coarse = {"coarse": features["coarse"]}
            call = self._memorize.get(coarse, objects=len(tracks), rows=rows, columns=columns)
            kept = np.zeros(call["kept"].shape, np.int32)
            for number, track in enumerate(tracks):
                kept[number].flat[: rects[track].area] = rects[track].places(patches[track])
                self._device.copy(call["logits"].rows(number), track.buffers["logits"])
            places = [patches[track].places(self._focus.whole) for track in tracks]
            self._device.upload(call["patch"], np.stack(places))
            self._device.upload(call["kept"], kept)
            self._device.upload(call["scores"], np.stack([self._seen[x][0] for x in tracks]))
            call.run()
            memory = call["memory"]
            for number, track in enumerate(tracks):
                yield track, memory.rows(number).viewed((rects[track].area, memory.shape[3]))

    def memorize(self, frame: int, tracks: Sequence[Track]) -> None:
        rects = {}
        for track in tracks:
            seen = track.sighting = self._seen[track][1]
            # An object is found absent only on a whole frame. Its last place stands for all of it.
            rects[track] = self._focus.remembered(seen, self._region) if seen else track.last_rect()
        for track, memory in self._memories(self._features, rects):
            track.store(frame, memory, rects[track])

    def prompt(self, frame: int, track: Track, mask: np.ndarray) -> None:
        focus, call = self._focus, self._reference
        rows, columns = focus.grid
        covered = np.asarray(mask.reshape(rows, 16, columns, 16).any((1, 3)))
        track.sighting = Sighting.of(covered, None)
        assert track.sighting is not None
        rect = focus.remembered(track.sighting, focus.whole)
        self._encoder.run()
        self._device.upload(call["mask"], mask)
        self._device.upload(call["kept"], np.resize(rect.places(focus.whole), focus.whole.area))
        call.run()
        track.store_prompted(frame, call["memory"].rows(0, rect.area), call["pointer"], rect)

    def prompt_absent(self, frame: int, track: Track) -> None:
        self._encoder.run()
        self._device.write(track.buffers["logits"], np.array(ABSENT))
        self._seen[track] = np.full(2, ABSENT), None
        for _, memory in self._memories(self._encoder.features, {track: self._focus.whole}):
            track.store_absent(frame, memory)

    def recalled(self, frame: int, track: Track) -> Recalled:
        """A click may be anywhere, so this looks at the whole frame."""
        self._encoder.run()
        everywhere = np.arange(self._focus.whole.area)
        call = self._run_propagate(frame, self._encoder.features, {track: everywhere})
        return Recalled(call["conditioned"], call["logits"])
