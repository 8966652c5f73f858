"""What a GPU would do for the runs that speed.py recorded: arithmetic, launches and blocks.

Nothing runs on a GPU. Both engine folders must have been built by TensorRT-RTX, whose plans name
their kernels. The other version must be one whose graphs have fixed shapes.
"""

import argparse
import functools
import json
import math
from collections import Counter

import onnx
from speed import FILLING, RELEASE, WORK

from trt_vos.bench.arithmetic import blank_inputs, graph_operations
from trt_vos.commands.printing import print_table
from trt_vos.engines.folder import read_manifest
from trt_vos.plugins.geometry import MEMORY_ATTENTION, kernel_spec

OURS = "default"
NETWORK_ROLES = ("encode", "reference", "propagate", "memorize")
STAGES = {x: read_manifest(WORK / x).networks[0].stages for x in (OURS, RELEASE)}


@functools.cache
def kernels(folder: str, role: str) -> int:
    return (WORK / folder / STAGES[folder][role].engine.name).read_bytes().count(b"function={")


@functools.cache
def fixed_operations(role: str) -> int:
    """Of a GPU graph of the other version."""
    model = onnx.load(WORK / RELEASE / STAGES[RELEASE][role].gpu_graph)
    graph = onnx.shape_inference.infer_shapes(model, data_prop=True).graph
    shapes = {x.name: list(x.dims) for x in graph.initializer}
    for value in (*graph.input, *graph.value_info, *graph.output):
        shapes[value.name] = [x.dim_value for x in value.type.tensor_type.shape.dim]
    products = 0
    for node in graph.node:
        if node.op_type in ("MatMul", "Conv", "ConvTranspose"):
            given, weights, result = (shapes[x] for x in (*node.input[:2], node.output[0]))
            assert all(given) and all(result), node.name
            depth = given[-1] if node.op_type == "MatMul" else math.prod(weights[1:])
            products += depth * math.prod(given if node.op_type == "ConvTranspose" else result)
    return 2 * products


@functools.cache
def operations_with_spans(role: str, span: int, **sizes: int) -> int:
    """The CPU graph does the GPU's work if it is given all the room for keys, as the GPU's is."""
    stage = STAGES[OURS][role]
    inputs = blank_inputs(stage, sizes)
    if "spans" in inputs:
        inputs["spans"][:, 1] = span
    return graph_operations(WORK / OURS / stage.cpu_graph, inputs)


def operations(role: str, sizes: dict, filled: dict) -> float:
    if role not in NETWORK_ROLES:
        return 0
    least = operations_with_spans(role, 1, **sizes)
    if not filled:
        return least
    mean_span = filled["keys"] / sizes["objects"]
    return least + (operations_with_spans(role, 2, **sizes) - least) * (mean_span - 1)


@functools.cache
def attention_specs(role: str) -> list:
    graph = onnx.load(WORK / OURS / STAGES[OURS][role].gpu_graph).graph
    nodes = [x for x in graph.node if x.op_type == MEMORY_ATTENTION]
    fields = [{x.name: x.i for x in node.attribute} for node in nodes]
    names = ("heads", "channels", "value_channels")
    return [kernel_spec(MEMORY_ATTENTION, **{name: x[name] for name in names}) for x in fields]


def attention_launches(role: str, sizes: dict) -> list[list]:
    """Of each plugin layer. The bank's keys are counted as few as the queries."""
    objects, queries = sizes.get("objects", 1), sizes.get("tokens") or 4 * sizes.get("cells", 0)
    return [
        x.launches(
            [(objects, queries, x.heads, x.channels), (objects * queries, x.heads, x.channels)]
        )
        for x in attention_specs(role)
    ]


def counted(clip: dict) -> Counter:
    totals = Counter(frames=clip["frames"])
    for role, sizes, filled in clip["calls"]:
        totals["operations"] += operations(role, sizes, filled)
        totals["launches"] += kernels(OURS, role) + sum(map(len, attention_launches(role, sizes)))
    objects, tracked = len(clip["jf"]), clip["frames"] - 1
    runs = dict.fromkeys(("resize", "encode"), clip["frames"]) | {"reference": objects}
    runs |= dict.fromkeys(("propagate", "memorize", "merge"), objects * tracked)
    for role, count in runs.items():
        totals["their operations"] += count * fixed_operations(role) if role in NETWORK_ROLES else 0
        totals["their launches"] += count * kernels(RELEASE, role)
    return totals


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--crowded", default="schoolgirls", help="a clip with a row of its own")
    crowded = parser.parse_args().crowded
    paths = (WORK / "results" / "default, fp32").glob("*.json")
    clips = {x.stem: json.loads(x.read_text()) for x in paths if x.stem != FILLING}
    counts = {name: counted(clip) for name, clip in clips.items()}
    print_table(
        ("clips", "a frame's", "ours", "theirs", "ratio"),
        [
            (
                group,
                name,
                *(f"{x[side + key] / x['frames'] / unit:.0f}" for side in ("", "their ")),
                f"{x['their ' + key] / x[key]:.2f}",
            )
            for group, x in (("all", sum(counts.values(), Counter())), (crowded, counts[crowded]))
            for name, key, unit in (("GFLOP", "operations", 1e9), ("launches", "launches", 1))
        ],
    )
    blocks = [
        math.prod(launches[0].grid)
        for clip in clips.values()
        for role, sizes, _ in clip["calls"]
        for launches in attention_launches(role, sizes)
    ]
    print(f"blocks in an attention: {min(blocks)} to {max(blocks)}")


if __name__ == "__main__":
    main()
