"""Arguments that several commands share."""

import argparse
import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, Protocol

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


class Flags(Protocol):
    """A parser, or one of its argument groups."""

    def add_argument(self, *args: Any, **kwargs: Any) -> argparse.Action: ...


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
        help="the engine folder, made by `trt-vos build`"
        + " (default: the only one in build/)" * required,
    )


def add_device(flags: Flags) -> None:
    flags.add_argument(
        "--device",
        default="auto",
        help="where the model runs: auto, cpu, cuda or cuda:N (default: auto, which prefers a GPU)",
    )
    flags.add_argument(
        "--no-cuda-graphs",
        action="store_false",
        dest="cuda_graphs",
        help="run TensorRT without CUDA graphs",
    )


def add_backend(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("back end and device")
    group.add_argument(
        "--backend",
        choices=BACKENDS,
        default="auto",
        help="the library that runs the model (default: auto, which tries TensorRT, then ONNX "
        "Runtime on a GPU, then the CPU)",
    )
    add_device(group)


def loaded_engine(options: argparse.Namespace) -> Engine:
    """The one that `add_engine` and `add_backend` name."""
    return Engine(
        options.engine, options.backend, device=options.device, cuda_graphs=options.cuda_graphs
    )


def add_sample(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "--video",
        metavar="CLIP",
        help="run on this clip, which needs --mask (default: a synthetic clip)",
    )
    add("--mask", type=Path, metavar="FILE", help="the mask of the first frame of --video")


def add_detection(flags: Flags) -> None:
    add = flags.add_argument
    add(
        "--detect",
        metavar="CLASSES",
        help="find and track every object of these classes, such as person,dog",
    )
    add(
        "--detect-every",
        type=count(1, 100000),
        metavar="N",
        help=f"with --detect, look for new objects every N frames (default: {EVERY})",
    )
    add(
        "--detect-score",
        type=number(LOWEST_SCORE, 1),
        metavar="X",
        help=f"the detector score that a new object needs, from {LOWEST_SCORE} to 1. A lower one "
        f"finds more objects, and more false ones (default: {MIN_SCORE})",
    )


def check_detection(options: argparse.Namespace) -> None:
    if (options.detect_every or options.detect_score) and options.detect is None:
        raise InputError("--detect-every and --detect-score need --detect")


def add_tracking(parser: argparse.ArgumentParser) -> None:
    """How masks are read and what is written, for `infer` and `batch`."""
    finding = parser.add_argument_group("finding objects automatically")
    add_detection(finding)
    finding.add_argument(
        "--max-objects",
        type=count(1, 254),
        default=3,
        metavar="N",
        help="with no prompt and no --detect, track up to N main objects (default: %(default)s)",
    )

    add = parser.add_argument_group("reading masks").add_argument
    add(
        "--mask-kind",
        choices=KINDS,
        default="auto",
        help="how to read a mask: `labels` takes each value as an object id, `binary` takes one "
        "object, and `colours` takes each colour as an object (default: auto)",
    )
    add("--invert-mask", action="store_true", help="take a mask's black part as the object")
    add(
        "--no-void",
        action="store_true",
        help="read 255 in a mask as an object id, not as DAVIS's void label",
    )

    add = parser.add_argument_group("tracking").add_argument
    add(
        "--forward-only",
        action="store_true",
        help="do not track an object backward from its first prompt",
    )
    add(
        "--snapshots",
        type=count(0, 1000),
        metavar="N",
        help="keep up to N saved tracker states for each object, so that --update can restart "
        f"near a correction (default: {MAX_FILES})",
    )

    add = parser.add_argument_group("output besides the masks").add_argument
    add(
        "--mattes",
        choices=("hard", "soft"),
        help="write a matte of each object: `hard` is black and white, and `soft` has the edge "
        "that the picture shows",
    )
    add(
        "--cutouts",
        action="store_true",
        help="write each object as RGBA images, with a soft edge unless --mattes is `hard`",
    )
    add("--coco", action="store_true", help="write coco.json, with RLE masks, boxes and areas")
    add(
        "--no-overlay",
        action="store_true",
        help="do not write overlay.mp4, the video with the masks drawn on it",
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
