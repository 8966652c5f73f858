"""A stand-in for SAM 2.1's networks: an engine folder that tracks objects by their colour.

It has the real stages' roles and tensors and the real cropping and pasting, and runs on ONNX
Runtime in a few milliseconds a frame. Its masks depend on every key of the memory, so a wrong state
shows in them.
"""

import numpy as np
import onnx_ir as ir

from trt_vos.engines.folder import write_manifest
from trt_vos.engines.manifest import (
    MAX_BATCH,
    MAX_POINTS,
    OBJECTS,
    Manifest,
    Memory,
    Network,
    Stage,
    Tensor,
    input_sizes,
)
from trt_vos.export import cropping, processing
from trt_vos.export.sam2 import TOKEN_INDICES, grid_ranges, picture
from trt_vos.runtime.families.sam2_looks import FRAME_AGES

WHOLE, CROPS, SIDE = (384, 512), [128, 256, 384], 128  # the last is the detector's
RED, GREEN, BLUE, YELLOW = (230, 20, 20), (20, 230, 20), (20, 20, 230), (230, 230, 20)
KNOWN_COLOURS = {RED: "person", GREEN: "person", BLUE: "dog", YELLOW: "traffic light"}
CLASSES = ["person", "dog", "traffic light"]
FLOAT = ir.DataType.FLOAT


def floats(*shape):
    return Tensor(list(shape), "float32")


def integers(*shape):
    return Tensor(list(shape), "int32")


IMAGE, POINTERS = floats(1, 3, SIDE, SIDE), 19
PIXELS = [1, 2, 3, 4]  # the axes of a picture


def hues(count):
    return floats(*picture(count, 4), 3)


def mean_colour(ops, image, weights):
    """[objects, 3]."""
    weights = ops.Unsqueeze(weights, [5])
    total = ops.Add(ops.ReduceSum(weights, PIXELS, keepdims=0), 1e-6)
    return ops.Div(ops.ReduceSum(ops.Mul(image, weights), PIXELS, keepdims=0), total)


def near(ops, image, colour, radius):
    offset = ops.Sub(image, ops.Unsqueeze(colour, PIXELS))
    return ops.Mul(ops.Sub(radius, ops.ReduceL2(offset, [5], keepdims=0)), 40.0)


def quartered(ops, picture, *channels):
    """A picture at a quarter of its side."""
    shape = ops.Shape(picture)
    height, width = (ops.Mul(ops.Gather(shape, [axis]), 4) for axis in (1, 3))
    blocks = ops.Reshape(picture, ops.Concat([0], height, [4], width, [4, *channels], axis=0))
    small = ops.ReduceMean(ops.ReduceMean(blocks, [2], keepdims=0), [3], keepdims=0)
    return ops.Reshape(small, ops.Div(shape, [1, 1, 4, 1, 4, *[1] * len(channels)]))


def on_every_token(ops, colour, image):
    shape = ops.Concat(ops.Gather(ops.Shape(image), [0, 1, 3]), [3], axis=0)
    return ops.Expand(ops.Unsqueeze(colour, [1, 2]), shape)


def encode():
    ops = processing.Writer(
        "encode",
        image=floats(*picture(OBJECTS, 16), 3),
        cells=integers("cells"),
        tiles=integers("tiles", 49),
        inverse_indices=integers("cells"),
        sources=TOKEN_INDICES,
    )
    rgb = ops.Add(ops.Mul(quartered(ops, ops.inputs[0], 3), processing.DEVIATION), processing.MEAN)
    chroma = ops.Sub(rgb, ops.ReduceMin(rgb, [5]))
    hue = ops.Div(chroma, ops.Add(ops.ReduceMax(chroma, [5]), 0.01))
    return ops.finish(coarse=(hue, hues(OBJECTS)))


def reference():
    ops = processing.Writer("reference", coarse=hues(1), mask=integers(*picture(1, 16)))
    image, mask = ops.inputs
    colour = mean_colour(ops, image, quartered(ops, ops.Cast(mask, to=FLOAT)))
    return ops.finish(
        memory=(on_every_token(ops, colour, image), floats(1, "rows", "columns", 3)),
        pointer=(ops.Tile(colour, [1, 4]), floats(1, 12)),
    )


def propagate():
    ops = processing.Writer(
        "propagate",
        coarse=hues(OBJECTS),
        memory=floats("keys", 3),
        key_indices=integers("keys"),
        key_ages=integers("keys"),
        pointer_ages=floats(OBJECTS, POINTERS),
        spans=integers(OBJECTS, 2),
    )
    image, memory, places, ages, pointer_ages, spans = ops.inputs
    keys = ops.Cast(ops.Range(0, ops.Gather(ops.Shape(memory), 0), 1), to=ir.DataType.INT32)
    start, end = (ops.Gather(spans, [column], axis=1) for column in range(2))
    own = ops.Cast(ops.And(ops.GreaterOrEqual(keys, start), ops.Less(keys, end)), to=FLOAT)
    ages = ops.Min(ops.Cast(ages, to=FLOAT), float(FRAME_AGES))
    by_key = ops.Sum(ops.ReduceSum(memory, [1], keepdims=0), ages, ops.Cast(places, to=FLOAT))
    # Whole numbers have the same sum in any batch.
    by_key = ops.Mod(ops.Round(ops.Mul(by_key, 1000.0)), 997.0, fmod=1)
    history = ops.Add(ops.ReduceSum(ops.Mul(own, by_key), [1]), ops.ReduceSum(pointer_ages, [1]))
    wobble = ops.Mul(ops.Sin(ops.Mod(history, 100.0, fmod=1)), 0.03)
    pointers = ops.Mul(own, ops.Cast(ops.Equal(ages, float(FRAME_AGES)), to=FLOAT))
    colour = ops.Div(ops.MatMul(pointers, memory), ops.Max(ops.ReduceSum(pointers, [1]), 1.0))
    logits = near(ops, image, colour, ops.Unsqueeze(ops.Add(wobble, 0.25), [2, 3, 4]))
    mask = ops.Cast(ops.Greater(logits, 0.0), to=ir.DataType.INT32)
    return ops.finish(
        logits=(logits, floats(*picture(OBJECTS, 4))),
        pointer=(ops.Tile(colour, [1, 4]), floats(OBJECTS, 12)),
        scores=(ops.Add(wobble, [5.0, 0.85]), floats(OBJECTS, 2)),
        row_areas=(ops.ReduceSum(mask, [3, 4], keepdims=0), integers(OBJECTS, "rows", 4)),
        column_areas=(ops.ReduceSum(mask, [1, 2], keepdims=0), integers(OBJECTS, "columns", 4)),
        conditioned=(ops.Identity(image), hues(OBJECTS)),
    )


def memorize():
    logits = floats(*picture(OBJECTS, 4))
    ops = processing.Writer(
        "memorize", coarse=hues(OBJECTS), logits=logits, scores=floats(OBJECTS, 2)
    )
    image = ops.inputs[0]
    memory = on_every_token(ops, mean_colour(ops, image, ops.Sigmoid(ops.inputs[1])), image)
    return ops.finish(memory=(memory, floats(OBJECTS, "rows", "columns", 3)))


def click():
    """Pixels like those in the middle of the box or the positive clicks, at four tolerances."""
    ops = processing.Writer(
        "click",
        coarse=hues(1),
        points=floats("points", 2),
        kinds=integers("points"),
        hint=floats(*picture(1, 4)),
        use_hint=integers(1),
    )
    image, points, kinds = ops.inputs[:3]
    counts = ops.Unsqueeze(ops.Gather([1e-6, 1.0, 1.0, 1.0, 0.0], kinds), [1])
    centre = ops.Div(ops.ReduceSum(ops.Mul(points, counts), [0], keepdims=0), ops.ReduceSum(counts))
    squares = []
    for axis, shape in ((1, [1, -1, 4, 1, 1]), (3, [1, 1, 1, -1, 4])):
        count = ops.Cast(ops.Mul(ops.Gather(ops.Shape(image), axis), 4), to=FLOAT)
        places = ops.Div(ops.Range(0.5, count, 1.0), count)
        offsets = ops.Sub(places, ops.Gather(centre, int(axis == 1), axis=1))
        squares.append(ops.Reshape(ops.Mul(offsets, offsets), shape))
    colour = mean_colour(ops, image, ops.Exp(ops.Mul(ops.Sqrt(ops.Add(*squares)), -60.0)))
    logits = near(ops, image, colour, np.array([0.25, 0.25, 0.15, 0.05]).reshape(4, 1, 1, 1, 1))
    return ops.finish(
        logits=(logits, floats(*picture(4, 4))),
        scores=(ops.Identity([0.9, 0.9, 0.8, 0.7]), floats(4)),
    )


def detect():
    """A box around the pixels of each of `KNOWN_COLOURS`."""
    ops = processing.Writer("detect", image=IMAGE)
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
    probabilities = ops.Mul(ops.ReduceMax(lines, [1]), scores)
    return ops.finish(
        probabilities=(probabilities, floats(*scores.shape)), boxes=(boxes, floats(len(scores), 4))
    )


def _detector(folder):
    graph, file = detect(), "detect.onnx"
    ir.save(graph.model, folder / file)
    stages = {"detect": Stage("detect-colour", graph.inputs, graph.outputs, file, file)}
    return Network(SIDE, SIDE, stages, False, classes=CLASSES)


def write(folder, detector=False, exact=False):
    """With `exact`, it tracks on whole frames, and has the recipe of the released samples."""
    memory, crops = (Memory(8, 1, 6), []) if exact else (Memory(8, 1, 3), CROPS)
    grid = grid_ranges(input_sizes(WHOLE, crops))
    ranges = {OBJECTS: (1, 1, MAX_BATCH), "points": (2, 3, MAX_POINTS + 3)}
    ranges |= dict.fromkeys(("keys", "cells", "tiles"), (1, 1, 10**5))
    graphs = {x.__name__: x() for x in (encode, reference, propagate, memorize, click)}
    graphs |= {
        "crop": cropping.crop(grid),
        "crop_yuv": cropping.crop(grid, is_yuv=True),
        "paste": cropping.paste(grid),
        "label": cropping.label(),
    }
    stages = {}
    for role, graph in graphs.items():
        files = [f"{role}.onnx", f"{role}.gpu.onnx"]
        for file, model in zip(files, (graph.model, graph.gpu_model or graph.model), strict=True):
            ir.save(model, folder / file)
        stages[role] = Stage(f"{role}-colour", graph.inputs, graph.outputs, *files)
        stages[role].ranges = ranges | grid | processing.VIDEO_RANGES | processing.HALF_RANGES
    stages["propagate"].bank_dims = ["keys"]
    network = Network(*WHOLE, stages, align_corners=False, crops=crops)
    recipe = "c" if exact else "c on crops"
    manifest = Manifest("colours", "sam2", False, "fp32", memory, [network], recipe=recipe)
    manifest.detector = _detector(folder) if detector else None
    write_manifest(folder, manifest)
    return folder
