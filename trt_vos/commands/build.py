"""`trt-vos build`."""

import argparse
from pathlib import Path

from trt_vos.commands import options as shared
from trt_vos.commands.printing import print_json, print_table
from trt_vos.engines.folder import read_manifest, write_manifest
from trt_vos.engines.manifest import ENGINE_SIDE, MAX_SIDE
from trt_vos.engines.tensorrt_api import ONNX, RTX, TENSORRT
from trt_vos.engines.toolchain import choose_toolchain
from trt_vos.errors import InputError
from trt_vos.model.variants import DEFAULT, DETECTOR, VARIANTS

EXAMPLES = """\
trt-vos build                           # build the default model, in build/sam2.1-tiny/
trt-vos build --list-models             # list the models that --model takes
trt-vos build --checkpoint weights.pt   # build from your own weights
trt-vos build --from build/sam2.1-tiny  # rebuild the engines for this GPU and TensorRT
"""
_EXPORT_OPTIONS = [
    "model",
    "checkpoint",
    "size",
    "preset",
    "precision",
    "memory_gap",
    "memory_frames",
    "random_weights",
    "no_prompter",
    "detector",
    "no_detector",
]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "--out",
        type=Path,
        metavar="DIR",
        help="the engine folder to write (default: build/<model>, build/<model>-<preset>, or the "
        "--from folder)",
    )
    add(
        "--from",
        type=Path,
        dest="source",
        metavar="DIR",
        help="rebuild this folder's engines from its ONNX files, for another GPU or TensorRT "
        "version",
    )
    add("--list-models", action="store_true", help="list the models, and build nothing")

    model = parser.add_argument_group("model")
    add = model.add_argument
    add(
        "--model",
        metavar="NAME",
        help="the model to build: a name from --list-models, or a Hugging Face id (default: the "
        f"model in --checkpoint, or else {DEFAULT})",
    )
    add(
        "--checkpoint",
        type=Path,
        metavar="FILE",
        help="the weights to load (default: download the published ones)",
    )
    add(
        "--random-weights",
        action="store_true",
        help="use random weights, to try the build or measure speed without a checkpoint",
    )
    add(
        "--no-prompter",
        action="store_true",
        help="build an AOT model that takes only masks as prompts: no clicks, boxes or --detect",
    )
    either = model.add_mutually_exclusive_group()
    either.add_argument(
        "--detector",
        metavar="ID",
        help="the object detector for --detect: the Hugging Face id or the folder of a "
        f"`transformers` model (default: {DETECTOR})",
    )
    either.add_argument(
        "--no-detector",
        action="store_true",
        help="leave out the detector, which --detect and `trt-vos blur` need",
    )

    add = parser.add_argument_group("speed and accuracy").add_argument
    add(
        "--preset",
        choices=("exact", "fast"),
        help="`exact` runs on whole frames, as the published model does, and `fast` uses smaller "
        "inputs (default: neither; SAM 2.1 runs on a crop around each object)",
    )
    add(
        "--size",
        type=shared.size,
        nargs="+",
        action="extend",
        metavar="HxW",
        help="the network's input sizes for whole frames. A video of any size uses the one "
        "nearest its shape (default: 1024x1024 for SAM 2.1, 480p for AOT)",
    )
    add(
        "--precision",
        choices=("fp16", "fp32"),
        help="the precision on the GPU; fp32 also turns off int8 on the CPU (default: fp16)",
    )
    add(
        "--memory-frames",
        type=shared.count(2, 64),
        metavar="N",
        help="how many frames the memory bank holds (default: 8)",
    )
    add(
        "--memory-gap",
        type=shared.count(1, 9999),
        metavar="N",
        help="store every Nth frame in the memory bank (default: the model's own, 1 for SAM 2.1)",
    )

    add = parser.add_argument_group("engines").add_argument
    add(
        "--target",
        choices=(TENSORRT, RTX, ONNX),
        help="the library to build engines for; `onnx` writes only the ONNX files (default: the "
        "first of these that works here)",
    )
    add(
        "--device",
        default="auto",
        help="the GPU to build for: auto or cuda:N. With cpu, TensorRT-RTX builds for another "
        "machine (default: auto)",
    )
    add(
        "--max-side",
        type=shared.count(1024, MAX_SIDE),
        metavar="N",
        help="the longest side of a video frame that the engines accept, in pixels (default: "
        f"{ENGINE_SIDE}, or that of the --from folder)",
    )
    add(
        "--no-plugins",
        action="store_true",
        help="build without TensorRT plugins, so that plain trtexec can load the engines",
    )


def _list_models(as_json: bool) -> None:
    rows = [
        {
            "model": row.name,
            "parameters (M)": row.megaparameters,
            "published J&F": row.published_jf,
            "on": row.benchmark,
            "CPU s/frame": row.cpu_seconds,
            "verified by": row.verified,
            "licence": row.licence,
            "weights": row.source,
        }
        for row in VARIANTS.values()
    ]
    if as_json:
        print_json(rows)
    else:
        print_table(list(rows[0]), [list(row.values()) for row in rows])
        print("\ndocs/models.md gives the sources, and the machine that was timed.")


def run(options: argparse.Namespace) -> int:
    if options.list_models:
        _list_models(options.json)
        return 0
    from trt_vos.jobs import build

    toolchain = choose_toolchain(options.target, options.device, plugins=not options.no_plugins)
    if options.source:
        if given := [name for name in _EXPORT_OPTIONS if getattr(options, name)]:
            flag = "--" + given[0].replace("_", "-")
            raise InputError(f"--from keeps the folder's ONNX files, so {flag} cannot change")
        out = options.out or options.source
        outcome = build.rebuild(options.source, out, toolchain, options.max_side)
    else:
        settings = build.Settings(
            model=options.model,
            checkpoint=options.checkpoint,
            sizes=options.size,
            preset=options.preset,
            precision=options.precision or "fp16",
            memory_gap=options.memory_gap,
            memory_frames=options.memory_frames,
            random_weights=options.random_weights,
            prompter=not options.no_prompter,
            has_detector=not options.no_detector,
            detector=options.detector,
            max_side=options.max_side or ENGINE_SIDE,
        )
        outcome = build.build(settings, options.out, toolchain)
    result = {"folder": str(outcome.folder), "model": outcome.model, "built": outcome.is_new}
    status, manifest = 0, read_manifest(outcome.folder)
    if toolchain.gpu and manifest.validated_on != toolchain.gpu.name:
        from trt_vos.checks.validation import validate
        from trt_vos.commands.validate import print_report

        device = f"cuda:{toolchain.gpu.number}"
        report = validate(outcome.folder, checkpoint=options.checkpoint, device=device)
        status, result["validation"] = int(not report.passed), report.as_json()
        if report.passed:
            manifest.validated_on = toolchain.gpu.name
            write_manifest(outcome.folder, manifest)
        if not options.json:
            print_report(report)
    if not (options.json or status):
        print(f"{outcome.folder} is {'ready' if outcome.is_new else 'up to date'}")
    if options.json:
        print_json(result)
    return status
