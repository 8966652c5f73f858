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
        "--model",
        metavar="NAME",
        help=f"a name or a Hugging Face id; default: what the checkpoint holds, else {DEFAULT}",
    )
    add("--checkpoint", type=Path, metavar="FILE", help="default: download the published weights")
    add(
        "--size",
        type=shared.size,
        nargs="+",
        action="extend",
        metavar="HxW",
        help="the network's input sizes for whole frames; any video runs on the nearest",
    )
    add(
        "--preset",
        choices=("exact", "fast"),
        help="exact: whole frames, as the model was published; fast: smaller inputs",
    )
    add("--precision", choices=("fp16", "fp32"), help="on the GPU (default fp16)")
    add("--target", choices=(TENSORRT, RTX, ONNX), help="default: the best that is installed")
    add("--device", default="auto", help="the GPU to build for: auto, cuda:N, or cpu for none")
    add(
        "--max-side",
        type=shared.count(1024, MAX_SIDE),
        metavar="N",
        help=f"the longest side of a video frame that the engines take ({ENGINE_SIDE})",
    )
    add("--no-plugins", action="store_true", help="build engines that plain trtexec can load")
    add("--memory-gap", type=shared.count(1, 9999), metavar="N", help="frames between memories")
    add("--memory-frames", type=shared.count(2, 64), metavar="N", help="the bank's size (8)")
    add("--random-weights", action="store_true", help="try the toolchain with no checkpoint")
    add("--no-prompter", action="store_true", help="AOT: take only masks, not clicks or boxes")
    either = parser.add_mutually_exclusive_group()
    either.add_argument(
        "--detector",
        metavar="ID",
        help=f"a `transformers` detector on Hugging Face, or its folder (default {DETECTOR})",
    )
    either.add_argument("--no-detector", action="store_true", help="leave the detector out")
    add("--from", type=Path, dest="source", metavar="DIR", help="rebuild a folder's engines")
    add("--out", type=Path, metavar="DIR", help="default: build/<model>, or the --from folder")
    add("--list-models", action="store_true", help="show the models, and build nothing")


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
