"""The errors that trt-vos raises on purpose. Each message names the cause and the remedy."""

from collections.abc import Iterator
from contextlib import contextmanager


class TrtVosError(Exception):
    """A run or a check failed."""

    exit_status = 1


class InputError(TrtVosError, ValueError):
    """A file, an argument or the installation is not what the command needs."""

    exit_status = 2


class Busy(InputError):
    """Another command holds the lock of a file or folder."""


class Stopped(Exception):
    """Raised by a progress callback, to end the work after the frame at hand."""


class Damaged(Exception):
    """Stored data is not what trt-vos wrote. The text says what is wrong, but not in which file."""


@contextmanager
def explaining_damage(path: object, remedy: str) -> Iterator[None]:
    try:
        yield
    except Damaged as error:
        raise InputError(f"{path} is damaged ({error}); {remedy}") from error


class NonFinite(TrtVosError):
    def __init__(self, stage: str) -> None:
        super().__init__(stage)
        self.stage = stage

    def __str__(self) -> str:
        return (
            f"stage {self.stage} gave a non-finite result; `trt-vos validate` finds the node, "
            "and `trt-vos build --precision fp32` avoids an fp16 overflow"
        )


@contextmanager
def naming_frame(name: str) -> Iterator[None]:
    """Put a frame's name before the message of any `InputError` in the block."""
    try:
        yield
    except InputError as error:
        raise InputError(f"frame {name}: {error}") from error


class ClipClosed(InputError):
    """A request to the studio came to its turn after its clip was closed."""

    def __init__(self) -> None:
        super().__init__("the clip has been closed")
