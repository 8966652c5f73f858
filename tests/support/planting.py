"""Plants faults in copies of engine folders, under checksums that are right."""

import shutil

import numpy as np
import onnx
from onnx import numpy_helper

from trt_vos.engines.folder import read_manifest, write_manifest


def edited(source, target, role, graph, edit):
    """`edit` changes a stage's `graph` ("cpu", "int8" or "gpu"), and its result is returned."""
    shutil.copytree(source, target)
    manifest = read_manifest(target)
    path = target / getattr(manifest.networks[0].stages[role], f"{graph}_graph")
    model = onnx.load(path)
    result = edit(model.graph)
    onnx.save(model, path)
    write_manifest(target, manifest)
    return result


def change(tensor, function):
    array = numpy_helper.to_array(tensor)
    changed = np.ascontiguousarray(function(array), array.dtype)
    tensor.CopyFrom(numpy_helper.from_array(changed, tensor.name))


def change_convolution(graph, function, number=12):
    """Change a convolution's weights, and return the node's name."""
    node = [node for node in graph.node if node.op_type == "Conv"][number]
    change(next(x for x in graph.initializer if x.name == node.input[1]), function)
    return node.name


def overflow(graph):
    return change_convolution(graph, lambda weights: np.sign(weights) * 6e4)


def add_to_output(graph, name, amounts):
    for node in graph.node:
        for names in (node.input, node.output):
            names[:] = [f"sound_{x}" if x == name else x for x in names]
    graph.initializer.append(numpy_helper.from_array(amounts, "planted"))
    graph.node.append(onnx.helper.make_node("Add", [f"sound_{name}", "planted"], [name]))
