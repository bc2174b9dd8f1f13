"""Fixtures of the outboard command's tests."""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pytest

sys.path.append(str(Path(__file__).parents[1] / "grpc"))  # For grpc_client.


@pytest.fixture(autouse=True)
def _own_folder(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    """Each test works in an empty folder."""
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def source() -> Path:
    return Path(__file__).with_name("kernels.cu")


@pytest.fixture(scope="session")
def module(outboard: Any, source: Path, tmp_path_factory: pytest.TempPathFactory) -> Path:
    """kernels.cu, compiled for the server's device."""
    path = tmp_path_factory.mktemp("module") / "kernels.module"
    outboard("compile", source, "-o", path)
    return path


@pytest.fixture(scope="session")
def run(outboard: Any, module: Path) -> Callable[..., Any]:
    """Runs a kernel of kernels.cu, in one thread unless told otherwise."""

    def run_kernel(kernel: str, *args: str, grid: str = "1", block: str = "1", **more: Any) -> Any:
        return outboard("run", module, kernel, "--grid", grid, "--block", block, *args, **more)

    return run_kernel


@pytest.fixture
def driverless(start_server: Any, tmp_path: Path) -> Any:
    """A server that looked for a driver in the folders first/ and second/, and found none."""
    (tmp_path / "second").mkdir()
    (tmp_path / "second/libcuda.so.1").write_text("not a library\n" * 20)
    return start_server(
        "--driver", "auto", "--driver-search", f"{tmp_path}/first:{tmp_path}/second"
    )
