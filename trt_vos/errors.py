"""The errors that trt-vos raises on purpose. Each message names the cause and the remedy."""


class TrtVosError(Exception):
    """A run or a check failed."""

    exit_status = 1


class InputError(TrtVosError, ValueError):
    """A file, an argument or the installation is not what the command needs."""

    exit_status = 2
