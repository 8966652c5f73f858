"""From a frame to its features, with a bounded cache."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass

import numpy as np

from trt_vos.engines.manifest import Network
from trt_vos.runtime.backends.contract import Buffer, Device
from trt_vos.runtime.inference.crops import Crop, Cropper
from trt_vos.runtime.inference.grid import Rect, grid_of
from trt_vos.runtime.inference.sam2_stages import Sam2Stages, Size
from trt_vos.runtime.inference.workspace import Call, Workspace
from trt_vos.runtime.masks.labels import GpuFrame

_CACHED_FRAMES = 8


@dataclass
class Shared:
    """A buffer that several trackers fill in turn."""

    buffer: Buffer
    holds: Hashable = None  # the last one's name for what it put there


class CurrentFrame:
    """One tracker's frame at hand. It goes to the device when an encoder needs it."""

    def __init__(self, sized: Workspace, size: tuple[int, int]) -> None:
        """`sized` is the workspace of the frames' size."""
        self.sized, self.size = sized, size
        self._on_device = sized.keep(
            "frame", lambda: Shared(sized.device.allocate((*size, 3), np.dtype(np.uint8)))
        )
        self.buffer = self._on_device.buffer
        self.key: Hashable = None
        self.name: Hashable = None  # no other picture has the same, in any tracker
        self._owner = object()
        self._rgb: np.ndarray | GpuFrame | None = None

    def take(self, rgb: np.ndarray | GpuFrame, key: Hashable = None) -> None:
        """Make a picture the frame at hand. With a `key` that names it, its encoding is cached."""
        self._rgb, self.key = rgb, key
        self.name = object() if key is None else (self._owner, key)

    def window(self, rect: Rect) -> np.ndarray:
        """A part of the frame on the host, uint8 [h, w, 3]."""
        if isinstance(self._rgb, np.ndarray):
            return self._rgb[rect.slices]
        self.send()
        return self.sized.device.read(self.buffer.rows(rect.top, rect.shape[0]))[:, rect.slices[1]]

    def send(self) -> None:
        if self._rgb is not None and self._on_device.holds != self.name:
            self._on_device.holds = None
            self.sized.device.upload_frame(self.buffer, self._rgb)
            self._on_device.holds = self.name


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
        self._frame, self._cache = frame, _Cache(device, frame)
        self._encode = workspace.call(network.stages["encode"], {})
        given = {"frame": frame.buffer, "image": self._encode["image"]}
        self._resize = frame.sized.call(network.stages["resize"], given)

    def _run(self) -> None:
        self._frame.send()
        self._resize.run()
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

    def crop_call(self, size: Size) -> Call:
        given = {"frame": self.frame.buffer, "image": self.stages.encode(size)["image"]}
        (rows, columns), stage = grid_of(size), self.stages.network.stages["crop"]
        return self.frame.sized.call(
            stage, given | self.stages.token_indices(size), rows=rows, columns=columns
        )

    def _run(self, encode: Call, crops: Sequence[Crop]) -> None:
        self.frame.send()
        for number, crop in enumerate(crops):
            call = self.crop_call(crop.size)
            call.upload(rect=np.array(crop.rect))
            call.run()
            if len(crops) > 1:
                self._device.copy(encode["image"].rows(number), call["image"])
        encode.run()

    def run(self, *crops: Crop) -> Call:
        """The call of `encode` whose outputs are the features of these crops, of one size."""
        encode, name = self.stages.encode(crops[0].size, len(crops)), (self.frame.name, crops)
        if encode.holds != name:
            if crops == (self.cropper.whole,):
                self._cache.fill(encode, lambda: self._run(encode, crops))
            else:
                self._run(encode, crops)
            encode.holds = name
        return encode
