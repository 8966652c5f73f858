"""Runs SAM 2's stages from an engine folder of format 1: whole frames, one object to a call."""

from collections.abc import Sequence

import numpy as np

from trt_vos.runtime.families.contract import Parts
from trt_vos.runtime.families.sam2_track import ABSENT, Track
from trt_vos.runtime.prompter import Recalled
from trt_vos.runtime.workspace import Call


class Format1Calls:
    def __init__(self, parts: Parts) -> None:
        self._parts, self._device, self._encoder = parts, parts.workspace.device, parts.encoder
        self._reference = self._bind("reference")
        self._propagate: dict[Track, Call] = {}
        self._memorize: dict[Track, Call] = {}

    def _bind(self, role: str, after: Call | None = None) -> Call:
        given = self._encoder.features | (after.outputs if after else {})
        return self._parts.workspace.bind(self._parts.network.stages[role], given)

    def new_track(self) -> Track:
        call = self._bind("propagate")
        track = Track(self._device, self._parts.memory, self._parts.network.grid, call.buffers)
        self._propagate[track], self._memorize[track] = call, self._bind("memorize", call)
        return track

    def propagate(self, frame: int, tracks: Sequence[Track]) -> None:
        for track in tracks:
            self._encoder.run()
            call = self._propagate[track]
            ages = track.frame_ages(), track.pointer_ages(frame)
            for name, filled in zip(("frame_ages", "pointer_ages"), ages, strict=True):
                empty = np.full(call[name].shape[0] - len(filled), -1)
                self._device.upload(call[name], np.concatenate([filled, empty]))
            call.run(frames=len(track.frames), pointers=len(track.pointers))
            track.prediction.confidence = self._device.download(call["scores"])[1:]

    def retry(self, frame: int) -> bool:
        return False

    def memorize(self, frame: int, tracks: Sequence[Track]) -> None:
        for track in tracks:
            self._memorize[track].run()
            track.store(frame, self._memorize[track]["memory"])

    def prompt(self, frame: int, track: Track, mask: np.ndarray) -> None:
        self._encoder.run()
        self._device.upload(self._reference["mask"], mask)
        self._reference.run()
        track.store_prompted(frame, self._reference["memory"], self._reference["pointer"])

    def prompt_absent(self, frame: int, track: Track) -> None:
        for name in ("logits", "scores"):
            self._device.write(track.buffers[name], np.array(ABSENT))
        self._memorize[track].run()
        track.store_absent(frame, self._memorize[track]["memory"])

    def recalled(self, frame: int, track: Track) -> Recalled | None:
        if "conditioned" not in track.buffers:  # as in folders of the first release
            return None
        return Recalled(track.buffers["conditioned"], track.buffers["logits"])
