"""`trt-vos batch`."""

import argparse
from collections import Counter
from dataclasses import asdict
from pathlib import Path

from trt_vos.commands import options as shared
from trt_vos.commands.printing import print_flagged, print_json
from trt_vos.commands.signals import interrupting_on_sigterm
from trt_vos.jobs.batch import clips
from trt_vos.jobs.batch import job as batch
from trt_vos.jobs.batch.worker import Setup
from trt_vos.jobs.request import Request

EXAMPLES = """\
trt-vos batch clips                      # track each clip, and write to clips-vos/
trt-vos batch clips --detect person,dog  # track every person and dog in each clip
trt-vos batch DAVIS --split val          # track DAVIS's validation set
trt-vos batch clips.csv --ray HEAD:6379  # track a list of clips on a Ray cluster
"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "clips",
        type=Path,
        help="a folder of clips, a DAVIS or YouTube-VOS folder, or a CSV file with a `video` "
        "column. In a folder of clips, <name>.png or <name>.json holds a clip's prompts",
    )
    shared.add_engine(parser)
    add(
        "--out",
        type=Path,
        metavar="DIR",
        help="the folder to write, with one result folder for each clip (default: <clips>-vos)",
    )
    add("--split", metavar="NAME", help="track only this DAVIS split, such as val")
    add(
        "--workers",
        type=shared.count(1, 100000),
        metavar="N",
        help="how many clips to track at once (default: one for each GPU, or for each machine if "
        "there is no GPU)",
    )
    add("--ray", metavar="ADDRESS", help="run on the Ray cluster at this address")
    either = parser.add_mutually_exclusive_group()
    either.add_argument(
        "--overwrite",
        action="store_true",
        help="track every clip from scratch (default: skip finished clips, and resume the others)",
    )
    either.add_argument(
        "--update",
        action="store_true",
        help="apply changed prompts to existing results, and track only what they change",
    )
    shared.add_tracking(parser)
    shared.add_backend(parser)


def run(options: argparse.Namespace) -> int:
    out = options.out or Path(f"{options.clips.resolve().stem}-vos")
    template = Request(
        video="",
        out=out,
        expects_prompts=True,
        overwrite=options.overwrite,
        resume=not options.overwrite,
        update=options.update,
        **shared.tracking(options),
    )
    setup = Setup(options.engine, options.backend, options.device, options.cuda_graphs)
    requests = clips.find(options.clips, template, options.split)
    try:
        with interrupting_on_sigterm():
            results = batch.run(
                setup, requests, out, workers=options.workers, ray_address=options.ray
            )
    except KeyboardInterrupt:
        if options.overwrite:
            raise
        raise KeyboardInterrupt("run it again to go on") from None
    counts = Counter(result.status for result in results)
    totals = {status: counts[status] for status in ("done", "skipped", "failed")}
    if options.json:
        print_json({**totals, "clips": [asdict(result) for result in results]})
    else:
        for result in results:
            if result.error:
                print(f"FAILED {result.clip}: {result.error}")
        print_flagged({out / x.clip: x.flagged for x in results if x.flagged})
        print(f"{out}:", ", ".join(f"{count} {status}" for status, count in totals.items()))
    return int(counts["failed"] > 0)
