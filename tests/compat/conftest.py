"""Fixtures of the drop-ins' tests."""

import os
import re
import shutil
import subprocess
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pytest


@pytest.fixture(scope="session")
def drop_in(root: Path) -> Path:
    return root / "lib/outboard/libcuda.so.1"


@pytest.fixture(scope="session")
def exports(drop_in: Path) -> list[str]:
    """The driver's functions that the drop-in exports, sorted."""
    listing = subprocess.check_output(["nm", "-D", "--defined-only", drop_in], text=True)
    return sorted(name for name in listing.split() if name.startswith("cu"))


@pytest.fixture
def command(root: Path, module_path: Callable[[str], Path]) -> Callable[[str], list[str | Path]]:
    """What follows `outboard exec` to run a scenario that NVIDIA's libraries do not."""
    scenarios = root / "bin/outboard-scenarios"
    return lambda name: ["--", scenarios, f"Own{name}", module_path("tests/scenarios")]


@pytest.fixture(scope="session")
def without_faults() -> Callable[[str], str]:
    """Drops the lines of stderr that report a fault. NVIDIA's driver prints no such line."""
    ours = "outboard: the session's worker is lost: work on the device"
    cpu_drivers = r".*\], thread: \[[\d,]+\] (?!Assertion)"
    line = re.compile(rf"^({ours}|{cpu_drivers}).*\n", re.MULTILINE)
    return lambda stderr: line.sub("", stderr)


@pytest.fixture(scope="session")
def toolkit(root: Path) -> Path:
    """The build's toolkit; for a bundle, that of the nvcc on the PATH."""
    cache = root / "CMakeCache.txt"
    found = re.findall(r"OUTBOARD_NVCC:\w+=(.*)", cache.read_text()) if cache.exists() else []
    nvcc = found[0] if found else shutil.which("nvcc")
    if nvcc is None:
        pytest.skip("nvcc is not on the PATH")
    return Path(nvcc).resolve().parents[1]


@pytest.fixture(scope="session")
def nvcc(program: Any, toolkit: Path) -> Any:
    return program(toolkit / "bin/nvcc")


@pytest.fixture(scope="session")
def nvidias_runtime(toolkit: Path) -> Path:
    return next(toolkit.glob("lib*/libcudart.so.13"))


@pytest.fixture(scope="session")
def static_runtime(toolkit: Path) -> Path:
    return next(toolkit.glob("lib*/libcudart_static.a"))


@pytest.fixture(scope="session")
def link(toolkit: Path) -> Callable[..., Path]:
    """Builds a file with gcc: link(output, "-shared", source="void F() {}")."""

    def link(output: Path, *arguments: str | Path, source: str = "") -> Path:
        command: list[str | Path] = ["gcc", "-fPIC", "-isystem", toolkit / "include", "-o", output]
        command += ["-Wl,--no-as-needed", "-x", "c", "-", "-x", "none", *arguments]
        subprocess.run(command, input=source, text=True, check=True)
        return output

    return link


@pytest.fixture(scope="session")
def _plain_build(drop_in: Path) -> None:
    if b"__asan_init" in drop_in.read_bytes():
        pytest.skip("a library with sanitizers needs a program with them")


@pytest.fixture
def natively(program: Any, request: pytest.FixtureRequest) -> Callable[..., Any]:
    """Runs a program with NVIDIA's libraries."""

    def run(path: Path, *arguments: Any, **options: Any) -> Any:
        folder = request.getfixturevalue("nvidias_runtime").parent
        folders = filter(None, [os.environ.get("LD_LIBRARY_PATH"), str(folder)])
        return program(path)(*arguments, env={"LD_LIBRARY_PATH": ":".join(folders)}, **options)

    return run
