"""`trt-vos pack`."""

import argparse
from pathlib import Path

from trt_vos.commands.printing import print_json
from trt_vos.engines.manifest import Runner
from trt_vos.errors import InputError
from trt_vos.jobs.packing import pack
from trt_vos.runtime.backends.choice import BACKENDS

EXAMPLES = """\
trt-vos pack build/sam2.1-tiny --backend tensorrt --out packed     # for TensorRT on a GPU
trt-vos pack build/sam2.1-tiny --backend onnxruntime --out packed  # for a machine with no GPU
"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("folder", type=Path, metavar="DIR", help="the engine folder, made by `trt-vos build`")
    add(
        "--backend",
        choices=BACKENDS[1:],
        required=True,
        help="the library that will run the packed folder",
    )
    add(
        "--device",
        choices=("cpu", "cuda"),
        help="with --backend onnxruntime, where the model will run (default: cpu)",
    )
    add("--out", type=Path, required=True, metavar="DIR", help="the packed folder to write")


def run(options: argparse.Namespace) -> int:
    backend, device = options.backend, options.device
    if (backend, device) in (("tensorrt", "cpu"), ("openvino", "cuda")):
        raise InputError(f"{backend} does not run on {device}; leave --device out")
    runner: Runner = "cuda" if (backend, device) == ("onnxruntime", "cuda") else backend
    size = pack(options.folder, runner, options.out)
    where = "a GPU" if runner in ("tensorrt", "cuda") else "the CPU"
    if options.json:
        print_json({"folder": str(options.out), "backend": backend, "bytes": size})
    else:
        print(f"{options.out} has {size / 1e6:.0f} MB, for {backend} on {where}")
    return 0
