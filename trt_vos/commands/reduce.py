"""`trt-vos reduce`."""

import argparse
import logging
import tempfile
import zipfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np
import onnx
from google.protobuf.message import DecodeError

from trt_vos.checks import stored, subgraphs
from trt_vos.checks.reduction import Reducer
from trt_vos.checks.watching import Step, Watched, exercise
from trt_vos.commands import options as shared
from trt_vos.commands.printing import print_json
from trt_vos.commands.sample import read_sample
from trt_vos.engines import tensorrt_api
from trt_vos.engines.folder import read_whole_manifest, select_stages, verify
from trt_vos.engines.manifest import Stage
from trt_vos.engines.toolchain import choose_toolchain
from trt_vos.errors import InputError, NonFinite
from trt_vos.runtime.backends.contract import Arrays
from trt_vos.runtime.backends.onnxruntime import OnnxRuntimeBackend

EXAMPLES = """\
trt-vos reduce --engine build/sam2.1-tiny                 # find a failing stage, and shrink it
trt-vos reduce --engine build/sam2.1-tiny --stage encode  # check only the encoder
trt-vos reduce --onnx model.onnx --inputs inputs.npz      # shrink any failing ONNX graph
"""
_log = logging.getLogger(__name__)
_Case = tuple[str, onnx.ModelProto, Arrays]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    shared.add_engine(parser, required=False)
    add(
        "--stage",
        metavar="NAME",
        help="check only this stage of --engine, such as encode or encode-1024x1024 (default: "
        "every stage, until one fails)",
    )
    shared.add_sample(parser)
    add(
        "--frames",
        type=shared.count(2, 300),
        default=3,
        metavar="N",
        help="how many frames of --video to read (default: %(default)s)",
    )
    add("--onnx", type=Path, metavar="FILE", help="reduce this ONNX file instead of an --engine")
    add(
        "--inputs",
        type=Path,
        metavar="NPZ",
        help="the inputs for --onnx, as an .npz file of named arrays (default: seeded random ones)",
    )
    add(
        "--target",
        choices=list(tensorrt_api.MODULES),
        help="the TensorRT library to check the graph with (default: the first of these that "
        "works here)",
    )
    add(
        "--out",
        type=Path,
        default=Path("reproducer"),
        metavar="DIR",
        help="the folder for the smallest failing graph and its repro.py (default: %(default)s)",
    )


def _typed(model: onnx.ModelProto, arrays: Arrays) -> Arrays:
    wanted = subgraphs.random_inputs(model)
    if missing := sorted(wanted.keys() - arrays.keys()):
        raise InputError(f"--inputs has no array named {missing[0]}")
    with np.errstate(over="ignore"):
        return {name: arrays[name].astype(example.dtype) for name, example in wanted.items()}


def _file_case(options: argparse.Namespace) -> Iterator[_Case]:
    try:
        model = onnx.load(options.onnx)
    except DecodeError as error:
        raise InputError(f"{options.onnx} is damaged or is not an ONNX file") from error
    if not model.graph.node:
        raise InputError(f"{options.onnx} holds no graph")
    try:
        arrays = dict(np.load(options.inputs)) if options.inputs else subgraphs.random_inputs(model)
    except (ValueError, TypeError, zipfile.BadZipFile) as error:
        raise InputError(f"{options.inputs} is not an .npz file of arrays") from error
    yield options.onnx.name, model, _typed(model, arrays)


def _stage_cases(options: argparse.Namespace) -> Iterator[_Case]:
    """Each run of each chosen stage, with the inputs that it had on the CPU."""
    folder, manifest = options.engine, read_whole_manifest(options.engine)
    chosen = {stage.name for stage in select_stages(manifest, options.stage)}
    clip = read_sample(options, options.frames) or stored.drawn_clip()
    with tempfile.TemporaryDirectory() as spool:
        runs: list[tuple[Stage, Path]] = []

        def keep(step: Step) -> None:
            if step.stage.name in chosen:
                runs.append((step.stage, Path(spool, f"{len(runs)}.npz")))
                np.savez(runs[-1][1], allow_pickle=False, **step.inputs)

        watched = Watched(OnnxRuntimeBackend(folder, manifest, None), keep)
        for network in manifest.all_networks():
            if any(stage.name in chosen for stage in network.stages.values()):
                with suppress(NonFinite):
                    exercise(manifest, network, watched, clip)
        for stage, path in runs:
            verify(folder, manifest, [stage.gpu_graph])
            model = onnx.load(folder / stage.gpu_graph)
            yield stage.name, model, _typed(model, dict(np.load(path)))


def run(options: argparse.Namespace) -> int:
    if bool(options.engine) == bool(options.onnx):
        raise InputError("pass either --engine or --onnx")
    out = options.out
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise InputError(f"{out} exists; choose another --out")
    target = choose_toolchain(options.target).target
    seen = set()
    with tempfile.TemporaryDirectory() as work:
        reducer = Reducer(Path(work), target)
        for name, model, inputs in (_file_case if options.onnx else _stage_cases)(options):
            _log.info("checking %s", name)
            model = subgraphs.frozen(model, inputs)
            failure = reducer.diagnose(model, inputs, builds=name not in seen)
            seen.add(name)
            if failure:
                _log.info("%s, of %d nodes, fails (%s)", name, len(model.graph.node), failure.kind)
                part, failure = reducer.shrink(model, inputs, failure)
                reducer.write(out, failure, name)
                break
    if failure is None:
        if options.json:
            print_json({"failure": None, "not_checked": reducer.not_checked})
        else:
            print("Nothing fails, so there is nothing to reduce.")
            print(*(f"Not checked: {reason}" for reason in reducer.not_checked), sep="\n")
        return 0
    operators = [node.op_type for node in part.graph.node]
    if options.json:
        result = {"failure": failure.kind, "message": failure.message, "origin": name}
        print_json(result | {"nodes": operators, "folder": str(out)})
    else:
        print(f"{name} reduces to {', '.join(operators)}: {failure.message}")
        print(f"`python {out / 'repro.py'}` shows the failure.")
    return 0
