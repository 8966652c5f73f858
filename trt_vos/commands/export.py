"""`trt-vos export`."""

import argparse
from contextlib import suppress
from fractions import Fraction
from pathlib import Path

from trt_vos.commands import options as shared
from trt_vos.commands.printing import print_flagged, print_json
from trt_vos.commands.signals import interrupting_on_sigterm
from trt_vos.errors import InputError
from trt_vos.jobs.export_results.as_mattes import VIDEOS
from trt_vos.jobs.export_results.job import FORMATS, ExportJob, default_name
from trt_vos.jobs.export_results.options import ExportOptions, exact_rate
from trt_vos.progress import progress_bar
from trt_vos.runtime.media.writers.concealing import STYLES, Concealer
from trt_vos.runtime.media.writers.data_sets import DATA_SETS
from trt_vos.runtime.media.writers.edges import Edges

_WITH_MATTES = (*VIDEOS, "exr")
# The flags that only some formats take.
_FORMATS_OF = {
    "grow": _WITH_MATTES,
    "feather": _WITH_MATTES,
    "soft": _WITH_MATTES,
    "blur": ("blur",),
    "style": ("blur",),
    "fps": tuple(VIDEOS),
    "classes": tuple(DATA_SETS),
}


def _words(text: str) -> list[str]:
    return [word.strip() for word in text.split(",") if word.strip()] or [text]


def _rate(text: str) -> Fraction:
    with suppress(ValueError, ZeroDivisionError):
        if 0 < (rate := Fraction(text)) <= 1000:
            return exact_rate(rate)
    raise argparse.ArgumentTypeError(f"{text!r} is not a frame rate, such as 25 or 23.976")


def add_edges(parser: argparse.ArgumentParser) -> None:
    """The flags that `blur` shares."""
    add = parser.add_argument
    add("--style", choices=STYLES, help="how a blurred video conceals objects (default: blur)")
    for flag, least, most, about in (
        ("--blur", 1, 1000, "the blur's strength, or half the side of a mosaic's cell"),
        ("--grow", -500, 500, "the margin round each object, or negative to shrink it"),
        ("--feather", 0, 500, "the width of the soft edge"),
    ):
        about += " (default in a blurred video: it follows each object's size)"
        add(flag, type=shared.number(least, most), metavar="PIXELS", help=about)


def concealer(options: argparse.Namespace) -> Concealer:
    return Concealer(options.style or "blur", options.blur, options.grow, options.feather)


def deliver(order: ExportOptions, *, as_json: bool) -> None:
    """Make an export, and print what came of it."""
    job = ExportJob(order)
    with interrupting_on_sigterm(), progress_bar(job.frames, "frame") as bar:
        job.execute(bar.update)
    if as_json:
        flagged = {str(folder): count for folder, count in job.flagged.items()}
        facts = {"frames": job.frames, "objects": job.objects, "flagged": flagged}
        print_json({"out": str(order.out), "format": order.format, **facts})
        return
    print(f"{order.out}: {job.frames} frames, {job.objects} object{'s' * (job.objects != 1)}")
    print_flagged(job.flagged)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("result", type=Path, help="a folder that `infer` or `batch` wrote")
    add("--to", choices=FORMATS, required=True, help="a video, EXR frames or a data set")
    add("--out", type=Path, metavar="PATH", help="default: <result>-<format>")
    for flag, about in (
        ("--objects", "ids, names or classes, with commas between; default: all"),
        ("--classes", "data sets: the first categories, in this order"),
    ):
        add(flag, type=_words, nargs="+", action="extend", metavar="LIST", help=about)
    add_edges(parser)
    add("--soft", action="store_true", help="use the mattes of `infer --mattes soft`")
    add("--fps", type=_rate, metavar="RATE", help="for a folder of frames (default 24)")
    add("--video", type=Path, metavar="PATH", help="the source, or its folder, if it has moved")
    add("--accept-changed", action="store_true", help="take a source that was graded or re-encoded")
    add("--overwrite", action="store_true", help="replace an earlier export")


def run(options: argparse.Namespace) -> int:
    for flag, formats in _FORMATS_OF.items():
        if getattr(options, flag) and options.to not in formats:
            raise InputError(f"--{flag} is for --to {', '.join(formats)}, not for {options.to}")
    order = ExportOptions(
        result=options.result,
        format=options.to,
        out=options.out or Path(default_name(options.result, options.to)),
        objects=[word for words in options.objects or () for word in words],
        classes=[word for words in options.classes or () for word in words],
        video=options.video,
        accepts_changes=options.accept_changed,
        edges=Edges(options.grow or 0, options.feather or 0),
        soft=options.soft,
        concealer=concealer(options),
        rate=options.fps,
        overwrite=options.overwrite,
    )
    deliver(order, as_json=options.json)
    return 0
