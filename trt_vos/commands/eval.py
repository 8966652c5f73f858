"""`trt-vos eval`."""

import argparse
from pathlib import Path

from trt_vos.checks import scores
from trt_vos.commands import options as shared
from trt_vos.commands.printing import print_json, print_table
from trt_vos.errors import InputError, TrtVosError

EXAMPLES = """\
trt-vos eval --pred clip-vos --truth annotations/clip              # score a result by J&F
trt-vos eval --engine build/sam2.1-tiny --truth DAVIS --split val  # track DAVIS, then score it
"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "--pred",
        type=Path,
        metavar="DIR",
        help="the masks to score: a folder of masks, or a result of `infer` or `batch`. With "
        "--engine, they are written here (default: <truth>-<engine>-vos)",
    )
    add(
        "--truth",
        type=Path,
        required=True,
        metavar="DIR",
        help="the ground truth: a folder of masks, or a DAVIS or YouTube-VOS folder. With "
        "--engine, that data set is tracked first",
    )
    shared.add_engine(parser, required=False)
    add(
        "--split",
        metavar="NAME",
        help="with --engine, track and score only this DAVIS split, such as val",
    )
    add("--partial", action="store_true", help="score only the clips and frames that --pred has")
    add(
        "--all-frames",
        action="store_true",
        help="also score each clip's first and last frame, which DAVIS leaves out",
    )
    shared.add_backend(parser)


def _track(options: argparse.Namespace) -> Path:
    from trt_vos.jobs.batch import clips
    from trt_vos.jobs.batch import job as batch
    from trt_vos.jobs.batch.worker import Setup
    from trt_vos.jobs.request import Request
    from trt_vos.runtime.media.writers.layout import OutputOptions

    if not clips.is_data_set(options.truth):
        raise InputError("with --engine, --truth must hold JPEGImages and Annotations")
    out = options.pred or Path(
        f"{options.truth.resolve().name}-{options.engine.resolve().name}-vos"
    )
    template = Request("", out, outputs=OutputOptions(overlay=False), resume=True, snapshots=0)
    setup = Setup(options.engine, options.backend, options.device, options.cuda_graphs)
    results = batch.run(setup, clips.find(options.truth, template, options.split), out)
    if failed := [result for result in results if result.error]:
        raise TrtVosError(f"{len(failed)} clips failed, first {failed[0].clip}: {failed[0].error}")
    return out


def run(options: argparse.Namespace) -> int:
    if not (options.pred or options.engine):
        raise InputError("pass --pred to score masks, or --engine to make them first")
    found = scores.score_tree(
        _track(options) if options.engine else options.pred,
        options.truth,
        partial=options.partial or bool(options.split),
        skip_ends=not options.all_frames,
    )
    objects = [{"sequence": x.sequence, "id": x.id, **scores.overall([x])} for x in found]
    total = scores.overall(found)
    if options.json:
        print_json({**total, "objects": objects})
        return 0
    rows = [*objects, {"sequence": "mean over objects", "id": len(found), **total}]
    cells = ([f"{x:.1f}" if isinstance(x, float) else x for x in row.values()] for row in rows)
    print_table(("sequence", "object", "J&F", "J", "F"), cells)
    return 0
