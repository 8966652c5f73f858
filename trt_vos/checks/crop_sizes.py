"""Marks and tracks small objects on every size of crop, alone and in a batch, in RGB and YUV."""

from contextlib import closing
from dataclasses import replace

from trt_vos import scene
from trt_vos.engines.manifest import Manifest, Network
from trt_vos.runtime.backends.contract import Backend
from trt_vos.runtime.engine import Engine
from trt_vos.runtime.inference.core import Core
from trt_vos.runtime.inference.pixels import Yuv
from trt_vos.runtime.prompts.prompt import annotations_of

_SIZE, _FISH = (480, 854), 12


def run_each_size(manifest: Manifest, network: Network, backend: Backend) -> None:
    rgb, labels = next(scene.frames(*_SIZE, _FISH))
    with closing(Engine(replace(manifest, networks=[network]), backend)) as engine:
        for side in network.crops:
            with closing(Core(engine, _SIZE)) as core:
                encoder = core.pipeline.family.click_encoder
                assert encoder is not None
                encoder.cropper.sides = [side]
                objects = manifest.batch + 1 if encoder.stages.can_batch((side, side)) else 1
                core.step(rgb, annotations_of(_SIZE, labels * (labels <= objects), ()))
                core.step(Yuv.of(rgb))
