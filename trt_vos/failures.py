"""Any exception as a message for the user."""

import errno

from trt_vos.cuda import CudaError
from trt_vos.errors import InputError, TrtVosError


def explained(error: Exception, retry: str = "run it again") -> TrtVosError:
    """`retry` says what to do once a full disk has room."""
    if isinstance(error, TrtVosError):
        return error
    if isinstance(error, CudaError):
        return TrtVosError(str(error))
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        return TrtVosError(f"the disk is full; free some space and {retry}")
    if isinstance(error, OSError) and error.filename:
        return InputError(f"cannot use {error.filename}: {error.strerror}")
    cause = " ".join(str(error).split())[:400]
    return TrtVosError(f"{type(error).__name__}: {cause}\nRun it with --debug for a traceback.")
