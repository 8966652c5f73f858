"""A stand-in for SAM 2.1's networks: an engine folder that tracks objects by their colour.

It has the real stages' roles and tensors and the real glue, and runs on ONNX Runtime in about a
millisecond a frame. Its masks depend on every slot of the memory, so a wrong state shows in them.
"""

import numpy as np
import onnx_ir as ir

from trt_vos.engines.folder import write_manifest
from trt_vos.engines.manifest import MAX_POINTS, Manifest, Memory, Network, Stage, Tensor
from trt_vos.export import glue

SIDE = 128
RED, GREEN, BLUE, YELLOW = (230, 20, 20), (20, 230, 20), (20, 20, 230), (230, 230, 20)
KNOWN_COLOURS = {RED: "person", GREEN: "person", BLUE: "dog", YELLOW: "traffic light"}
CLASSES = ["person", "dog", "traffic light"]
FLOAT = ir.DataType.FLOAT


def floats(*shape):
    return Tensor(list(shape), "float32")


IMAGE, LOGITS = floats(1, 3, SIDE, SIDE), floats(1, 1, SIDE, SIDE)


def mean_colour(ops, image, weights):
    total = ops.Add(ops.ReduceSum(weights, keepdims=0), 1e-6)
    return ops.Div(ops.ReduceSum(ops.Mul(image, weights), [0, 2, 3], keepdims=0), total)


def near(ops, image, colour, radius):
    offset = ops.Sub(image, ops.Reshape(colour, [1, 3, 1, 1]))
    return ops.Mul(ops.Sub(radius, ops.ReduceL2(offset, [1])), 40.0)


def encode():
    ops = glue._Writer("encode", image=IMAGE)
    deviation, mean = (x.reshape(1, 3, 1, 1) for x in (glue._DEVIATION, glue._MEAN))
    rgb = ops.Add(ops.Mul(ops.inputs[0], deviation), mean)
    chroma = ops.Sub(rgb, ops.ReduceMin(rgb, [1]))
    hue = ops.Div(chroma, ops.Add(ops.ReduceMax(chroma, [1]), 0.01))
    return ops.finish(coarse=(hue, IMAGE))


def reference():
    ops = glue._Writer("reference", coarse=IMAGE, mask=Tensor([SIDE, SIDE], "int32"))
    colour = mean_colour(ops, ops.inputs[0], ops.Cast(ops.inputs[1], to=FLOAT))
    return ops.finish(memory=(colour, floats(3)), pointer=(ops.Identity(colour), floats(3)))


def propagate():
    ops = glue._Writer(
        "propagate",
        coarse=IMAGE,
        frames=floats("frames", 3),
        frame_ages=Tensor(["frames"], "int32"),
        pointers=floats("pointers", 3),
        pointer_ages=floats("pointers"),
    )
    image, frames, frame_ages, pointers, pointer_ages = ops.inputs
    everything = [frames, ops.Cast(frame_ages, to=FLOAT), pointers, pointer_ages]
    history = ops.Sum(*(ops.ReduceSum(x, keepdims=0) for x in everything))
    wobble = ops.Mul(ops.Sin(ops.Mul(history, 50.0)), 0.03)
    colour = ops.ReduceMean(pointers, [0], keepdims=0)
    return ops.finish(
        logits=(near(ops, image, colour, ops.Add(wobble, 0.25)), LOGITS),
        pointer=(colour, floats(3)),
        scores=(ops.Add(wobble, [5.0, 0.85]), floats(2)),
    )


def memorize():
    ops = glue._Writer("memorize", coarse=IMAGE, logits=LOGITS)
    colour = mean_colour(ops, ops.inputs[0], ops.Sigmoid(ops.inputs[1]))
    return ops.finish(memory=(colour, floats(3)))


def click():
    """Pixels like those in the middle of the box or the positive clicks, at four tolerances."""
    ops = glue._Writer(
        "click",
        coarse=IMAGE,
        points=floats("points", 2),
        kinds=Tensor(["points"], "int32"),
        hint=floats(SIDE, SIDE),
        use_hint=Tensor([1], "int32"),
    )
    image, points, kinds = ops.inputs[:3]
    counts = ops.Unsqueeze(ops.Gather([1e-6, 1.0, 1.0, 1.0, 0.0], kinds), [1])
    centre = ops.Div(ops.ReduceSum(ops.Mul(points, counts), [0]), ops.ReduceSum(counts))
    places = (np.indices((SIDE, SIDE))[::-1].transpose(1, 2, 0) + 0.5) / SIDE
    distance = ops.ReduceL2(ops.Sub(places, centre), [2], keepdims=0)
    colour = mean_colour(ops, image, ops.Exp(ops.Mul(distance, -60.0)))
    logits = near(ops, image, colour, np.array([0.25, 0.25, 0.15, 0.05]).reshape(1, 4, 1, 1))
    return ops.finish(
        logits=(ops.Squeeze(logits, [0]), floats(4, SIDE, SIDE)),
        scores=(ops.Identity([0.9, 0.9, 0.8, 0.7]), floats(4)),
    )


def detect():
    """A box around the pixels of each of `KNOWN_COLOURS`."""
    ops = glue._Writer("detect", image=IMAGE)
    colours = np.array(list(KNOWN_COLOURS)).reshape(-1, 3, 1, 1) / 255
    offsets = ops.ReduceL2(ops.Sub(ops.inputs[0], colours), [1], keepdims=0)
    inside = ops.Cast(ops.Less(offsets, 0.25), to=FLOAT)
    places, starts, ends = np.arange(SIDE) / SIDE, [], []
    for axis in (1, 2):
        lines = ops.ReduceMax(inside, [axis], keepdims=0)
        starts.append(ops.Sub(1.0, ops.ReduceMax(ops.Mul(lines, 1 - places), [1])))
        ends.append(ops.ReduceMax(ops.Mul(lines, places + 1 / SIDE), [1]))
    start, end = ops.Concat(*starts, axis=1), ops.Concat(*ends, axis=1)
    boxes = ops.Concat(ops.Mul(ops.Add(start, end), 0.5), ops.Sub(end, start), axis=1)
    scores = np.array([[0.95 * (x == y) for x in CLASSES] for y in KNOWN_COLOURS.values()])
    chances = ops.Mul(ops.ReduceMax(lines, [1]), scores)
    return ops.finish(
        chances=(chances, floats(*scores.shape)), boxes=(boxes, floats(len(scores), 4))
    )


def _detector(folder):
    graph, file = detect(), "detect.onnx"
    ir.save(graph.model, folder / file)
    stages = {"detect": Stage("detect-colour", graph.inputs, graph.outputs, file, file)}
    return Network(SIDE, SIDE, "antialiased", stages, False, classes=CLASSES)


def write(folder, detector=False):
    memory = Memory(8, 1, 6)
    ranges = {"frames": (1, 8, 8), "pointers": (1, 19, 19), "points": (2, 3, MAX_POINTS + 3)}
    graphs = {x.__name__: x() for x in (encode, reference, propagate, memorize, click)}
    graphs["resize"] = glue.resize(SIDE, SIDE, "antialiased")
    graphs["merge"] = glue.merge(LOGITS, "independent", align_corners=False)
    stages = {}
    for role, graph in graphs.items():
        file = f"{role}.onnx"
        ir.save(graph.model, folder / file)
        stages[role] = Stage(f"{role}-colour", graph.inputs, graph.outputs, file, file)
        stages[role].ranges = ranges | glue.VIDEO_RANGES
    stages["propagate"].bank_dims = ["frames", "pointers"]
    network = Network(SIDE, SIDE, "antialiased", stages, align_corners=False)
    manifest = Manifest("colours", "sam2", False, "fp32", memory, [network], recipe="c")
    manifest.detector = _detector(folder) if detector else None
    write_manifest(folder, manifest)
    return folder
