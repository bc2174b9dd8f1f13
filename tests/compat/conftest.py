"""Fixtures of the drop-in's tests."""

import subprocess
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def drop_in(root: Path) -> Path:
    return root / "lib/outboard/libcuda.so.1"


@pytest.fixture(scope="session")
def exports(drop_in: Path) -> list[str]:
    """The driver's functions that the drop-in exports, sorted."""
    listing = subprocess.check_output(["nm", "-D", "--defined-only", drop_in], text=True)
    return sorted(name for name in listing.split() if name.startswith("cu"))
