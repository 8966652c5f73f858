"""Arguments that several commands share."""

import argparse
import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from trt_vos.engines.manifest import FILE_NAME
from trt_vos.errors import InputError
from trt_vos.runtime.backends.choice import BACKENDS
from trt_vos.runtime.detection.detector import MIN_SCORE
from trt_vos.runtime.detection.search import EVERY, LOWEST_SCORE
from trt_vos.runtime.engine import Engine
from trt_vos.runtime.media.writers.layout import OutputOptions
from trt_vos.runtime.prompts.mask_reader import KINDS
from trt_vos.runtime.propagation.snapshots import MAX_FILES

_ONLY_ENGINE = "\0"  # no path can be this; argparse converts a default as it would an argument


def size(text: str) -> tuple[int, int]:
    if not (match := re.fullmatch(r"(\d+)[xX](\d+)", text)):
        raise argparse.ArgumentTypeError(f"{text!r} is not HEIGHTxWIDTH, such as 480x848")
    return int(match[1]), int(match[2])


def count(least: int, most: int) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not text.isdecimal() or not least <= int(text) <= most:
            raise argparse.ArgumentTypeError(f"{text!r} is not a number from {least} to {most}")
        return int(text)

    return parse


def number(least: float, most: float) -> Callable[[str], float]:
    def parse(text: str) -> float:
        with suppress(ValueError):
            if least <= float(text) <= most:
                return float(text)
        raise argparse.ArgumentTypeError(f"{text!r} is not a number from {least:g} to {most:g}")

    return parse


def _engine_folder(text: str) -> Path:
    if text != _ONLY_ENGINE:
        return Path(text)
    found = sorted(x.parent for x in Path("build").glob(f"[!.]*/{FILE_NAME}"))
    if len(found) != 1:
        held = ", ".join(map(str, found)) or "no engine folder; `make engines` makes one"
        raise argparse.ArgumentTypeError(f"it is needed, since build/ holds {held}")
    return found[0]


def add_engine(parser: argparse.ArgumentParser, *, required: bool = True) -> None:
    parser.add_argument(
        "--engine",
        type=_engine_folder,
        default=_ONLY_ENGINE if required else None,
        metavar="DIR",
        help="a folder made by `build`" + "; default: the only one in build/" * required,
    )


def add_device(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--device", default="auto", help="auto, cpu, cuda or cuda:N")
    parser.add_argument(
        "--no-cuda-graphs",
        action="store_false",
        dest="cuda_graphs",
        help="TensorRT: enqueue each stage, instead of replaying a CUDA graph",
    )


def add_backend(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--backend", choices=BACKENDS, default="auto")
    add_device(parser)


def loaded_engine(options: argparse.Namespace) -> Engine:
    """The one that `add_engine` and `add_backend` name."""
    return Engine(
        options.engine, options.backend, device=options.device, cuda_graphs=options.cuda_graphs
    )


def add_sample(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--video", help="a clip of your own, in place of a drawn one")
    parser.add_argument("--mask", type=Path, help="the objects on that clip's first frame")


def add_detection(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--detect", metavar="CLASSES", help="track every object of these, such as person,dog")
    add(
        "--detect-every",
        type=count(1, 100000),
        metavar="N",
        help=f"frames from one look for new objects to the next (default {EVERY})",
    )
    add(
        "--detect-score",
        type=number(LOWEST_SCORE, 1),
        metavar="X",
        help=f"how sure the detector must be of a new object (default {MIN_SCORE})",
    )


def check_detection(options: argparse.Namespace) -> None:
    if (options.detect_every or options.detect_score) and options.detect is None:
        raise InputError("--detect-every and --detect-score need --detect")


def add_tracking(parser: argparse.ArgumentParser) -> None:
    """How masks are read and what is written, for `infer` and `batch`."""
    add = parser.add_argument
    add("--mask-kind", choices=KINDS, default="auto", help="how to read an ambiguous mask")
    add("--invert-mask", action="store_true", help="the object is what a mask leaves black")
    add("--no-void", action="store_true", help="take 255 as an id, not as void")
    add(
        "--max-objects",
        type=count(1, 254),
        default=3,
        metavar="N",
        help="the most to find when there is no prompt (default 3)",
    )
    add_detection(parser)
    add("--forward-only", action="store_true", help="track no object before its first prompt")
    add("--mattes", choices=("hard", "soft"), help="write a grey matte for each object")
    add("--cutouts", action="store_true", help="write each object as an RGBA cut-out")
    add("--coco", action="store_true", help="write coco.json, with RLE masks, boxes and areas")
    add("--no-overlay", action="store_true", help="leave out overlay.mp4")
    add(
        "--snapshots",
        type=count(0, 1000),
        metavar="N",
        help=f"the most saved states that are kept for each object (default {MAX_FILES})",
    )


def tracking(options: argparse.Namespace) -> dict[str, Any]:
    """The fields of a request that `add_tracking` sets."""
    check_detection(options)
    return {
        "mask_kind": options.mask_kind,
        "inverts_masks": options.invert_mask,
        "void": not options.no_void,
        "max_objects": options.max_objects,
        "detect": options.detect,
        "detect_every": options.detect_every,
        "detect_score": options.detect_score,
        "forward_only": options.forward_only,
        "snapshots": options.snapshots,
        "outputs": OutputOptions(
            not options.no_overlay, options.mattes, options.cutouts, options.coco
        ),
    }
