"""All the stages of a model at one input size, and their ONNX files."""

from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import onnx_ir as ir

from trt_vos.engines.manifest import CHECKSUM, Memory, Network, Stage, Tensor
from trt_vos.export import aot, glue, lowering, sam2
from trt_vos.export.graphs import tidy
from trt_vos.export.padding import fold_padding_masks
from trt_vos.export.stages import Definition, image_input
from trt_vos.export.tracing import trace
from trt_vos.model.aot.networks import AotNetwork
from trt_vos.model.checkpoints import Model
from trt_vos.model.detector import DetectorNetwork
from trt_vos.model.sam2 import Sam2Network


@dataclass
class Plan:
    """A network's entry in the manifest, and what each of its stages is made from."""

    network: Network
    definitions: dict[str, Definition]
    glue: dict[str, glue.Glue]


def _stage(name: str, definition: Definition) -> Stage:
    outputs = definition.outputs | {CHECKSUM: Tensor([1], "float32")}
    stage = Stage(name, definition.inputs, outputs, f"{name}.cpu.onnx", f"{name}.gpu.onnx")
    stage.ranges, stage.bank_dims = definition.ranges, definition.bank_dims
    return stage


def plan(
    model: Model,
    size: tuple[int, int],
    memory: Memory,
    *,
    prefix: str = "",
    only: Collection[str] | None = None,
    focus: bool = False,
) -> Plan:
    module, windows = model.module, None
    resampling: Literal["bicubic", "antialiased"]
    merging: glue.Merging
    if isinstance(module, AotNetwork):
        definitions = aot.definitions(module, *size, memory)
        resampling, align_corners = "bicubic", module.align_corners
        merging = "before upsampling" if module.merges_before_upsampling else "after upsampling"
        small = {"shrink": glue.shrink(*size)}
    else:
        network = Sam2Network(module, *size).requires_grad_(False)
        windows = sam2.focus_windows(*network.grid) if focus else sam2.whole_frames(*network.grid)
        definitions = sam2.definitions(network, memory, windows)
        resampling, align_corners, merging, small = "antialiased", False, "independent", {}
    small["resize"] = glue.resize(*size, resampling)
    small["merge"] = glue.merge(definitions["propagate"].outputs["logits"], merging, align_corners)

    stages = {}
    for role in only or [*definitions, *small]:
        name = f"{prefix}{role}-{size[0]}x{size[1]}"
        if role in small:
            file = f"{name}.glue.onnx"
            stage = Stage(name, small[role].inputs, small[role].outputs, file, file)
            stage.ranges = small[role].ranges
        else:
            stage = _stage(name, definitions[role])
        stages[role] = stage
    return Plan(
        Network(*size, resampling, stages, align_corners, windows=windows), definitions, small
    )


def detector_plan(detector: DetectorNetwork) -> Plan:
    height, width = detector.size
    definition = Definition(detector, lambda x: detector(x["image"]), image_input(height, width))
    stages = {"detect": _stage(f"detect-{height}x{width}", definition)}
    network = Network(height, width, "antialiased", stages, False, classes=detector.classes)
    return Plan(network, {"detect": definition}, {})


def write(plan: Plan, role: str, folder: Path, precision: str) -> None:
    """Write the ONNX files of one stage."""
    stage = plan.network.stages[role]
    if role in plan.glue:
        ir.save(plan.glue[role].model, folder / stage.cpu_graph)
        return
    definition = plan.definitions[role]
    traced = trace(definition)
    tidy(traced)
    if role == "detect":
        fold_padding_masks(traced)
    ir.save(lowering.for_cpu(traced), folder / stage.cpu_graph)
    ir.save(lowering.for_gpu(traced, definition, precision), folder / stage.gpu_graph)
    if lowering.has_large_attention(traced, definition):
        stage.cuda_graph = f"{stage.name}.cuda.onnx"
        model = lowering.for_cuda_provider(traced, definition, precision)
        ir.save(model, folder / stage.cuda_graph)
