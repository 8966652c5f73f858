"""Beside a GPU, a build times the choices that depend on it, and keeps the faster of each."""

import logging
from contextlib import closing
from dataclasses import replace
from itertools import islice
from pathlib import Path

import onnx

from trt_vos import scene
from trt_vos.cuda import Gpu
from trt_vos.engines import builder
from trt_vos.engines.folder import write_manifest
from trt_vos.engines.manifest import MAX_BATCH, Manifest, Network, Stage
from trt_vos.engines.toolchain import Toolchain
from trt_vos.errors import TrtVosError
from trt_vos.plugins.geometry import MEMORY_ATTENTION
from trt_vos.runtime.backends.tensorrt import TensorRtBackend
from trt_vos.runtime.core import Core
from trt_vos.runtime.engine import Engine
from trt_vos.runtime.marks import marks_of

_log = logging.getLogger(__name__)
_SIZE = (480, 854)
_WARM_UP, _TIMED = 10, 20  # frames; the bank is full after the first
_FEW_FISH, _SMALL_FISH = 3, 44  # in the drawn clip; the more there are, the smaller
_WIDTHS = (MAX_BATCH, 4, 2, 1)
_TIMED_ROLES = ("encode", "propagate")  # those that have long attention and run on every frame


def _stage_seconds(
    folder: Path, manifest: Manifest, network: Network, gpu: Gpu, fish: int
) -> dict[str, float]:
    """The least time of each role on a frame. A run of a new size is slow, and must not count."""
    write_manifest(folder, manifest)
    own = replace(manifest, networks=[network], memory=replace(manifest.memory, gap=1))
    spent = []
    with closing(Core(Engine(own, TensorRtBackend(folder, own, gpu)), _SIZE)) as core:
        for index, (rgb, labels) in enumerate(
            islice(scene.frames(*_SIZE, fish), _WARM_UP + _TIMED)
        ):
            before = core.stage_seconds
            core.predict(rgb)
            core.commit(() if index else marks_of(_SIZE, labels * (labels <= MAX_BATCH), ()))
            spent.append({x: y - before.get(x, 0) for x, y in core.stage_seconds.items()})
    return {role: min(frame.get(role, 0) for frame in spent[_WARM_UP:]) for role in spent[-1]}


def _has_attention_plugin(folder: Path, stage: Stage) -> bool:
    return any(
        x.op_type == MEMORY_ATTENTION for x in onnx.load(folder / stage.gpu_graph).graph.node
    )


def _choose_attention(
    folder: Path, manifest: Manifest, network: Network, toolchain: Toolchain, gpu: Gpu
) -> None:
    roles = [x for x in _TIMED_ROLES if _has_attention_plugin(folder, network.stages[x])]
    ours = _stage_seconds(folder, manifest, network, gpu, _FEW_FISH) if roles else {}
    for role in roles:
        stage = network.stages[role]
        kept = stage.engine
        try:
            stage.engine = builder.build_stage(folder, stage, toolchain, attention_plugin=False)
            theirs = _stage_seconds(folder, manifest, network, gpu, _FEW_FISH)[role]
        except TrtVosError as error:
            _log.warning(
                "%s keeps the attention plugin, as TensorRT's fails: %s", stage.name, error
            )
        else:
            _log.info(
                "%s takes %.2f ms with the attention plugin and %.2f ms with TensorRT's own; "
                "the faster is kept",
                *(stage.name, 1000 * ours[role], 1000 * theirs),
            )
            if theirs < ours[role]:
                stage.engine, kept = kept, stage.engine
        dropped, stage.engine = stage.engine, kept
        if dropped and dropped is not kept:
            (folder / dropped.name).unlink()


def _choose_batch(folder: Path, manifest: Manifest, network: Network, gpu: Gpu) -> None:
    seconds = {}
    for width in _WIDTHS:
        trial = replace(manifest, batch=width)
        seconds[width] = sum(_stage_seconds(folder, trial, network, gpu, _SMALL_FISH).values())
    manifest.batch = min(seconds, key=seconds.__getitem__)
    times = ", ".join(f"{1000 * x:.2f} ms by {width}" for width, x in seconds.items())
    _log.info("%d objects take %s; a call gets up to %d", MAX_BATCH, times, manifest.batch)


def tune(folder: Path, manifest: Manifest, toolchain: Toolchain) -> None:
    """Change the manifest, and the engines of a folder that is being built."""
    if toolchain.gpu is None or toolchain.version is None:
        return
    for network in () if toolchain.plain_ops else manifest.networks:
        _choose_attention(folder, manifest, network, toolchain, toolchain.gpu)
    if manifest.networks[0].has_focus:
        _choose_batch(folder, manifest, manifest.networks[0], toolchain.gpu)
