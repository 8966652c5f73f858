"""Any exception as a message for the user."""

import errno
import re

from trt_vos.cuda import CudaError
from trt_vos.errors import InputError, TrtVosError

# ONNX Runtime, OpenVINO, CUDA and the system each say it in their own words, with no type for it.
_NO_MEMORY = re.compile(
    "out.of.memory|bad.alloc|failed to allocate|cannot allocate memory|can't start new thread",
    re.IGNORECASE,
)


def explained(error: Exception, retry: str = "run it again") -> TrtVosError:
    """An exception as an error with a message for the user.

    `retry` says what to do once there is room on the disk or in memory.
    """
    if isinstance(error, TrtVosError):
        return error
    if isinstance(error, CudaError):
        return TrtVosError(str(error))
    if isinstance(error, MemoryError) or _NO_MEMORY.search(str(error)):
        return TrtVosError(
            "out of memory; close other programs, mark fewer objects, or build with a smaller "
            f"--size, and {retry}"
        )
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        return TrtVosError(f"the disk is full; free some space and {retry}")
    if isinstance(error, OSError) and error.filename:
        return InputError(f"cannot use {error.filename}: {error.strerror}")
    cause = " ".join(str(error).split())[:400]
    return TrtVosError(f"{type(error).__name__}: {cause}\nRun it with --debug for a traceback.")
