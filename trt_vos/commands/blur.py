"""`trt-vos blur`."""

import argparse
import logging
from pathlib import Path

from trt_vos.commands import export
from trt_vos.commands import options as shared
from trt_vos.commands.infer import execute
from trt_vos.errors import InputError
from trt_vos.jobs.export_results.job import check_is_not_source, check_out
from trt_vos.jobs.export_results.options import ExportOptions
from trt_vos.jobs.infer import Run
from trt_vos.jobs.request import Request, clip_name, default_out
from trt_vos.results.locks import latest_record
from trt_vos.runtime.detection.search import LOWEST_SCORE, SearchOptions, known_classes
from trt_vos.runtime.media.sources.opening import is_on_disk
from trt_vos.runtime.media.writers.layout import OutputOptions

EXAMPLES = """\
trt-vos blur street.mp4                      # blur everyone, into street-blur.mp4
trt-vos blur street.mp4 --style mosaic       # pixelate them instead
trt-vos blur street.mp4 --detect person,car  # blur cars too
trt-vos blur street.mp4 --overwrite          # write it again, after corrections in the studio
"""
_log = logging.getLogger(__name__)
# Missing nobody comes first, so a low score is enough and an unconfirmed object stays for long.
_MIN_SCORE, _PATIENCE = 0.5, 150


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("clip", type=Path, help="the clip to blur: a video, or a folder of frames")
    shared.add_engine(parser)
    add(
        "--out",
        type=Path,
        metavar="FILE",
        help="the video to write, as .mp4 or .mov (default: <clip>-blur.mp4)",
    )
    add("--result", type=Path, metavar="DIR", help="the folder for the masks (default: <clip>-vos)")
    add(
        "--detect",
        default="person",
        metavar="CLASSES",
        help="the classes to blur, such as person,car (default: person)",
    )
    add(
        "--detect-score",
        type=shared.number(LOWEST_SCORE, 1),
        default=_MIN_SCORE,
        metavar="X",
        help=f"the detector score that a new object needs, from {LOWEST_SCORE} to 1. A lower one "
        f"blurs more (default: {_MIN_SCORE})",
    )
    export.add_edges(parser, only_blurs=True)
    add(
        "--overwrite",
        action="store_true",
        help="replace an existing blurred video; the masks and your corrections are kept",
    )
    shared.add_backend(parser)


def _check_result(folder: Path, search: SearchOptions) -> None:
    """A result that was searched less thoroughly may have missed someone."""
    earlier = latest_record(folder)
    if earlier and earlier.options.search != search:
        raise InputError(
            f"{folder} was tracked with other settings; choose another --result, or blur its "
            f"objects with `trt-vos export {folder} --to blur`"
        )


def run(options: argparse.Namespace) -> int:
    clip = options.clip
    if not is_on_disk(clip):
        raise InputError(f"{clip} is not a video file or a folder of frames")
    folder = options.result or default_out(str(clip))
    out = options.out or Path(f"{clip_name(clip)}-blur.mp4")
    check_is_not_source(out, clip)
    check_out("blur", out, options.overwrite)
    engine = shared.loaded_engine(options)
    classes = known_classes(engine.manifest, options.detect)
    _check_result(folder, search := SearchOptions(classes, 1, options.detect_score, _PATIENCE))
    request = Request(
        video=str(clip),
        out=folder,
        detect=options.detect,
        detect_every=search.every,
        detect_score=search.min_score,
        patience=search.patience,
        outputs=OutputOptions(overlay=False),
        update=True,
    )
    job = Run(engine, request)
    _log.info("%s", engine.description)
    try:
        execute(job)
    except InputError as error:  # here the result's folder has another flag
        raise InputError(str(error).replace("another --out", "another --result")) from error
    except KeyboardInterrupt:
        raise KeyboardInterrupt("run it again to go on") from None
    concealer = export.concealer(options)
    order = ExportOptions(
        folder, "blur", out, video=clip, concealer=concealer, overwrite=options.overwrite
    )
    export.deliver(order, as_json=options.json)
    return 0
