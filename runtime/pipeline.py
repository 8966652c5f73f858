"""The stages of one network, bound to the buffers of one video size."""

import math

from trt_vos.engines.manifest import Manifest, Network
from trt_vos.runtime.encoder import CurrentFrame, Encoder
from trt_vos.runtime.families.contract import Parts
from trt_vos.runtime.families.table import FAMILIES
from trt_vos.runtime.merging import Merger
from trt_vos.runtime.workspace import Workspace


def nearest_network(manifest: Manifest, height: int, width: int) -> Network:
    """The one nearest in aspect ratio and, among those, in area."""

    def distance(network: Network) -> tuple[float, float]:
        tall, wide = math.log(network.height / height), math.log(network.width / width)
        return round(abs(tall - wide), 1), abs(tall + wide)

    return min(manifest.networks, key=distance)


class Pipeline:
    def __init__(self, workspace: Workspace, manifest: Manifest, height: int, width: int) -> None:
        self.size = (height, width)
        self.network = network = nearest_network(manifest, height, width)
        self.frame = CurrentFrame(workspace.device, height, width)
        self.encoder = Encoder(workspace, network, self.frame)
        self.merger = Merger(workspace, network.stages["merge"], self.size, manifest.batch)
        self.family = FAMILIES[manifest.family](
            Parts(
                workspace,
                network,
                manifest.memory,
                self.encoder,
                self.merger.labels,
                manifest.batch,
            )
        )
