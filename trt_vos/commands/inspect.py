"""`trt-vos inspect`."""

import argparse
from collections import Counter
from dataclasses import asdict
from pathlib import Path
from typing import Any

import onnx
import onnx_ir as ir

from trt_vos.commands import options as shared
from trt_vos.commands.printing import print_json, print_table
from trt_vos.engines.folder import read_whole_manifest, select_stages, verify
from trt_vos.engines.manifest import SOURCE, Manifest, Stage
from trt_vos.plugins.geometry import DOMAIN

EXAMPLES = """\
trt-vos inspect                             # describe the only engine folder in build/
trt-vos inspect --engine build/sam2.1-tiny  # describe this engine folder
trt-vos inspect --stage encode              # list the nodes of the encoder's graph
"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    shared.add_engine(parser)
    add = parser.add_argument
    add(
        "--stage",
        metavar="NAME",
        help="list the nodes of this stage, such as encode, with their PyTorch source lines",
    )
    add(
        "--graph",
        choices=("gpu", "cpu"),
        default="gpu",
        help="show the ONNX graphs for the GPU or those for the CPU (default: gpu)",
    )


def _argument(value: ir.Value | None) -> str:
    if value is not None and value.const_value is not None and value.const_value.size <= 6:
        return str(value.const_value.numpy().tolist())
    return "_" if value is None else f"%{value.name}"


def _precision(value: ir.Value) -> str:
    return value.dtype.short_name() if value.dtype else "?"


def _node(node: ir.Node) -> dict[str, Any]:
    attributes = [f"{x.name}={x.value}" for x in node.attributes.values()]
    return {
        "name": node.name,
        "operator": node.op_type,
        "is_plugin": node.domain == DOMAIN,
        "precision": _precision(node.outputs[0]),
        "results": [f"%{x.name}: {_precision(x)}{x.shape or ''}" for x in node.outputs],
        "arguments": [*map(_argument, node.inputs), *attributes],
        "source": node.metadata_props.get(SOURCE),
    }


def _describe(folder: Path, manifest: Manifest, stage: Stage, graph: str) -> dict[str, Any]:
    name = stage.gpu_graph if graph == "gpu" else stage.cpu_graph
    verify(folder, manifest, [name])
    model = ir.from_proto(onnx.shape_inference.infer_shapes(onnx.load(folder / name)))
    nodes = [_node(node) for node in model.graph]
    return {
        "name": stage.name,
        "operators": dict(Counter(node["operator"] for node in nodes).most_common()),
        "precisions": dict(Counter(node["precision"] for node in nodes).most_common()),
        "plugins": dict(Counter(node["operator"] for node in nodes if node["is_plugin"])),
        "plugin_layers": len(stage.engine.plugin_layers) if stage.engine else None,
        "activation_bytes": stage.engine and stage.engine.activation_bytes,
        "nodes": nodes,
    }


def _counts(counts: dict[str, int]) -> str | None:
    return ", ".join(f"{count} {name}" for name, count in counts.items()) or None


def _print_summary(manifest: Manifest, described: list[dict[str, Any]]) -> None:
    memory, weights = manifest.memory, " with RANDOM WEIGHTS" * manifest.random_weights
    print(f"{manifest.model}{weights}, {manifest.precision}, for {manifest.gpu or manifest.target}")
    print(f"memory: {memory.frames} frames, gap {memory.gap}; folder format {manifest.format}")
    versions = dict(manifest.versions)
    if manifest.detector:
        print(
            f"detector: {versions.pop('detector', '')}, for", ", ".join(manifest.detector.classes)
        )
    print(*(f"{name} {version[:12]}" for name, version in versions.items()), sep=", ")
    print()
    print_table(
        ("stage", "nodes by precision", "activations (MB)", "plugin layers", "plugin nodes"),
        (
            (
                x["name"],
                _counts(x["precisions"]),
                x["activation_bytes"] and f"{x['activation_bytes'] / 1e6:.1f}",
                x["plugin_layers"],
                _counts(x["plugins"]),
            )
            for x in described
        ),
    )
    print()
    for stage in described:
        print(f"{stage['name']}: {_counts(stage['operators'])}")


def _print_graph(stage: Stage, nodes: list[dict[str, Any]]) -> None:
    print(f"\n{stage.name}")
    for side, tensors in (("input", stage.inputs), ("output", stage.outputs)):
        for name, tensor in tensors.items():
            print(f"  {side} %{name}: {tensor.dtype}{tensor.shape}")
    source = None
    for node in nodes:
        if node["source"] not in (None, source):
            source = node["source"]
            print(f"  # {source}")
        print(
            f"  {', '.join(node['results'])} = {node['operator']}({', '.join(node['arguments'])})"
        )


def run(options: argparse.Namespace) -> int:
    manifest = read_whole_manifest(options.engine)
    stages = select_stages(manifest, options.stage)
    described = [_describe(options.engine, manifest, stage, options.graph) for stage in stages]
    if options.json:
        print_json({"manifest": asdict(manifest), "stages": described})
        return 0
    _print_summary(manifest, described)
    for stage, about in zip(stages, described, strict=True) if options.stage else ():
        _print_graph(stage, about["nodes"])
    return 0
