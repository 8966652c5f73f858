"""The stages of one network, bound to the buffers of one video size."""

import math
from collections.abc import Callable, Mapping

import numpy as np

from trt_vos.engines.manifest import Manifest, Memory, Network
from trt_vos.runtime.backends.contract import Buffer
from trt_vos.runtime.families.aot import AotFamily
from trt_vos.runtime.families.contract import Family
from trt_vos.runtime.families.sam2 import Sam2Family
from trt_vos.runtime.merging import Merger
from trt_vos.runtime.workspace import Workspace

_FAMILIES: dict[str, Callable[[Workspace, Network, Memory, Mapping[str, Buffer]], Family]] = {
    "aot": AotFamily,
    "sam2": Sam2Family,
}


def nearest_network(manifest: Manifest, height: int, width: int) -> Network:
    """The one nearest in aspect ratio and, among those, in area."""

    def distance(network: Network) -> tuple[float, float]:
        tall, wide = math.log(network.height / height), math.log(network.width / width)
        return round(abs(tall - wide), 1), abs(tall + wide)

    return min(manifest.networks, key=distance)


class Encoder:
    """From the frame's buffer to the features that all objects share."""

    def __init__(self, workspace: Workspace, network: Network, frame: Buffer) -> None:
        self.network = network
        self._resize = workspace.bind(network.stages["resize"], {"frame": frame})
        self._encode = workspace.bind(network.stages["encode"], self._resize.outputs)
        self.features = self._encode.outputs

    def run(self) -> None:
        self._resize.run()
        self._encode.run()


class Pipeline:
    def __init__(self, workspace: Workspace, manifest: Manifest, height: int, width: int) -> None:
        self.size = (height, width)
        self.network = network = nearest_network(manifest, height, width)
        self.frame = workspace.device.allocate((height, width, 3), np.dtype(np.uint8))
        self.encoder = Encoder(workspace, network, self.frame)
        self.merger = Merger(workspace, network.stages["merge"], height, width)
        shared = self.encoder.features | {"labels": self.merger.labels}
        self.family = _FAMILIES[manifest.family](workspace, network, manifest.memory, shared)
