"""A program of any CUDA 13 runs on drop-ins that were built with any other.

tests/toolkits fetches the toolkits, builds the drop-ins, and runs this file.
"""

import os
import re
import subprocess
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pytest

HERE = Path(__file__).resolve().parent
TOOLKITS = sorted(Path(os.environ["OUTBOARD_TEST_ROOT"], "toolkits").glob("13.*"))


@pytest.fixture(params=TOOLKITS, ids=lambda folder: f"program of {folder.name}")
def programs_toolkit(request: pytest.FixtureRequest) -> Path:
    return Path(request.param)


@pytest.fixture(params=TOOLKITS, ids=lambda folder: f"drop-ins of {folder.name}")
def drop_ins(request: pytest.FixtureRequest, root: Path, toolkit: Path) -> Path:
    """Those of the build's own release are not built a second time."""
    same = version_of(request.param) == version_of(toolkit)
    return root / "lib/outboard" if same else Path(request.param, "drop-ins")


def version_of(toolkit: Path) -> int:
    return int(
        re.findall(r"#define CUDA_VERSION (\d+)", (toolkit / "include/cuda.h").read_text())[0]
    )


def names_of(library: Path) -> set[str]:
    listing = subprocess.check_output(["nm", "-D", "--defined-only", library], text=True)
    return {line.split()[2] for line in listing.splitlines()}


def test_there_is_a_later_toolkit() -> None:
    assert version_of(TOOLKITS[0]) == 13000
    assert max(map(version_of, TOOLKITS)) >= 13050


def test_the_runtime_has_every_name(programs_toolkit: Path, drop_ins: Path) -> None:
    theirs = names_of(programs_toolkit / "lib/libcudart.so.13")
    assert len(theirs) > 400
    missing = theirs - names_of(drop_ins / "libcudart.so.13")
    assert missing == set(), "add these to client/cuda/runtime/names.txt"


def test_all_of_the_static_runtime_is_redirected(
    programs_toolkit: Path, outboard: Any, link: Callable[..., Path], tmp_path: Path
) -> None:
    archive = programs_toolkit / "lib/libcudart_static.a"
    source = "int cudaFree(void*); int main() { return cudaFree(0); }"
    main = link(tmp_path / "main", archive, "-lstdc++", source=source)
    assert outboard("exec", "--verbose", "--", main).stderr == ""
    assert "will be redirected" in outboard("exec", "--check", "--", main).stdout


def test_the_driver_has_every_name(programs_toolkit: Path, drop_ins: Path) -> None:
    theirs = set()
    for option in ("-D__CUDA_API_VERSION_INTERNAL", "-DCUDA_API_PER_THREAD_DEFAULT_STREAM"):
        command = ["g++", "-E", option, str(programs_toolkit / "include/cuda.h")]
        header = subprocess.check_output(command, text=True)
        theirs |= set(re.findall(r"CUresult\s+(cu\w+)\s*\([^()]*\)\s*;", header))
    assert len(theirs) > 600
    missing = theirs - names_of(drop_ins / "libcuda.so.1")
    assert missing == set(), "add these to client/cuda/driver/names.txt"


@pytest.mark.parametrize("option", ["-U", "-D"], ids=["legacy stream", "per-thread stream"])
def test_a_program_gets_each_function_or_a_refusal(
    option: str,
    programs_toolkit: Path,
    drop_ins: Path,
    root: Path,
    program: Any,
    server: Any,
    module_path: Callable[[str], Path],
    tmp_path: Path,
) -> None:
    main = tmp_path / "main"
    # It is linked with NVIDIA's runtime. PyPI has no driver to link with.
    subprocess.check_call(
        [
            *("gcc", "-Wall", "-Werror", f"{option}CUDA_API_PER_THREAD_DEFAULT_STREAM"),
            *("-isystem", programs_toolkit / "include", HERE / "programs/any_toolkit.c"),
            *(programs_toolkit / "lib/libcudart.so.13", root / "lib/outboard/libcuda.so.1"),
            *("-Wl,-z,now", "-o", main),
        ]
    )
    env = {"LD_LIBRARY_PATH": f"{drop_ins}:{root / 'lib'}", "OUTBOARD_SERVER": server.socket}
    result = program(main)(module_path("tests/scenarios"), env=env)

    wanted, refusals = ["host functions: 12"], ""
    if version_of(programs_toolkit) >= 13020:
        wanted += ["with a mode: 1234", "wrong mode: 1", "parameters: 4 4 4", "absent: 801 801"]
        refusals = "".join(
            f"outboard: {name} is not supported\n" for name in ("cudaGraphGetId", "cuGraphGetId")
        )
    assert (result.stdout.splitlines(), result.stderr) == (wanted, refusals)
