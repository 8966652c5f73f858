"""Builds strongly typed TensorRT engines from ONNX graphs."""

import logging
import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import onnx
import onnx.inliner

from trt_vos import cuda
from trt_vos.engines import requirements, tensorrt_api
from trt_vos.engines.manifest import MAX_BATCH, EngineFile, Manifest, Stage
from trt_vos.engines.tensorrt_api import Api
from trt_vos.engines.toolchain import Toolchain
from trt_vos.errors import TrtVosError
from trt_vos.plugins.geometry import DOMAIN, MEMORY_ATTENTION
from trt_vos.plugins.tensorrt_plugins import creators
from trt_vos.progress import describe, progress_bar

_log = logging.getLogger(__name__)
Profile = Mapping[str, list[list[int]]]  # the least, usual and largest shape of each input


@dataclass(frozen=True)
class Built:
    plan: bytes
    plugin_layers: list[str]
    activation_bytes: int | None


def _monitor(trt: Any, report: Callable[[str], None]) -> Any:
    class Monitor(trt.IProgressMonitor):  # type: ignore[misc]
        def __init__(self) -> None:
            trt.IProgressMonitor.__init__(self)
            self.steps: dict[str, int] = {}

        def phase_start(self, phase: str, parent: str | None, steps: int) -> None:
            self.steps[phase] = steps

        def step_complete(self, phase: str, step: int) -> bool:
            report(f"{phase} {step + 1}/{self.steps[phase]}")
            return True

        def phase_finish(self, phase: str) -> None:
            """The next step's report replaces this phase's."""

    return Monitor()


def _allow_plugins(api: Api) -> None:
    from trt_vos.plugins.compiler import compile_bundle

    for creator in creators(api.trt).values():
        creator.compiler = compile_bundle


def build_engine(
    api: Api,
    model: onnx.ModelProto,
    shapes: Profile | None = None,
    *,
    plain_ops: Collection[str] = (),
    capability: int | None = None,
    report: Callable[[str], None] = lambda _: None,
) -> Built:
    """The plugins of `plain_ops` give way to their ONNX bodies."""
    trt = api.trt
    if inlined := [(DOMAIN, x.name) for x in model.functions if x.name in plain_ops]:
        model = onnx.inliner.inline_selected_functions(model, inlined)
    wanted = [node for node in model.graph.node if node.domain == DOMAIN]
    if wanted:
        _allow_plugins(api)
    api.logger.errors.clear()
    api.logger.notes.clear()
    builder = api.start(trt.Builder)
    network = builder.create_network(1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED))
    parser = trt.OnnxParser(network, api.logger)
    serialised = model.SerializeToString()
    if not parser.parse(serialised):
        reason = parser.get_error(0) if parser.num_errors else api.take_errors()
        raise TrtVosError(f"TensorRT cannot parse the graph: {' '.join(str(reason).split())}")
    layers = (network.get_layer(number) for number in range(network.num_layers))
    found = [layer.name for layer in layers if layer.type == trt.LayerType.PLUGIN_V3]
    if len(found) != len(wanted):
        raise TrtVosError(f"only {len(found)} of {len(wanted)} plugin nodes became plugin layers")

    config = builder.create_builder_config()
    monitor = _monitor(trt, report)
    config.progress_monitor = monitor
    config.max_aux_streams = 0  # all contexts of a tracker share one stream and one scratch area
    config.clear_flag(trt.BuilderFlag.TF32)  # or fp32 products keep only fp16's digits
    if capability:
        config.num_compute_capabilities = 1
        if not config.set_compute_capability(trt.ComputeCapability(capability), 0):
            raise TrtVosError(f"TensorRT cannot build for sm_{capability}: {api.take_errors()}")
    if api.is_rtx:
        config.set_flag(trt.BuilderFlag.REQUIRE_USER_ALLOCATION)  # or it cannot be captured
    if shapes:
        profile = builder.create_optimization_profile()
        for name, (least, usual, most) in shapes.items():
            profile.set_shape(name, least, usual, most)
        config.add_optimization_profile(profile)
    plan = builder.build_serialized_network(network, config)
    if plan is None:
        raise TrtVosError(f"TensorRT cannot build the graph: {api.take_errors()}")
    sizes = re.findall(r"Total Activation Memory: (\d+)", "\n".join(api.logger.notes))
    return Built(bytes(plan), found, max(map(int, sizes), default=None))


def _profile(stage: Stage) -> Profile:
    shapes = {name: stage.gpu_shape(tensor) for name, tensor in stage.inputs.items()}
    return {
        name: [[stage.ranges[s][i] if isinstance(s, str) else s for s in shape] for i in range(3)]
        for name, shape in shapes.items()
        if any(isinstance(size, str) for size in shape)
    }


def _report(bar: Any, stage: Stage, step: str) -> None:
    describe(bar, f"building {stage.name}: {step}")


def build_stage(
    folder: Path,
    stage: Stage,
    toolchain: Toolchain,
    report: Callable[[str], None] = lambda _: None,
    *,
    attention_plugin: bool = True,
) -> EngineFile:
    """Write a stage's engine to the folder."""
    try:
        built = build_engine(
            tensorrt_api.load(toolchain.target),
            onnx.load(folder / stage.gpu_graph),
            _profile(stage),
            plain_ops=toolchain.plain_ops if attention_plugin else [MEMORY_ATTENTION],
            capability=toolchain.capability,
            report=report,
        )
    except (TrtVosError, RuntimeError) as error:  # Triton and the driver raise the second
        raise TrtVosError(f"{stage.name}: {' '.join(str(error).split())}") from error
    name = f"{stage.name}{'' if attention_plugin else '.own-attention'}.engine"
    (folder / name).write_bytes(built.plan)
    return EngineFile(name, built.plugin_layers, built.activation_bytes)


def build_engines(folder: Path, manifest: Manifest, toolchain: Toolchain) -> None:
    """Build every stage, and record the engines and their toolchain in the manifest."""
    stages = list(manifest.stages())
    for stage in stages:
        stage.engine = None
    manifest.target, manifest.plugins = toolchain.target, toolchain.plugins
    manifest.gpu, manifest.capability = toolchain.gpu_name, toolchain.capability
    manifest.batch, manifest.validated_on = MAX_BATCH, None
    manifest.versions.pop("tensorrt", None)
    if toolchain.version is None:
        return
    manifest.versions["tensorrt"] = toolchain.version
    if toolchain.plugins and (obstacle := requirements.triton_obstacle()):
        _log.warning("the engines get TensorRT's own attention: %s", obstacle)
    if toolchain.gpu:
        cuda.activate(toolchain.gpu.number)
    with progress_bar(len(stages), "engine") as bar:
        for stage in stages:
            stage.engine = build_stage(folder, stage, toolchain, partial(_report, bar, stage))
            bar.update()
