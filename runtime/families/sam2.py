"""SAM 2's memory policy: each object is tracked by itself, from banks of its own."""

from collections.abc import Collection, Sequence
from typing import Self

import numpy as np

from trt_vos.engines.manifest import Memory, Network
from trt_vos.errors import Damaged
from trt_vos.runtime.backends.contract import Buffer
from trt_vos.runtime.families.contract import Parts, Prediction
from trt_vos.runtime.families.sam2_looks import Look, Looker
from trt_vos.runtime.families.sam2_track import Track
from trt_vos.runtime.inference.crops import Crop, Looks
from trt_vos.runtime.inference.encoder import CropEncoder
from trt_vos.runtime.inference.grid import Rect
from trt_vos.runtime.inference.prompter import TrackedFeatures
from trt_vos.runtime.inference.sam2_stages import Sam2Stages
from trt_vos.runtime.inference.state import ObjectMemory
from trt_vos.runtime.inference.workspace import Workspace
from trt_vos.runtime.masks.frame_masks import Masks
from trt_vos.runtime.masks.logits import coverage

_ABSENT = np.array(-1024.0)  # the model's logit for an object that does not show


def _network_mask(mask: np.ndarray, crop: Crop) -> np.ndarray:
    covered = coverage(mask[crop.rect.slices], crop.size)
    return covered >= min(0.5, covered.max())  # an object of a few pixels must not vanish


class Sam2Family:
    is_joint = False

    def __init__(self, parts: Parts) -> None:
        self._parts = parts
        self._encoder = CropEncoder(parts.workspace, parts.network, parts.frame, parts.device)
        self.click_encoder: CropEncoder | None = self._encoder
        self._stages, self._cropper = self._encoder.stages, self._encoder.cropper
        self._looker = Looker(parts, self._encoder)
        self._tracks: dict[int, Track] = {}
        self._spare: list[Track] = []
        # Of the frame at hand:
        self._waiting: Collection[int] = ()
        self._looks: dict[Track, Looks] = {}
        self._due: list[Look] = []
        self._prediction_name = object()

    @staticmethod
    def warm_up(workspace: Workspace, network: Network, memory: Memory, batch: int) -> None:
        stages = Sam2Stages(workspace, network)
        for size in reversed(stages.tracking_sizes):  # the largest sets the working memory
            for objects in {batch if stages.can_batch(size) else 1, 1}:
                stages.encode(size, objects).run()
                call = stages.propagate(size, memory, objects)
                workspace.device.clear(call["memory"])
                call.upload(spans=np.tile([0, 1], objects))
                call.run(keys=call["memory"].shape[0])
                stages.memorize(size, memory, objects).run()
            stages.reference(size).run()

    def warm_up_frames(self) -> None:
        for size in self._stages.tracking_sizes:
            self._encoder.run(Crop(self._cropper.whole.rect, size))

    def close(self, is_sound: bool) -> None:
        """Do nothing: the tracks are plain memory, which goes with the tracker."""

    @property
    def ids(self) -> list[int]:
        return list(self._tracks)

    def _track(self, object_id: int) -> Track:
        if object_id not in self._tracks:
            track = self._spare.pop() if self._spare else Track(self._parts, self._stages)
            self._tracks[object_id], track.prediction.ids = track, [object_id]
        return self._tracks[object_id]

    def propagate(self, frame: int, waiting: Collection[int]) -> list[Prediction]:
        self._waiting, self._prediction_name, cropper = waiting, object(), self._cropper
        self._looks = {
            track: (cropper.looks_after_cut if x in waiting else cropper.looks)(
                track.last_box, frame
            )
            for x, track in self._tracks.items()
        }
        self._due = [Look(x, next(own), self._encoder, frame) for x, own in self._looks.items()]
        return [track.prediction for track in self._looks]

    def queue(self, others: Sequence[Self]) -> None:
        self._looker.look(x for family in (self, *others) for x in family._due)

    def retry(self, frame: int) -> bool:
        looked_at, self._due, has_changed = self._due, [], False
        for track, *_ in looked_at:
            assert track.pending is not None
            looked = track.pending()
            try:
                self._due.append(Look(track, self._looks[track].send(looked), self._encoder, frame))
            except StopIteration as finished:
                track.settle(finished.value)
                has_changed |= track.prediction.is_empty and looked.box is not None
        return bool(self._due) or has_changed

    def encode_ahead(self, frame: int) -> None:
        self._looker.encode_ahead(
            Look(x, next(self._cropper.looks(x.next_box(), frame)), self._encoder, frame)
            for x in self._tracks.values()
        )

    def memorize(self, frame: int, masks: Masks) -> None:
        for object_id, track in self._tracks.items():
            own = masks.objects[object_id]
            if object_id in self._waiting and not own.packed.area:
                track.miss()
            elif not own.is_prompted:
                track.store(frame, own.packed.area > 0, is_new_shot=object_id in self._waiting)

    def _prompt(self, frame: int, track: Track, mask: np.ndarray) -> None:
        box = Rect.around(mask)
        crop = self._cropper.around(box)
        self._encoder.run(crop)
        call = self._stages.reference(crop.size)
        call.upload(mask=_network_mask(mask, crop))
        call.run()
        track.store_prompted(frame, call["memory"], call["pointer"], crop.size, box)

    def _prompt_absent(self, frame: int, track: Track) -> None:
        """Remember the last look as the model does one in which it finds no object."""
        assert track.seen is not None
        crop, memory = track.seen.crop, self._parts.memory
        self._encoder.run(crop)
        self._stages.propagate(crop.size, memory).holds = None  # its outputs are overwritten
        call = self._stages.memorize(crop.size, memory)
        for name in ("logits", "scores"):
            self._parts.device.write(call[name], _ABSENT)
        call.run()
        track.store_absent(frame, call["memory"], crop.size)

    def prompt(self, frame: int, masks: Masks) -> None:
        self.memorize(frame, masks)
        for object_id in masks.prompted:
            self._parts.workspace.queue.give_way()
            if (own := masks.mask(object_id)).any():
                self._prompt(frame, self._track(object_id), own)
            elif object_id in self._tracks and object_id not in self._waiting:
                self._prompt_absent(frame, self._tracks[object_id])

    def recalled(
        self, frame: int, object_id: int, click: tuple[int, int]
    ) -> TrackedFeatures | None:
        """All clicks near an object share one crop. Its memory says nothing of a far one."""
        track = self._tracks[object_id]
        if track.seen is None or track.seen.box is None:
            return None
        crop = self._cropper.for_clicks(track.seen.box)
        if not crop.rect.holds(*click):
            return None
        call = self._stages.propagate(crop.size, self._parts.memory)
        name = self._prediction_name, object_id, crop
        if call.holds != name:
            self._looker.propagate([Look(track, crop, self._encoder, frame)]).holds = name
        return TrackedFeatures(crop, call["conditioned"], call["logits"])

    def remove(self, object_id: int) -> None:
        self._spare.append(self._tracks.pop(object_id))
        self._spare[-1].clear()

    def _chosen(self, only: int | None) -> list[tuple[int, Track]]:
        return [(x, track) for x, track in self._tracks.items() if only in (None, x)]

    def describe(self, only: int | None) -> list[ObjectMemory]:
        return [track.describe(object_id) for object_id, track in self._chosen(only)]

    def restore(self, described: Sequence[object], frames: int) -> None:
        for state in described:
            if not isinstance(state, ObjectMemory):
                raise Damaged("its memory is not SAM 2's")
            self._track(state.id).restore(state, frames)

    def tensors(self, only: int | None) -> dict[str, Buffer]:
        tracks = self._chosen(only)
        return {f"{n}.{name}": x for n, track in tracks for name, x in track.tensors().items()}
