"""The `trt-vos` command. Each subcommand is a module of `commands`, imported when it is chosen."""

import argparse
import io
import logging
import os
import re
import sys
import textwrap
from collections.abc import Sequence
from contextlib import redirect_stdout
from importlib import import_module
from pathlib import Path
from typing import NoReturn

from trt_vos import __version__
from trt_vos.errors import InputError, TrtVosError
from trt_vos.failures import explained
from trt_vos.printable import PrintableStream, printable
from trt_vos.progress import logging_to_stderr
from trt_vos.urls import without_credentials

# Each command's summary, and the extra that holds what it imports.
_COMMANDS = {
    "build": ("export a model and build its engines", "build"),
    "pack": ("copy from an engine folder only what one back end runs", None),
    "infer": ("track objects through a video", None),
    "blur": ("find everyone in a video, and write a copy with them blurred", None),
    "studio": ("mark, track, correct and export in a browser", "server"),
    "serve": ("track cameras, and live streams that arrive over WebSocket", "server"),
    "health": ("ask a running server whether it can track", None),
    "batch": ("track many clips, on every GPU or on a Ray cluster", "ray"),
    "export": ("turn a result into a cut-out video, mattes, a blurred video or a data set", "exr"),
    "validate": ("check an engine folder against its references", "tools"),
    "eval": ("score masks against the truth", "tools"),
    "bench": ("measure time and memory", "tools"),
    "inspect": ("show what an engine folder holds", "tools"),
    "reduce": ("shrink a failing graph to a reproducer", "tools"),
    "doctor": ("check the GPU, the driver and the installed packages", None),
}
_EXAMPLES = """\
trt-vos studio clip.mp4                 # mark and track objects in a browser
trt-vos infer clip.mp4 --detect dog     # write every dog's masks to clip-vos/
trt-vos export clip-vos --to prores     # cut the dogs out, for a video editor
"""
_INTERRUPTED = 130
# All the clicks that a frame can take. argparse's time grows as the square of their number.
_MAX_ARGUMENTS = 33_000


def _path(text: str) -> Path:
    """`Path` would drop one of a URL's slashes, and messages would then show its password."""
    if "://" in text:
        raise argparse.ArgumentTypeError(
            "it takes a path, not a URL; for a live stream, use `trt-vos serve` or `trt-vos infer`"
        )
    return Path(text)


class _Parser(argparse.ArgumentParser):
    examples = _EXAMPLES

    def format_help(self) -> str:
        return f"examples:\n{textwrap.indent(self.examples, '  ')}\n{super().format_help()}"

    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}; see `{self.prog} --help`")


def _with_negative_values_joined(arguments: Sequence[str]) -> list[str]:
    """argparse would take the value of `--box -3,45,105,115` for a flag."""
    joined: list[str] = []
    for word in arguments:
        is_value = joined and re.fullmatch(r"--[\w-]+", joined[-1]) and re.match(r"-[\d.]+,", word)
        joined.append(f"{joined.pop()}={word}" if is_value else word)
    return joined


def _parse(arguments: Sequence[str], chosen: str | None) -> argparse.Namespace:
    parser = _Parser(prog="trt-vos", description="Video object segmentation on TensorRT.")
    parser.add_argument("--version", action="version", version=f"trt-vos {__version__}")
    parser.add_argument("--debug", action="store_true", help="show tracebacks and detailed logs")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name, (summary, _) in _COMMANDS.items():
        # An abbreviation that works today would break when a later flag shares its start.
        command = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        if name == chosen:
            module = import_module(f"trt_vos.commands.{name}")
            command.examples = module.EXAMPLES
            command.register("type", Path, _path)
            module.add_arguments(command)
            command.add_argument("--json", action="store_true", help="print the result as JSON")
            command.add_argument("--debug", action="store_true", help="show tracebacks and logs")
            command.set_defaults(run=module.run)
    if len(arguments) > _MAX_ARGUMENTS:
        raise InputError(
            f"{len(arguments)} arguments are too many; put prompts in a --prompts file"
        )
    try:
        return parser.parse_args(_with_negative_values_joined(arguments))
    except InputError as error:  # argparse quotes what it does not understand
        message = str(error)
        for url in (x[x.index("://") :] for x in arguments if "://" in x):
            for quoted in (url, repr(url)[1:-1]):
                message = message.replace(quoted, without_credentials(url))
        raise InputError(message) from None


def _explained(error: Exception, command: str | None) -> TrtVosError:
    if isinstance(error, ModuleNotFoundError) and command and (extra := _COMMANDS[command][1]):
        return InputError(f"{command} needs {error.name}; run `pip install '.[{extra}]'`")
    return explained(error, "run it again" + " with --resume" * (command == "infer"))


def main(arguments: Sequence[str] | None = None) -> int:
    if arguments is None and sys.getfilesystemencoding() == "ascii":
        # Only a new process can change it, and no library could open an accented name.
        os.execve(
            sys.executable,
            [sys.executable, "-X", "utf8", *sys.orig_argv[1:]],
            os.environ | {"PYTHONUTF8": "1"},
        )
    arguments = sys.argv[1:] if arguments is None else arguments
    command = next((word for word in arguments if word in _COMMANDS), None)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a name that the locale cannot show
    is_debugging = "--debug" in arguments
    level = logging.DEBUG if is_debugging else logging.INFO
    with logging_to_stderr(level), redirect_stdout(PrintableStream(sys.stdout)):
        try:
            options = _parse(arguments, command)
            return options.run(options)
        except KeyboardInterrupt as interruption:
            print(f"interrupted{''.join(f'; {x}' for x in interruption.args)}", file=sys.stderr)
            return _INTERRUPTED
        except BrokenPipeError:  # the reader, such as `head`, has seen enough
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            return 1
        except Exception as error:
            if is_debugging:
                raise
            failure = _explained(error, command)
            print(printable(f"error: {failure}"), file=sys.stderr)
            return failure.exit_status
