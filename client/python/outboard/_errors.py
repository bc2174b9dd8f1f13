"""One exception for each kind of failure. All can be pickled."""

from outboard._info import Loss


class Error(Exception):
    """Any failure of Outboard's."""

    cuda_error: int = 0
    """The driver's CUresult behind it, or 0."""


class Unavailable(Error):
    """There is no server, driver or usable device."""


class WorkerLost(Error):
    """The session has lost its worker. Calls raise this until Session.recover()."""

    loss: Loss | None = None


class InvalidArgument(Error, ValueError):
    """The request is wrong; the message says what is allowed."""


class ArgumentError(InvalidArgument, TypeError):
    """A value does not suit a kernel's parameter."""


class CompileError(InvalidArgument):
    """The source does not compile. The message ends with the log."""

    log: str = ""


class NotFound(Error, LookupError):
    """There is no such kernel, variable, file, device or published buffer."""


class AlreadyExists(Error):
    """The name is taken."""


class PermissionDenied(Error):
    """It is not for this user, or not for writing."""


class ResourceExhausted(Error):
    """Out of memory, or past a limit. The session goes on."""


class FailedPrecondition(Error):
    """It cannot be done in this state, such as in a forked child with its parent's session."""


class Closed(FailedPrecondition):
    """The object has been released, or its session closed."""


class Timeout(Error, TimeoutError):
    """The time that the caller allowed has passed."""


class Unsupported(Error):
    """The driver, the device or this installation cannot do it."""


# By outboard_code.
_KINDS: dict[int, type[Error]] = {
    3: InvalidArgument,
    4: Timeout,
    5: NotFound,
    6: AlreadyExists,
    7: PermissionDenied,
    8: ResourceExhausted,
    9: FailedPrecondition,
    10: WorkerLost,
    11: InvalidArgument,
    12: Unsupported,
    14: Unavailable,
    16: PermissionDenied,
}


def from_code(code: int, message: str, cuda_error: int, loss: Loss | None) -> Error:
    error = _KINDS.get(code, Error)(message)
    error.cuda_error = cuda_error
    if isinstance(error, WorkerLost):
        error.loss = loss
    return error
