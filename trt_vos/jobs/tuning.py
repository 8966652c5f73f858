"""Beside a GPU, a build tries the choices that depend on it, and keeps the fastest that is right.

These are the engines' first runs. A fault in CUDA spoils every later call of its process, so each
trial has a process of its own. No failure here stops a build; `validate` judges what is kept.
"""

import logging
import math
from contextlib import closing
from dataclasses import replace
from itertools import islice
from pathlib import Path

import onnx

from trt_vos import scene
from trt_vos.checks.validation import check_engines
from trt_vos.cuda import Gpu
from trt_vos.engines import builder
from trt_vos.engines.folder import write_manifest
from trt_vos.engines.manifest import MAX_BATCH, Manifest, Network, Stage
from trt_vos.engines.toolchain import Toolchain
from trt_vos.errors import TrtVosError
from trt_vos.isolation import isolated
from trt_vos.plugins.geometry import MEMORY_ATTENTION
from trt_vos.runtime.backends.tensorrt import TensorRtBackend
from trt_vos.runtime.engine import Engine
from trt_vos.runtime.inference.core import Core
from trt_vos.runtime.prompts.prompt import annotations_of

_log = logging.getLogger(__name__)
_SIZE = (480, 854)
_WARM_UP, _TIMED = 10, 20  # frames; the bank is full after the first
_FEW_FISH, _SMALL_FISH = 3, 44  # in the drawn clip; the more there are, the smaller
_WIDTHS = (MAX_BATCH, 2, 1)
_TIMED_ROLES = ("encode", "propagate")  # those that have long attention and run on every frame


def _stage_seconds(
    folder: Path, manifest: Manifest, network: Network, gpu: Gpu, fish: int
) -> dict[str, float]:
    """The least time of each role on a frame. A run of a new size is slow, and must not count."""
    own = replace(manifest, networks=[network], memory=replace(manifest.memory, gap=1))
    spent = []
    engine = Engine(own, TensorRtBackend(folder, own, gpu))
    engine.times_stages = True
    with closing(engine), closing(Core(engine, _SIZE)) as core:
        for index, (rgb, labels) in enumerate(
            islice(scene.frames(*_SIZE, fish), _WARM_UP + _TIMED)
        ):
            before = core.stage_seconds
            core.step(
                rgb, () if index else annotations_of(_SIZE, labels * (labels <= MAX_BATCH), ())
            )
            spent.append({x: y - before.get(x, 0) for x, y in core.stage_seconds.items()})
    return {role: min(frame.get(role, 0) for frame in spent[_WARM_UP:]) for role in spent[-1]}


def _checked_seconds(
    folder: Path, manifest: Manifest, network: Network, gpu: Gpu, fish: int
) -> dict[str, float]:
    if failure := check_engines(folder, manifest, network, gpu).first_failure:
        raise TrtVosError(f"{failure.stage} differs from PyTorch in {failure.where}")
    return _stage_seconds(folder, manifest, network, gpu, fish)


def _trial(
    folder: Path, manifest: Manifest, network: Network, gpu: Gpu, fish: int, title: str
) -> float:
    """The time of a frame's stages, which is infinite if they fail or give wrong results."""
    write_manifest(folder, manifest)
    try:
        seconds = isolated(_checked_seconds, folder, manifest, network, gpu, fish)
    except (TrtVosError, RuntimeError) as error:  # CUDA's, or the death of the process
        _log.warning("%s fails on this GPU: %s", title, error)
        return math.inf
    total = sum(x for role, x in seconds.items() if role != "set-up")
    _log.info("%s takes %.2f ms a frame", title, 1000 * total)
    return total


def _has_attention_plugin(folder: Path, stage: Stage) -> bool:
    return any(
        x.op_type == MEMORY_ATTENTION for x in onnx.load(folder / stage.gpu_graph).graph.node
    )


def _choose_attention(
    folder: Path, manifest: Manifest, network: Network, toolchain: Toolchain, gpu: Gpu
) -> None:
    """Give each stage the attention plugin or TensorRT's own attention."""

    def trial(title: str) -> float:
        return _trial(folder, manifest, network, gpu, _FEW_FISH, title)

    stages = {role: x for role, x in network.stages.items() if _has_attention_plugin(folder, x)}
    best = trial("the attention plugin") if stages else 0
    # A plugin that fails may do so in any stage, so it is then replaced in all of them at once.
    timed = [[stages[role]] for role in _TIMED_ROLES if role in stages]
    for group in [list(stages.values())] if best == math.inf else timed:
        kept = [stage.engine for stage in group]
        title = f"TensorRT's own attention in {', '.join(stage.name for stage in group)}"
        try:
            for stage in group:
                stage.engine = builder.build_stage(folder, stage, toolchain, attention_plugin=False)
            seconds = trial(title)
        except TrtVosError as error:
            _log.warning("%s cannot be built: %s", title, error)
            seconds = math.inf
        for stage, earlier in zip(group, kept, strict=True):
            dropped = earlier
            if not seconds < best:
                dropped, stage.engine = stage.engine, earlier
            if dropped and dropped is not stage.engine:
                (folder / dropped.name).unlink()
        best = min(best, seconds)


def _choose_batch(folder: Path, manifest: Manifest, network: Network, gpu: Gpu) -> None:
    seconds = {
        width: _trial(
            folder, replace(manifest, batch=width), network, gpu, _SMALL_FISH, f"a batch of {width}"
        )
        for width in sorted(_WIDTHS)
    }
    manifest.batch = min(seconds, key=seconds.__getitem__)


def tune(folder: Path, manifest: Manifest, toolchain: Toolchain) -> None:
    """Change the manifest, and the engines of a folder that is being built."""
    if toolchain.gpu is None or toolchain.version is None:
        return
    for network in () if toolchain.plain_ops else manifest.networks:
        _choose_attention(folder, manifest, network, toolchain, toolchain.gpu)
    if manifest.has_crops:
        _choose_batch(folder, manifest, manifest.networks[0], toolchain.gpu)
