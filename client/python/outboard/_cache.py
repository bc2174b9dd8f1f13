"""Compiled modules on disk. Whatever goes wrong here costs only a compilation.

An entry is the SHA-256 of the rest, the log, a NUL and the module.
"""

import contextlib
import hashlib
import os
import tempfile
from pathlib import Path

_MAX_BYTES = 1 << 30


def _entry(key: str) -> Path:
    named = os.environ.get("OUTBOARD_CACHE")
    caches = os.environ.get("XDG_CACHE_HOME") or "~/.cache"
    folder = Path(named) if named else Path(caches, "outboard/modules").expanduser()
    return folder / f"{hashlib.sha256(key.encode()).hexdigest()}.module"


def find(key: str) -> tuple[bytes, str] | None:
    with contextlib.suppress(OSError, RuntimeError):  # The latter if there is no home.
        entry = _entry(key)
        with entry.open("rb") as file:
            # The CPU driver runs a module as our own code.
            if os.fstat(file.fileno()).st_uid not in (0, os.geteuid()):
                return None
            digest, content = file.read(32), file.read()
        if digest == hashlib.sha256(content).digest():
            with contextlib.suppress(OSError):
                os.utime(entry)
            log, _, image = content.partition(b"\0")
            return image, log.decode()
    return None


def store(key: str, image: bytes, log: str) -> None:
    content = log.replace("\0", "").encode() + b"\0" + image
    with contextlib.suppress(OSError, RuntimeError):
        entry = _entry(key)
        entry.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=entry.parent, suffix=".module", delete=False) as file:
            file.write(hashlib.sha256(content).digest() + content)
        Path(file.name).replace(entry)
        _prune(entry.parent)


def _prune(folder: Path) -> None:
    """Removes those that have gone unused longest."""
    entries = [(entry.stat(), entry) for entry in folder.glob("*.module")]
    total = 0
    for status, entry in sorted(entries, key=lambda each: -each[0].st_mtime):
        total += status.st_size
        if total > _MAX_BYTES:
            entry.unlink()
