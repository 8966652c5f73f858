"""`trt-vos validate`."""

import argparse
from pathlib import Path

from trt_vos.checks import long_clip
from trt_vos.checks.report import Report
from trt_vos.checks.validation import validate
from trt_vos.commands import options as shared
from trt_vos.commands.printing import print_json, print_table
from trt_vos.commands.sample import read_sample
from trt_vos.engines.folder import read_manifest

EXAMPLES = """\
trt-vos validate                                    # check the only engine folder in build/
trt-vos validate --engine packed --device cuda:1    # check this folder on the second GPU
trt-vos validate --video clip.mp4 --mask first.png  # check on a clip of your own
"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    shared.add_engine(parser)
    shared.add_sample(parser)
    add(
        "--frames",
        type=shared.count(2, 300),
        metavar="N",
        help="how many frames of --video to read (default: enough to overwrite the memory bank)",
    )
    add(
        "--checkpoint",
        type=Path,
        metavar="FILE",
        help="the weights that the folder was built from, for the comparison with PyTorch "
        "(default: the published ones, if already downloaded)",
    )
    shared.add_device(parser)


def print_report(report: Report) -> None:
    rows = [
        (
            x.check,
            x.stage,
            f"{x.error:.3g}",
            f"{x.tolerance:.3g}",
            "ok" if x.passed else "FAILS",
            x.where[:60],
        )
        for x in report.findings
    ]
    print_table(("check", "stage", "error", "tolerance", "result", "worst at"), rows)
    print()
    for reason in report.not_checked:
        print(f"Not checked: {reason}")
    if failure := report.first_failure:
        print(f"FAILED. The first failure is in {failure.stage} ({failure.check}): {failure.where}")
    else:
        skipped = len(report.not_checked)
        print("All checks passed" + (f"; {skipped} could not be made here." if skipped else "."))


def run(options: argparse.Namespace) -> int:
    frames = options.frames or long_clip.tracked_frames(read_manifest(options.engine)) + 1
    report = validate(
        options.engine,
        read_sample(options, frames),
        options.checkpoint,
        device=options.device,
        cuda_graphs=options.cuda_graphs,
    )
    if options.json:
        print_json(report.as_json())
    else:
        print_report(report)
    return int(not report.passed)
