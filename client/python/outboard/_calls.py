"""What calls into the library have in common."""

import operator
import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from pathlib import Path
from typing import Final, SupportsIndex, TypeVar

from outboard import _native
from outboard._errors import InvalidArgument

T = TypeVar("T")
PathLike = str | os.PathLike[str]

FOREVER: Final = 2**63 - 1
THIS_USER: Final = 2**32 - 1

_ROOT: Final = Path(os.fsdecode(_native.library_path())).resolve().parent.parent


def program(name: str) -> Path:
    return _ROOT / "bin" / name


def c_text(text: PathLike) -> bytes:
    encoded = os.fsencode(text)
    if b"\0" in encoded:
        raise InvalidArgument(f"{text!r} has a NUL character")
    return encoded


def nanoseconds(seconds: float | None) -> int:
    if seconds is None:
        return FOREVER
    if not seconds >= 0:
        raise InvalidArgument(f"a time is None or at least 0 seconds, not {seconds!r}")
    return min(FOREVER, round(min(seconds, 1e10) * 1e9))


def unsigned(what: str, number: SupportsIndex, bits: int) -> int:
    value = operator.index(number)
    if not 0 <= value < 1 << bits:
        raise InvalidArgument(f"{what} must be from 0 to {(1 << bits) - 1}, not {value}")
    return value


def user(owner: int | None) -> int:
    return THIS_USER if owner is None else unsigned("a user's id", owner, 32)


def choice(what: str, given: T, allowed: Sequence[T]) -> int:
    if given not in allowed:
        raise InvalidArgument(f"{what} is one of {', '.join(map(repr, allowed))}, not {given!r}")
    return allowed.index(given)


def interruptibly(call: Callable[[], T]) -> T:
    """For a long call that cannot be cut short. After Ctrl-C it ends unseen."""
    if threading.current_thread() is not threading.main_thread():
        return call()
    future: Future[T] = Future()

    def run(future: Future[T]) -> None:
        try:
            future.set_result(call())
        except Exception as error:
            future.set_exception(error)

    thread = threading.Thread(target=run, args=[future], name="outboard", daemon=True)
    thread.start()
    thread.join()
    try:
        return future.result()
    finally:
        del future  # Or an exception would keep this frame, and the frame the exception.
