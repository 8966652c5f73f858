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
from trt_vos.jobs.export_results.options import MAX_VAL, ExportOptions, exact_rate
from trt_vos.progress import progress_bar
from trt_vos.runtime.media.writers.concealing import STYLES, Concealer
from trt_vos.runtime.media.writers.data_sets import DATA_SETS
from trt_vos.runtime.media.writers.edges import Edges

EXAMPLES = """\
trt-vos export clip-vos --to prores                    # the objects cut out, for an editor
trt-vos export clip-vos --to mp4 --background white    # the objects over a colour or an image
trt-vos export clip-vos --to yolo --every 5            # a training set of every fifth frame
"""
_WITH_MATTES = (*VIDEOS, "exr")
# The flags that only some formats take.
_FORMATS_OF = {
    "grow": _WITH_MATTES,
    "feather": _WITH_MATTES,
    "soft": _WITH_MATTES,
    "hard": _WITH_MATTES,
    "background": ("mp4",),
    "blur": ("blur",),
    "style": ("blur",),
    "fps": tuple(VIDEOS),
    "classes": tuple(DATA_SETS),
    "every": tuple(DATA_SETS),
    "skip_doubtful": tuple(DATA_SETS),
    "val": ("yolo", "coco"),
}


def _words(text: str) -> list[str]:
    return [word.strip() for word in text.split(",") if word.strip()] or [text]


def _rate(text: str) -> Fraction:
    with suppress(ValueError, ZeroDivisionError):
        if 0 < (rate := Fraction(text)) <= 1000:
            return exact_rate(rate)
    raise argparse.ArgumentTypeError(f"{text!r} is not a frame rate, such as 25 or 23.976")


def add_edges(parser: shared.Flags, *, only_blurs: bool) -> None:
    """The flags that `blur` shares."""
    add, by_size = parser.add_argument, "follows each object's size"
    edge = f"it {by_size}" if only_blurs else f"0, but in a blurred video it {by_size}"
    add("--style", choices=STYLES, help="how a blurred video conceals objects (default: blur)")
    for flag, least, most, about in (
        (
            "--blur",
            1,
            1000,
            f"the blur's strength, or half a mosaic's cell (default: it {by_size})",
        ),
        ("--grow", -500, 500, f"move each object's edge out, or in if negative (default: {edge})"),
        ("--feather", 0, 500, f"fade the edge out over this width (default: {edge})"),
    ):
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


def _add_list(parser: shared.Flags, flag: str, about: str) -> None:
    parser.add_argument(flag, type=_words, nargs="+", action="extend", metavar="LIST", help=about)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("result", type=Path, help="a folder that `infer` or `batch` wrote")
    add(
        "--to",
        choices=FORMATS,
        required=True,
        help="prores and webm have alpha, mp4 has a new background, matte is white on black, and "
        "exr is a folder of mattes; coco, yolo, cvat and mots are data sets",
    )
    add("--out", type=Path, metavar="PATH", help="the file or folder (default: <clip>-<format>)")
    _add_list(
        parser, "--objects", "the ids, names or classes to export, as in 1,dog (default: all)"
    )
    add("--video", type=Path, metavar="PATH", help="the source clip, if it has moved")
    add("--accept-changed", action="store_true", help="take a source that was graded or re-encoded")
    add("--overwrite", action="store_true", help="replace an earlier export")

    videos = parser.add_argument_group("videos and EXR frames")
    add = videos.add_mutually_exclusive_group().add_argument
    add("--soft", action="store_true", help="take the edge that the picture shows (the default)")
    add("--hard", action="store_true", help="keep the mask's own black and white edge")
    add_edges(videos, only_blurs=False)
    add = videos.add_argument
    add(
        "--background",
        metavar="COLOUR|IMAGE",
        help="what is behind the objects in an mp4, such as green or beach.jpg (default: black)",
    )
    add("--fps", type=_rate, metavar="RATE", help="the rate of a folder of frames (default: 24)")

    data_sets = parser.add_argument_group("data sets")
    _add_list(data_sets, "--classes", "the classes to number first, in this order")
    add = data_sets.add_argument
    add(
        "--val",
        type=shared.number(0, MAX_VAL),
        metavar="SHARE",
        help="the share of images to validate on (default: 0.2 for yolo; coco is not split)",
    )
    add(
        "--every",
        type=shared.count(1, 1_000_000),
        metavar="N",
        help="take one frame in N (default: 1)",
    )
    add("--skip-doubtful", action="store_true", help="leave out the frames that are flagged")


def run(options: argparse.Namespace) -> int:
    for name, formats in _FORMATS_OF.items():
        if getattr(options, name) and options.to not in formats:
            flag = name.replace("_", "-")
            raise InputError(f"--{flag} is for --to {', '.join(formats)}, not for {options.to}")
    order = ExportOptions(
        result=options.result,
        format=options.to,
        out=options.out or Path(default_name(options.result, options.to)),
        objects=[word for words in options.objects or () for word in words],
        classes=[word for words in options.classes or () for word in words],
        video=options.video,
        accepts_changes=options.accept_changed,
        edges=Edges(options.grow or 0, options.feather or 0, options.hard),
        background=options.background or ExportOptions.background,
        val=options.val,
        every=options.every or 1,
        skips_doubtful=options.skip_doubtful,
        concealer=concealer(options),
        rate=options.fps,
        overwrite=options.overwrite,
    )
    deliver(order, as_json=options.json)
    return 0
