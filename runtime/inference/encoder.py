"""From a frame to its features, with a bounded cache."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass

import numpy as np

from trt_vos.engines.manifest import Network
from trt_vos.runtime.backends.contract import Buffer, Device
from trt_vos.runtime.inference.crops import Crop, Cropper
from trt_vos.runtime.inference.current_frame import CurrentFrame
from trt_vos.runtime.inference.grid import grid_of
from trt_vos.runtime.inference.sam2_stages import Sam2Stages
from trt_vos.runtime.inference.workspace import Call, Workspace

_CACHED_FRAMES = 8


@dataclass
class _Kept:
    buffers: dict[str, Buffer]
    holds: Hashable = None


class _Cache:
    """The features of the last whole frames that had a key."""

    def __init__(self, device: Device, frame: CurrentFrame) -> None:
        self._device, self._frame = device, frame
        self._kept: dict[Hashable, dict[str, Buffer]] = {}  # the least recently used is first

    def _room(self, like: dict[str, Buffer]) -> dict[str, Buffer]:
        if len(self._kept) == _CACHED_FRAMES:
            return self._kept.pop(next(iter(self._kept)))
        return {name: self._device.allocate(x.shape, x.dtype) for name, x in like.items()}

    def fill(self, call: Call, run: Callable[[], None]) -> None:
        """Make the call's outputs those of the frame at hand, with `run` if need be."""
        key = self._frame.key
        if key in self._kept:
            self._kept[key] = self._kept.pop(key)
            for name, kept in self._kept[key].items():
                self._device.copy(call[name], kept)
            return
        run()
        if key is not None:
            self._kept[key] = self._room(call.outputs)
            for name, kept in self._kept[key].items():
                self._device.copy(kept, call[name])


class FrameEncoder:
    """AOT's encoder, of whole frames. `device` holds the tracker's own memory."""

    def __init__(
        self, workspace: Workspace, network: Network, frame: CurrentFrame, device: Device
    ) -> None:
        self._frame, self._cache, self._network = frame, _Cache(device, frame), network
        self._encode = workspace.call(network.stages["encode"], {})

    def _run(self) -> None:
        self._frame.reader(self._network, "resize", {"image": self._encode["image"]}).run()
        self._encode.run()

    def run(self) -> None:
        """Make the outputs of `encode` those of the frame at hand."""
        if self._encode.holds != self._frame.name:
            self._cache.fill(self._encode, self._run)
            self._encode.holds = self._frame.name


class CropEncoder:
    """SAM 2's encoder, of any part of a frame. `device` holds the tracker's own memory."""

    def __init__(
        self, workspace: Workspace, network: Network, frame: CurrentFrame, device: Device
    ) -> None:
        self.frame, self._cache, self._device = frame, _Cache(device, frame), device
        self.stages, self.cropper = Sam2Stages(workspace, network), Cropper(network, frame.size)
        # Features that were made early, by their place in line and their call.
        self._early: dict[tuple[int, Call], _Kept] = {}

    def _crop(self, crop: Crop) -> Buffer:
        stages, (rows, columns) = self.stages, grid_of(crop.size)
        given = {"image": stages.encode(crop.size)["image"]} | stages.token_indices(crop.size)
        call = self.frame.reader(stages.network, "crop", given, rows=rows, columns=columns)
        call.upload(rect=np.array(crop.rect))
        call.run()
        return call["image"]

    def run(self, crop: Crop) -> Call:
        """The call of `encode` whose outputs are the features of this crop."""
        return self.run_batch([(self, crop)])

    def run_batch(self, crops: Sequence[tuple["CropEncoder", Crop]]) -> Call:
        """The same for crops of one size, each from the frame of its own encoder."""
        encode = self.stages.encode(crops[0][1].size, len(crops))

        def run() -> None:
            for number, (encoder, crop) in enumerate(crops):
                image = encoder._crop(crop)
                if len(crops) > 1:
                    self._device.copy(encode["image"].rows(number), image)
            encode.run()

        if encode.holds != (name := tuple((x.frame.name, crop) for x, crop in crops)):
            if early := next((x for x in self._early.values() if x.holds == name), None):
                for output, buffer in early.buffers.items():
                    self._device.copy(encode[output], buffer)
            elif list(crops) == [(self, self.cropper.whole)]:
                self._cache.fill(encode, run)
            else:
                run()
            encode.holds = name
        return encode

    def set_aside(self, encode: Call, place: int) -> None:
        """Keep a call's outputs for `run_batch`, until others are set aside in the same place."""
        if (place, encode) not in self._early:
            outputs = encode.outputs.items()
            room = {name: self._device.allocate(x.shape, x.dtype) for name, x in outputs}
            self._early[place, encode] = _Kept(room)
        kept = self._early[place, encode]
        for name, buffer in kept.buffers.items():
            self._device.copy(buffer, encode[name])
        kept.holds = encode.holds
