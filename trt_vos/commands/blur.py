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

_log = logging.getLogger(__name__)
# Missing nobody comes first, so a low score is enough and an unconfirmed object stays for long.
_MIN_SCORE, _PATIENCE = 0.5, 150


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    parser.epilog = "Example: trt-vos blur street.mp4 --style mosaic"
    add("clip", type=Path, help="a video, or a folder of frames")
    shared.add_engine(parser)
    add("--out", type=Path, metavar="FILE", help="the blurred video (default: <clip>-blur.mp4)")
    add("--result", type=Path, metavar="DIR", help="the folder for the masks (default: <clip>-vos)")
    add("--detect", default="person", metavar="CLASSES", help="what to blur (default: person)")
    add(
        "--detect-score",
        type=shared.number(LOWEST_SCORE, 1),
        default=_MIN_SCORE,
        metavar="X",
        help=f"how sure the detector must be of a new object (default: {_MIN_SCORE})",
    )
    export.add_edges(parser)
    add("--overwrite", action="store_true", help="replace the video; the masks are kept")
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
