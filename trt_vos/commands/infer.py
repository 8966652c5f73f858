"""`trt-vos infer`."""

import argparse
import logging
import re
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import asdict
from itertools import count
from pathlib import Path

from trt_vos.commands import options as shared
from trt_vos.commands.printing import print_json
from trt_vos.commands.signals import deferring_signals
from trt_vos.errors import InputError
from trt_vos.jobs.infer import Run
from trt_vos.jobs.preview import write_preview
from trt_vos.jobs.request import Request, default_out
from trt_vos.progress import progress_bar
from trt_vos.results.record import RUN, Record
from trt_vos.runtime.engine import Engine
from trt_vos.runtime.media.sources.contract import Source
from trt_vos.runtime.prompts.mask_files import PER_OBJECT
from trt_vos.runtime.prompts.prompt import Prompt
from trt_vos.runtime.prompts.prompt_file import PromptEntry, checked_entry

EXAMPLES = """\
trt-vos infer clip.mp4                              # find and track the main objects
trt-vos infer clip.mp4 --detect person,dog          # track every person and dog
trt-vos infer clip.mp4 --box 150,70,515,385         # track the object in this box
trt-vos infer clip.mp4 --prompts fix.json --update  # correct the result in clip-vos/
"""
_log = logging.getLogger(__name__)
_Click = tuple[str, int | None, list[float]]  # its kind, its object's id if given, its numbers
_MAX_SPANS = 6  # of frames to look at, on the last line


def _click(kind: str, form: str) -> Callable[[str], _Click]:
    def parse(text: str) -> _Click:
        object_id, _, rest = text.rpartition(":")
        try:
            numbers = [float(part) for part in re.split(r"[,\s]+", rest.strip(" ()[]"))]
            is_polygon = kind == "polygon" and len(numbers) >= 6 and len(numbers) % 2 == 0
            if is_polygon or len(numbers) == len(form.split(",")) * (kind != "polygon"):
                return kind, int(object_id) if object_id else None, numbers
        except ValueError:
            pass
        raise argparse.ArgumentTypeError(f"{text!r} is not {form} or ID:{form}")

    return parse


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "clip",
        nargs="?",
        help="the clip to track: a video, a folder of frames, camera:N, a URL, or - for stdin",
    )
    add("--video", metavar="CLIP", help="another way to give the clip")
    shared.add_engine(parser)
    add(
        "--out",
        type=Path,
        metavar="DIR",
        help="the result folder to write (default: <clip>-vos, or stream-vos for a camera, a URL "
        "or stdin)",
    )
    either = parser.add_mutually_exclusive_group()
    either.add_argument("--overwrite", action="store_true", help="replace an existing result")
    either.add_argument("--resume", action="store_true", help="continue an interrupted run")
    either.add_argument(
        "--update",
        action="store_true",
        help="add the prompts to an existing result, and track only what they change",
    )
    add(
        "--preview",
        nargs="?",
        const="",
        metavar="FRAME",
        help="write only preview.png, which shows FRAME with its masks and a grid of coordinates "
        "(default: the prompted frame)",
    )

    add = parser.add_argument_group(
        "prompts",
        "A prompt marks an object to track. Coordinates are pixels from the top left corner. "
        "A point, box or polygon starts a new object, unless ID: names one, as in --point "
        "2:300,310.",
    ).add_argument
    for kind, form, about in (
        ("point", "X,Y", "a click on an object"),
        (
            "negative-point",
            "X,Y",
            "a click on a spot to exclude from object ID (default: the last one given)",
        ),
        ("box", "X1,Y1,X2,Y2", "a box around an object, given by two opposite corners"),
        ("polygon", "X1,Y1,X2,Y2,X3,Y3,...", "an object's outline, which becomes its mask"),
    ):
        parse = _click(kind, form)
        add(
            f"--{kind}",
            type=parse,
            action="append",
            dest="clicks",
            metavar=f"[ID:]{form}",
            help=about,
        )
    add(
        "--mask",
        type=Path,
        action="append",
        default=[],
        metavar="PATH",
        help="a mask of the objects, or a folder of masks named after their frames",
    )
    add(
        "--mask-per-object",
        action="store_true",
        help="take each mask file as one object; repeat --mask, or give it a folder",
    )
    add(
        "--prompts",
        type=Path,
        metavar="FILE",
        help="a JSON file of prompts on any frames, or COCO, LabelMe or YOLO labels",
    )

    add = parser.add_argument_group(
        "frames", "FRAME is a frame index from 0, a frame's name, or a time such as 1:02.5."
    ).add_argument
    add(
        "--frame",
        help="the frame that a click, box or mask is on (default: the first frame tracked)",
    )
    add("--start", metavar="FRAME", help="the first frame to track (default: the clip's first)")
    add("--end", metavar="FRAME", help="the last frame to track (default: the clip's last)")
    add(
        "--latest",
        action="store_true",
        help="keep up with a live source, by dropping frames when tracking is too slow",
    )
    shared.add_tracking(parser)
    shared.add_backend(parser)


def _prompts(clicks: list[_Click], has_others: bool) -> tuple[list[Prompt], list[PromptEntry]]:
    taken = {object_id for _, object_id, _ in clicks}
    free = (object_id for object_id in count(1) if object_id not in taken)
    prompts: list[Prompt] = []
    outlines: list[PromptEntry] = []
    last_id = None
    for kind, object_id, (x, y, *rest) in clicks:
        if object_id is None and kind == "negative-point":
            if last_id is None:
                raise InputError("--negative-point needs an ID:, or a --point or --box before it")
            object_id = last_id
        elif object_id is None:
            if has_others:
                raise InputError(f"beside --mask or --prompts, --{kind} needs its object's ID:")
            object_id = next(free)
        last_id = object_id
        if kind == "polygon":
            polygon = [(x, y), *zip(rest[::2], rest[1::2], strict=True)]
            outlines.append(checked_entry({"id": object_id, "polygons": [polygon]}, "--polygon"))
        elif kind == "box":
            prompts.append(Prompt(object_id, box=(x, y, rest[0], rest[1])))
        elif kind == "point":
            prompts.append(Prompt(object_id, points=[(x, y)]))
        else:
            prompts.append(Prompt(object_id, negative_points=[(x, y)]))
    return prompts, outlines


def _preview(engine: Engine, request: Request, options: argparse.Namespace) -> None:
    path, result = write_preview(engine, request, options.preview)
    objects = [{"id": x.id, "area": x.area, "box": x.box} for x in result.objects.values()]
    if options.json:
        print_json({"preview": str(path), "frame": result.index, "objects": objects})
        return
    for x in result.objects.values():
        about = f"{x.area} pixels in {','.join(map(str, x.box))}" if x.box else "absent"
        print(f"object {x.id}{f', {x.class_name}' if x.class_name else ''}: {about}")
    print(f"{path}: frame {result.name}")


def execute(job: Run) -> Record:
    with ExitStack() as stack:
        bar = None

        def show(done: int) -> None:
            nonlocal bar
            if bar is None:  # after the messages of the start
                bar = stack.enter_context(progress_bar(job.expected_frames, "frame"))
            bar.update(done - bar.n)

        return job.execute(on_frame=show, stop=stack.enter_context(deferring_signals()))


def _where_to_look(record: Record, source: Source) -> str:
    spans = [" to ".join(map(source.name_of, sorted(set(x)))) for x in record.review]
    rest = len(spans) - _MAX_SPANS
    more = f" and {rest} more under `review` in {RUN}" if rest > 0 else ""
    return f"; worth a look: {', '.join(spans[:_MAX_SPANS])}{more}" if spans else ""


def run(options: argparse.Namespace) -> int:
    if (options.clip is None) == (options.video is None):
        raise InputError("give one clip, with or without --video; see `trt-vos infer --help`")
    video = options.clip if options.video is None else options.video
    prompts, outlines = _prompts(options.clicks or [], bool(options.mask or options.prompts))
    if len(options.mask) > 1 and not options.mask_per_object:
        _log.warning("only the last --mask counts; %s", PER_OBJECT)
    request = Request(
        video=video,
        out=options.out or default_out(video),
        mask=options.mask[-1] if options.mask and not options.mask_per_object else None,
        object_masks=options.mask if options.mask_per_object else (),
        prompts_file=options.prompts,
        prompts=prompts,
        entries=outlines,
        has_implicit_ids=any(
            x is None and kind != "negative-point" for kind, x, _ in options.clicks or ()
        ),
        frame=options.frame,
        start=options.start,
        end=options.end,
        overwrite=options.overwrite,
        resume=options.resume,
        update=options.update,
        latest=options.latest,
        **shared.tracking(options),
    )
    engine = shared.loaded_engine(options)
    if options.preview is not None:
        _preview(engine, request, options)
        return 0
    job = Run(engine, request)
    _log.info("%s", engine.description)
    record = execute(job)
    if options.json:
        print_json(asdict(record) | ({"skipped": True} if job.was_complete else {}))
        return 0
    objects = f"{len(record.objects)} object{'s' * (len(record.objects) != 1)}"
    is_partial = record.tracked is not None and record.tracked < record.frames
    tracked = f"{record.tracked} tracked at " if is_partial else ""
    speed = f", {tracked}{record.fps:.3g} frames a second" if record.fps else ""
    looking = _where_to_look(record, job.source)
    print(f"{request.out}: {record.frames} frames, {objects}{speed}{looking}")
    return 0
