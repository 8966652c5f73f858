"""`trt-vos validate`."""

import argparse
from pathlib import Path

from trt_vos.checks.report import Report
from trt_vos.checks.validation import validate
from trt_vos.commands import options as shared
from trt_vos.commands.printing import print_json, print_table
from trt_vos.commands.sample import read_sample


def add_arguments(parser: argparse.ArgumentParser) -> None:
    shared.add_engine(parser)
    shared.add_sample(parser)
    add = parser.add_argument
    add("--frames", type=shared.count(2, 300), default=8, metavar="N", help="of --video (8)")
    add("--checkpoint", type=Path, metavar="FILE", help="the weights, for a live PyTorch run")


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
        print("All that could be checked holds.")


def run(options: argparse.Namespace) -> int:
    report = validate(options.engine, read_sample(options, options.frames), options.checkpoint)
    if options.json:
        print_json(report.as_json())
    else:
        print_report(report)
    return int(not report.passed)
