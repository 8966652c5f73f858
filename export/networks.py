"""All the stages of a model at one input size, and their ONNX files."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

import onnx_ir as ir

from trt_vos.engines.manifest import (
    CHECKSUM,
    MAX_BATCH,
    Memory,
    Network,
    Stage,
    Tensor,
    input_sizes,
)
from trt_vos.export import aot, cropping, lowering, processing, quantization, sam2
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
    processing: dict[str, processing.Glue]


def _stage(name: str, definition: Definition) -> Stage:
    outputs = definition.outputs | {CHECKSUM: Tensor([1], "float32")}
    stage = Stage(name, definition.inputs, outputs, f"{name}.cpu.onnx", f"{name}.gpu.onnx")
    stage.ranges, stage.bank_dims = definition.ranges, definition.bank_dims
    stage.convolution_dims = definition.convolution_dims
    return stage


def plan(
    model: Model,
    size: tuple[int, int],
    memory: Memory,
    *,
    prefix: str = "",
    only: Collection[str] | None = None,
    crops: Sequence[int] = (),
) -> Plan:
    module, align_corners = model.module, False
    if isinstance(module, AotNetwork):
        definitions, align_corners = aot.definitions(module, *size, memory), module.align_corners
        merging: processing.Merging = (
            "before upsampling" if module.merges_before_upsampling else "after upsampling"
        )
        small = {
            "shrink": processing.shrink(*size),
            "resize": processing.resize(*size),
            "resize_yuv": processing.resize(*size, is_yuv=True),
            "merge": processing.merge(
                definitions["propagate"].outputs["logits"], merging, align_corners
            ),
        }
    else:
        sizes = input_sizes(size, list(crops))
        network = Sam2Network(module, sizes).requires_grad_(False)
        batch = MAX_BATCH if crops and not only else 1
        definitions, grid = sam2.definitions(network, sizes, memory, batch), sam2.grid_ranges(sizes)
        small = {
            "crop": cropping.crop(grid),
            "crop_yuv": cropping.crop(grid, is_yuv=True),
            "paste": cropping.paste(grid),
            "label": cropping.label(),
        }

    stages = {}
    for role in only or [*definitions, *small]:
        name = f"{prefix}{role}-{size[0]}x{size[1]}"
        if role in small:
            file = f"{name}.glue.onnx"
            on_gpu = f"{name}.gpu.onnx" if small[role].gpu_model else file
            stage = Stage(name, small[role].inputs, small[role].outputs, file, on_gpu)
            stage.ranges = small[role].ranges
        else:
            stage = _stage(name, definitions[role])
        stages[role] = stage
    return Plan(Network(*size, stages, align_corners, crops=list(crops)), definitions, small)


def detector_plan(detector: DetectorNetwork) -> Plan:
    height, width = detector.size
    definition = Definition(detector, lambda x: detector(x["image"]), image_input(height, width))
    definition.int8_part = detector.linear_part
    stages = {"detect": _stage(f"detect-{height}x{width}", definition)}
    network = Network(height, width, stages, False, classes=detector.classes)
    return Plan(network, {"detect": definition}, {})


def write(plan: Plan, role: str, folder: Path, precision: str) -> None:
    """Write the ONNX files of one stage."""
    stage = plan.network.stages[role]
    if role in plan.processing:
        ir.save(plan.processing[role].model, folder / stage.cpu_graph)
        if on_gpu := plan.processing[role].gpu_model:
            ir.save(on_gpu, folder / stage.gpu_graph)
        return
    definition = plan.definitions[role]
    traced = trace(definition)
    # The published model's masks, and those of an fp32 folder, are the reference for the others.
    may_round = precision == "fp16" and bool(plan.network.crops or role == "detect")
    int8_part = definition.int8_part if may_round else None
    if int8_part:
        quantization.mark_linear_layers(traced, int8_part)
    tidy(traced)
    if role == "detect":
        fold_padding_masks(traced)
    ir.save(lowering.for_cpu(traced), folder / stage.cpu_graph)
    if int8_part:
        stage.int8_graph, rounded = f"{stage.name}.int8.onnx", traced.clone()
        quantization.quantize(rounded)
        ir.save(lowering.for_cpu(rounded), folder / stage.int8_graph)
    ir.save(lowering.for_gpu(traced, definition, precision), folder / stage.gpu_graph)
    if lowering.has_large_attention(traced, definition):
        stage.cuda_graph = f"{stage.name}.cuda.onnx"
        model = lowering.for_cuda_provider(traced, definition, precision)
        ir.save(model, folder / stage.cuda_graph)
