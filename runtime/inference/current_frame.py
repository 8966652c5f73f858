"""One tracker's frame at hand, and its way to the device."""

from collections.abc import Hashable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

from trt_vos.engines.manifest import YUV, Network
from trt_vos.runtime.backends.contract import Buffer
from trt_vos.runtime.inference.pixels import Pixels, Yuv
from trt_vos.runtime.inference.workspace import Call, Workspace


@dataclass
class Shared:
    """A buffer that several trackers fill in turn."""

    buffer: Buffer
    holds: Hashable = None  # the last one's name for what it put there


class CurrentFrame:
    """It goes to the device when an encoder needs it. `sized` is the workspace of its size."""

    pixels: Pixels

    def __init__(self, sized: Workspace, size: tuple[int, int]) -> None:
        self.sized, self.size = sized, size
        self.key: Hashable = None
        self.name: Hashable = None  # no other picture has the same, in any tracker
        self._owner = object()

    def take(self, pixels: Pixels, key: Hashable = None) -> None:
        """Make a picture the frame at hand. With a `key` that names it, its encoding is cached."""
        if self.name is None or pixels is not self.pixels:
            self.name = pixels.name if key is None else (self._owner, key)
        self.pixels, self.key = pixels, key

    @contextmanager
    def standing_in(self, pixels: Pixels) -> Iterator[None]:
        """Within the block, another picture is the frame at hand."""
        own = self.pixels, self.key, self.name
        self.take(pixels)
        try:
            yield
        finally:
            self.pixels, self.key, self.name = own

    def _shared(self, purpose: str, pixels: Pixels) -> Shared:
        (height, width), is_yuv = self.size, isinstance(pixels, Yuv)
        shape = (3, height // 2, width // 2, 2) if is_yuv else (height, width, 3)
        return self.sized.keep(
            (purpose, is_yuv), lambda: Shared(self.sized.device.allocate(shape, np.dtype("u1")))
        )

    def send_ahead(self, pixels: Pixels) -> None:
        """Upload the next frame while the device is busy with this one."""
        waiting = self._shared("next frame", pixels)
        waiting.holds = None
        self.sized.device.upload_frame(waiting.buffer, pixels.planes)
        waiting.holds = pixels.name

    def _sent(self) -> Buffer:
        own, device = self._shared("frame", self.pixels), self.sized.device
        if own.holds != self.name:
            own.holds = None
            if not device.is_host and (
                (waiting := self._shared("next frame", self.pixels)).holds is self.pixels.name
            ):
                device.copy(own.buffer, waiting.buffer)
            else:
                device.upload_frame(own.buffer, self.pixels.planes)
            own.holds = self.name
        return own.buffer

    def reader(
        self, network: Network, role: str, given: Mapping[str, Buffer], **sizes: int
    ) -> Call:
        """The call of a stage that reads the frame, in the form that its pixels need."""
        pixels, given = self.pixels, {"frame": self._sent(), **given}
        if not isinstance(pixels, Yuv):
            return self.sized.call(network.stages[role], given, **sizes)
        call = self.sized.call(network.stages[role + YUV], given, **sizes)
        call.upload(colours=pixels.encoding.to_rgb)
        return call
