"""One tracker's share of an engine: the stages of one network, for one size of frame."""

import math
from contextlib import AbstractContextManager, ExitStack, closing

import numpy as np

from trt_vos.engines.manifest import Manifest, Network
from trt_vos.runtime.engine import Engine, check_frame_size
from trt_vos.runtime.families.contract import Parts
from trt_vos.runtime.families.table import FAMILIES, MERGERS
from trt_vos.runtime.inference.current_frame import CurrentFrame
from trt_vos.runtime.inference.encoder import CropEncoder
from trt_vos.runtime.inference.pixels import Pixels, Rgb, Yuv
from trt_vos.runtime.inference.prompter import Prompter
from trt_vos.runtime.inference.turns import Account


def nearest_network(manifest: Manifest, height: int, width: int) -> Network:
    """The one nearest in aspect ratio and, among those, in area."""

    def distance(network: Network) -> tuple[float, float]:
        tall, wide = math.log(network.height / height), math.log(network.width / width)
        return round(abs(tall - wide), 1), abs(tall + wide)

    return min(manifest.networks, key=distance)


class Pipeline:
    """One tracker's stages and buffers. They may be used only within a `turn`."""

    def __init__(self, engine: Engine, size: tuple[int, int]) -> None:
        check_frame_size(engine, *size)
        manifest, self.account = engine.manifest, Account()
        self.network = network = nearest_network(manifest, *size)
        self._prompter_network = manifest.prompter or network
        self._prompter: Prompter | None = None
        with ExitStack() as shared:
            self.workspace = workspace = engine.acquire_workspace()
            shared.callback(workspace.release)
            with self.turn(), ExitStack() as own:
                sized = workspace.for_frames(size)
                own.callback(sized.release)
                self.device = own.enter_context(closing(workspace.device.branch(is_private=True)))
                self.frame = frame = CurrentFrame(sized, size)
                self.merger = sized.keep(
                    "merger", lambda: MERGERS[manifest.family](sized, network, size)
                )
                labels, batch = self.merger.labels, engine.batch
                self.family = FAMILIES[manifest.family](
                    Parts(workspace, self.device, network, manifest.memory, frame, labels, batch)
                )
                self._own = own.pop_all()
            self._shared = shared.pop_all()

    def turn(self) -> AbstractContextManager[None]:
        return self.workspace.queue.turn(self.account)

    @property
    def prompter(self) -> Prompter:
        if self._prompter is None:
            encoder = self.family.click_encoder or CropEncoder(
                self.workspace, self._prompter_network, self.frame, self.device
            )
            self._prompter = Prompter(self.workspace, encoder)
        return self._prompter

    def close(self, is_sound: bool = True) -> None:
        # A turn for nobody first waits for what this tracker has queued.
        with self._shared, self.workspace.queue.turn(Account()), self._own:
            self.family.close(is_sound and self.account.failure is None)


def warm_up(engine: Engine, frame_size: tuple[int, int] | None) -> None:
    manifest, workspace = engine.manifest, engine.acquire_workspace()
    networks = [nearest_network(manifest, *frame_size)] if frame_size else manifest.networks
    try:
        with workspace.queue.turn(Account()):
            for network in networks:
                FAMILIES[manifest.family].warm_up(workspace, network, manifest.memory, engine.batch)
            workspace.finish()
    finally:
        workspace.release()
    if frame_size:
        with closing(Pipeline(engine, frame_size)) as pipeline, pipeline.turn():
            black = np.zeros((*frame_size, 3), np.uint8)
            forms: list[Pixels] = [Rgb(black)]
            if not any(side % 2 for side in frame_size):
                forms.append(Yuv.of(black))
            for pixels in forms:
                pipeline.frame.take(pixels)
                pipeline.family.warm_up_frames()
            pipeline.merger.labels.holds = None
            pipeline.merger.warm_up()
            pipeline.workspace.finish()
