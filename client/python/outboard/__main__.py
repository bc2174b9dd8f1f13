"""The commands of the wheel, whose programs lie inside the package."""

import os
import signal
import sys

from outboard._calls import program


def _become(name: str) -> None:
    # Python ignores these, and the programs that `outboard exec` runs would inherit that.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
    os.environ.setdefault("OUTBOARD_PYTHON", sys.executable)  # For `outboard buffers load`.
    os.execv(program(name), [name, *sys.argv[1:]])


def command() -> None:
    _become("outboard")


def server() -> None:
    _become("outboard-server")


if __name__ == "__main__":
    command()
