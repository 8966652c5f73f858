"""Builds strongly typed TensorRT engines from ONNX graphs."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import onnx
import onnx.inliner

from trt_vos.engines.manifest import EngineFile, Manifest, Stage
from trt_vos.errors import InputError, TrtVosError
from trt_vos.plugins import cuda, tensorrt_api
from trt_vos.plugins.geometry import DOMAIN
from trt_vos.plugins.tensorrt_api import Api
from trt_vos.plugins.tensorrt_plugins import creators
from trt_vos.progress import describe, progress_bar

Profile = Mapping[str, list[list[int]]]  # the least, usual and largest shape of each input


@dataclass(frozen=True)
class Built:
    plan: bytes
    plugin_layers: list[str]
    activation_bytes: int | None


def load_builder(target: str) -> Api:
    if not tensorrt_api.is_installed(target):
        extra = tensorrt_api.EXTRAS[target]
        raise InputError(f"{target} is not installed; run `pip install '.[{extra}]'`")
    if target == tensorrt_api.TENSORRT:
        try:
            cuda.gpus()
        except cuda.CudaError as error:
            raise InputError(
                f"tensorrt builds only on a GPU, and {error}; use --target tensorrt-rtx"
            ) from error
    return tensorrt_api.load(target)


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
    if find_spec("triton") is None:
        raise InputError(
            "the plugins' kernels are compiled by Triton, which is not installed; "
            "run `pip install '.[engines]'` on Linux, or pass --no-plugins"
        )
    from trt_vos.plugins.compiler import compile_bundle

    for creator in creators(api.trt).values():
        creator.compiler = compile_bundle


def build_engine(
    api: Api,
    model: onnx.ModelProto,
    shapes: Profile | None = None,
    *,
    plugins: bool = True,
    report: Callable[[str], None] = lambda _: None,
) -> Built:
    trt = api.trt
    if not plugins:
        model = onnx.inliner.inline_local_functions(model)
    wanted = [node for node in model.graph.node if node.domain == DOMAIN]
    if wanted:
        _allow_plugins(api)
    api.logger.errors.clear()
    api.logger.notes.clear()
    builder = trt.Builder(api.logger)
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


def toolchain(target: str) -> tuple[str | None, str | None]:
    """The TensorRT version and the GPU that engines built here would be tied to."""
    if target == tensorrt_api.ONNX:
        return None, None
    api = load_builder(target)
    return api.version, None if api.is_rtx else cuda.gpus()[0][0]


def _report(bar: Any, stage: Stage, step: str) -> None:
    describe(bar, f"building {stage.name}: {step}")


def build_engines(folder: Path, manifest: Manifest) -> None:
    """Build every stage for the manifest's target, and record the engines in it."""
    stages = list(manifest.stages())
    for stage in stages:
        stage.engine = None
    manifest.versions.pop("tensorrt", None)
    version, manifest.gpu = toolchain(manifest.target)
    if version is None:
        return
    manifest.versions["tensorrt"] = version
    api = load_builder(manifest.target)
    with progress_bar(len(stages), "engine") as bar:
        for stage in stages:
            path = folder / stage.gpu_graph
            try:
                built = build_engine(
                    api,
                    onnx.load(path),
                    _profile(stage),
                    plugins=manifest.plugins,
                    report=partial(_report, bar, stage),
                )
            except InputError:
                raise
            except TrtVosError as error:
                raise TrtVosError(
                    f"{stage.name}: {error}\nBuild with --target onnx, then run `trt-vos reduce`."
                ) from error
            name = f"{stage.name}.engine"
            (folder / name).write_bytes(built.plan)
            stage.engine = EngineFile(name, built.plugin_layers, built.activation_bytes)
            bar.update()
