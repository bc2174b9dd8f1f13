"""Fixtures of the tests of what operators rely on."""

import contextlib
import shutil
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import grpc
import pytest
from grpc_client import Api

SIGNING = """
[ca]
database = index
new_certs_dir = .
rand_serial = yes
default_md = sha256
copy_extensions = copy
policy = names
[names]
commonName = supplied
"""

TENANTS = """
tenant { name: "web" certificate_name: ["web.test", "spiffe://test/web"] sessions: 2 }
tenant { name: "batch" certificate_name: "batch.test" }
"""


@pytest.fixture(autouse=True)
def folder() -> Iterator[Path]:
    """Its path is short enough for sockets. It is made first, so it outlives the test's servers."""
    with tempfile.TemporaryDirectory(prefix="outboard-") as name:
        yield Path(name)


@pytest.fixture
def connect(serverless: Any) -> Iterator[Callable[[Path], Api]]:
    """A stock client of whichever server has that socket now."""

    def open_channel(path: Path) -> Api:
        token = serverless("--server", path, "token").stdout.strip()
        alone = [("grpc.use_local_subchannel_pool", 1)]
        return Api(stack.enter_context(grpc.insecure_channel(f"unix:{path}", alone)), token)

    with contextlib.ExitStack() as stack:
        yield open_channel


@pytest.fixture
def free_port() -> Callable[[], int]:
    def find() -> int:
        with socket.create_server(("127.0.0.1", 0)) as probe:
            return int(probe.getsockname()[1])

    return find


@pytest.fixture(scope="session")
def tool(program: Any) -> Callable[[str], Any]:
    """A program on the PATH. Without it, the test is skipped."""

    def find(name: str) -> Any:
        path = shutil.which(name) or shutil.which(name, path="/usr/sbin:/sbin")
        return program(path) if path else pytest.skip(f"{name} is not installed")

    return find


@pytest.fixture(scope="session")
def unshare(tool: Any) -> list[str]:
    """The start of a command that is root in a user namespace of its own."""
    command = [str(tool("unshare").path), "--user", "--map-root-user"]
    if subprocess.run([*command, "--net", "--pid", "--fork", "true"], check=False).returncode != 0:
        pytest.skip("namespaces cannot be made here")
    return command


@pytest.fixture(scope="session")
def any_driver(driver: str, root: Path, tmp_path_factory: pytest.TempPathFactory) -> str | Path:
    """One that may serve other users, and TCP: the GPU's, or the wrapper over the CPU's."""
    if driver == "gpu":
        return "auto"
    path = tmp_path_factory.mktemp("driver") / "libcuda.so.1"
    shutil.copy(root / "share/outboard/tests/wrapper_driver.so", path)
    Path(f"{path}.conf").write_text(f'over "{root}/lib/liboutboard_cpu_driver.so"\n')
    return path


@pytest.fixture
def wrapper(driver: str, root: Path, folder: Path) -> Callable[..., Path]:
    """Gives one test driver, over the CPU's, new rules: wrapper("crash cuInit 1 1")."""
    path = folder / "libcuda.so.1"

    def set_rules(*rules: str) -> Path:
        if driver != "cpu":
            pytest.skip("the test driver runs over the CPU driver")
        if not path.exists():
            shutil.copy(root / "share/outboard/tests/wrapper_driver.so", path)
        lines = [f'over "{root}/lib/liboutboard_cpu_driver.so"', *rules]
        (folder / "rules").write_text("\n".join(lines))
        (folder / "rules").rename(f"{path}.conf")
        return path

    return set_rules


@pytest.fixture(scope="session")
def issue(tool: Any, tmp_path_factory: pytest.TempPathFactory) -> Callable[..., Path]:
    """Makes a folder for OUTBOARD_TLS: issue("DNS:web"). All trust the authority "ours"."""
    openssl, authorities = tool("openssl"), tmp_path_factory.mktemp("authorities")
    request = ("req", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-noenc", "-subj")
    for name in ("ours", "other"):
        files = ("-keyout", f"{name}.key", "-out", f"{name}.crt")
        openssl(*request, f"/CN={name}", "-x509", *files, cwd=authorities)

    def make(names: str, authority: str = "ours", seconds: int = 86400) -> Path:
        made, signer = tmp_path_factory.mktemp("tls"), authorities / authority
        wanted = ("-addext", f"subjectAltName={names}") if names else ()
        openssl(*request, "/CN=Common", *wanted, "-keyout", "tls.key", "-out", "request", cwd=made)
        (made / "ca.conf").write_text(SIGNING)
        (made / "index").touch()
        end = time.strftime("%y%m%d%H%M%SZ", time.gmtime(time.time() + seconds))
        openssl(
            *("ca", "-batch", "-config", "ca.conf", "-name", "ca", "-in", "request"),
            *("-startdate", "000101000000Z", "-enddate", end, "-notext", "-out", "tls.crt"),
            *("-cert", f"{signer}.crt", "-keyfile", f"{signer}.key"),
            cwd=made,
        )
        shutil.copy(authorities / "ours.crt", made / "ca.crt")
        return made

    return make


@pytest.fixture(scope="session")
def web(issue: Any) -> dict[str, Path]:
    return {"OUTBOARD_TLS": issue("DNS:other.test,DNS:Web.Test")}


@pytest.fixture
def listen(
    start_server: Any, any_driver: Any, issue: Any, free_port: Any, folder: Path
) -> Callable[..., tuple[Any, str]]:
    """Returns a server that has TENANTS, and its address."""
    (folder / "config").write_text(TENANTS)

    def start(
        *flags: Any, tls: Any = None, driver: Any = any_driver, host: str = "127.0.0.1", **more: Any
    ) -> tuple[Any, str]:
        address = f"{host}:{free_port()}"
        tls = tls or issue("IP:127.0.0.1,DNS:localhost,IP:10.0.0.1")
        flags += ("--config", folder / "config", "--tls-folder", tls, "--listen", address)
        return start_server(*flags, "--driver", driver, **more), address

    return start
