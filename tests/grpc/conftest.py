"""Stock gRPC connections to the shared server."""

import contextlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import grpc
import pytest
from grpc_client import Api, Session


@pytest.fixture(scope="session")
def api(server: Any) -> Iterator[Api]:
    token = server.token()
    with grpc.insecure_channel(server.target) as channel:
        yield Api(channel, token)


@contextlib.contextmanager
def opened(api: Api, basic: Path, **options: Any) -> Iterator[Session]:
    session = Session(api, **options)
    session.load_kernels(basic)
    yield session
    if any(listed.id == session.id for listed in api.ListSessions().sessions):
        session.CloseSession()


@pytest.fixture(scope="module")
def session(api: Api, module_path: Callable[[str], Path]) -> Iterator[Session]:
    """One session with basic.cu's kernels, for all tests of a file that leave it healthy."""
    with opened(api, module_path("tests/basic")) as shared:
        yield shared


@pytest.fixture
def open_session(api: Api, module_path: Callable[[str], Path]) -> Iterator[Callable[..., Session]]:
    """Opens such sessions for one test: open_session(lease_seconds=1)."""
    with contextlib.ExitStack() as stack:
        yield lambda **options: stack.enter_context(
            opened(api, module_path("tests/basic"), **options)
        )
