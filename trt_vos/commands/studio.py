"""`trt-vos studio`."""

import argparse
import logging
import threading
import webbrowser
from contextlib import closing
from pathlib import Path

from trt_vos.commands import listening
from trt_vos.commands import options as shared
from trt_vos.errors import InputError
from trt_vos.jobs.request import default_out
from trt_vos.studio.app_state import AppState
from trt_vos.studio.opening import clip_of, is_result
from trt_vos.studio.routes import studio_app

EXAMPLES = """\
trt-vos studio clip.mp4  # mark and track a clip's objects in a browser
trt-vos studio           # drop a video on the page, or choose a recent project
trt-vos studio clip-vos  # correct a result of the studio or of infer
"""
_log = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "clip",
        nargs="?",
        type=Path,
        help="the video, folder of frames or result folder to open (default: choose in the "
        "browser)",
    )
    add("--video", type=Path, metavar="CLIP", help="another way to give the clip")
    add(
        "--out",
        type=Path,
        metavar="DIR",
        help="the result folder to save the work in (default: <clip>-vos)",
    )
    add(
        "--prompts",
        type=Path,
        metavar="FILE",
        help="start from a JSON file of prompts, or from COCO, LabelMe or YOLO labels",
    )
    add(
        "--no-browser",
        action="store_true",
        help="print the studio's address without opening a browser",
    )
    add(
        "--max-upload",
        type=shared.count(1, 1 << 20),
        default=16384,
        metavar="MB",
        help="the largest video that may be dropped on the page (default: %(default)s)",
    )
    listening.add_arguments(parser, port=0)


def _clip_and_out(options: argparse.Namespace) -> tuple[Path, Path] | None:
    if options.clip and options.video:
        raise InputError("give one clip, with or without --video")
    if (given := options.clip or options.video) is None:
        if options.out and is_result(options.out):
            return clip_of(options.out), options.out
        if options.prompts:
            raise InputError("--prompts needs a clip")
        return None
    if not is_result(given):
        return given, options.out or default_out(str(given))
    if options.out and options.out.resolve() != given.resolve():
        raise InputError(f"{given} is a result, which is edited in place; leave --out out")
    return clip_of(given), given


def _show(url: str) -> None:
    if not webbrowser.open(url):
        _log.info("no browser was found, so open the address yourself")


def run(options: argparse.Namespace) -> int:
    wanted = _clip_and_out(options)
    with (
        listening.hosting(options) as (host, engine),
        closing(AppState(engine, options.out, options.max_upload << 20)) as app_state,
    ):
        if wanted:
            app_state.open(*wanted, options.prompts)
        app, url = studio_app(app_state), host.url("http", "/")
        listening.announce(options, host, f"The studio is at {url}\nCtrl-C stops it.", url=url)
        if not options.no_browser:  # a browser in the terminal would not return
            threading.Thread(target=_show, args=(url,), daemon=True).start()
        host.run(app)
    return 0
