"""From a frame to the features that all objects share, with a bounded cache."""

import math
from collections.abc import Hashable

import numpy as np

from trt_vos.engines.manifest import Network
from trt_vos.runtime.backends.contract import Buffer, Device
from trt_vos.runtime.grid import Rect, encoder_tables
from trt_vos.runtime.labels import GpuFrame
from trt_vos.runtime.workspace import Call, CallsBySize, Workspace

_CACHED_FRAMES = 8
Features = dict[str, Buffer]


class CurrentFrame:
    """The frame at hand. It goes to the device when an encoder first needs it."""

    def __init__(self, device: Device, height: int, width: int) -> None:
        self.buffer = device.allocate((height, width, 3), np.dtype(np.uint8))
        self.key: Hashable = None
        self.number = 0  # changes with each frame that is taken
        self._device = device
        self._unsent: np.ndarray | GpuFrame | None = None

    def take(self, rgb: np.ndarray | GpuFrame, key: Hashable = None) -> None:
        """With a `key` that names the picture, its encoding is cached."""
        self._unsent, self.key = rgb, key
        self.number += 1

    def send(self) -> None:
        if self._unsent is not None:
            self._device.upload_frame(self.buffer, self._unsent)
            self._unsent = None


class Encoder:
    def __init__(self, workspace: Workspace, network: Network, frame: CurrentFrame) -> None:
        self.network, self._device, self._frame = network, workspace.device, frame
        self._resize = workspace.bind(network.stages["resize"], {"frame": frame.buffer})
        stage, image = network.stages["encode"], self._resize.outputs
        self._resized = self._encoded = 0  # the numbers of the frames that the buffers hold
        self._cache: dict[Hashable, Features] = {}  # the least recently used is first
        if network.windows is None:
            self._encode = workspace.bind(stage, image)
        else:
            self._encode = self._aimed(
                CallsBySize(workspace, stage, image), Rect.whole(network.grid)
            )
            # Regions get buffers of their own, so that a preview's encoding changes no result.
            self._regions = CallsBySize(workspace, stage, image)
        self.features = self._encode.outputs

    def _aimed(self, calls: CallsBySize, region: Rect) -> Call:
        tile_side = math.isqrt(int(self.network.stages["encode"].inputs["tiles"].shape[1]))
        tables = encoder_tables(region, self.network.grid, tile_side)
        call = calls.get(cells=len(tables["cells"]), tiles=len(tables["tiles"]))
        for name, table in tables.items():
            self._device.upload(call[name], table)
        return call

    def _run(self, encode: Call) -> None:
        if self._resized != self._frame.number:
            self._frame.send()
            self._resize.run()
            self._resized = self._frame.number
        encode.run()

    def _room(self) -> Features:
        if len(self._cache) == _CACHED_FRAMES:
            return self._cache.pop(next(iter(self._cache)))
        return {name: self._device.allocate(x.shape, x.dtype) for name, x in self.features.items()}

    def run(self) -> None:
        """Make `features` those of the whole frame at hand."""
        key = self._frame.key
        if self._encoded == self._frame.number:
            return
        if key in self._cache:
            self._cache[key] = self._cache.pop(key)
            for name, kept in self._cache[key].items():
                self._device.copy(self.features[name], kept)
        else:
            self._run(self._encode)
            if key is not None:
                self._cache[key] = self._room()
                for name, kept in self._cache[key].items():
                    self._device.copy(kept, self.features[name])
        self._encoded = self._frame.number

    def run_on(self, region: Rect) -> Features:
        """Features that are right within a region of the frame at hand."""
        if region == Rect.whole(self.network.grid):
            self.run()
            return self.features
        call = self._aimed(self._regions, region)
        self._run(call)
        return call.outputs
