"""What outboard.proto promises of the server, of tokens and of sessions."""

import contextlib
import os
import random
import signal
import socket
import time
from pathlib import Path

import grpc
import pytest
from grpc_client import MIB, PATIENCE_SECONDS, Api, Session, eventually, fails, words, write

from outboard.v1 import outboard_pb2, types_pb2

SERVICE = outboard_pb2.DESCRIPTOR.services_by_name["Outboard"]
SESSION_METHODS = [m.name for m in SERVICE.methods if "session" in m.input_type.fields_by_name]


def call(api, method, metadata, **fields):
    """Sends one request, and returns the first response."""
    request = getattr(outboard_pb2, method.input_type.name)(**fields)
    argument = iter([request]) if method.client_streaming else request
    response = getattr(api.stub, method.name)(argument, metadata=metadata, timeout=PATIENCE_SECONDS)
    return next(response) if method.server_streaming else response


def is_listed(api, session):
    return any(listed.id == session.id for listed in api.ListSessions().sessions)


def test_health_needs_no_token(api):
    health = pytest.importorskip("grpc_health.v1.health_pb2")
    stubs = pytest.importorskip("grpc_health.v1.health_pb2_grpc")
    api.ListDevices()  # The search for a driver is over.
    for service in ("", SERVICE.full_name):
        response = stubs.HealthStub(api.channel).Check(health.HealthCheckRequest(service=service))
        assert response.status == health.HealthCheckResponse.SERVING


def test_reflection_needs_no_token_and_describes_every_method(api):
    reflection = pytest.importorskip("grpc_reflection.v1alpha.proto_reflection_descriptor_database")
    database = reflection.ProtoReflectionDescriptorDatabase(api.channel)
    assert SERVICE.full_name in database.get_services()
    (service,) = database.FindFileContainingSymbol(SERVICE.full_name).service
    assert [method.name for method in service.method] == [m.name for m in SERVICE.methods]


def test_every_method_needs_the_whole_token(api):
    ((key, good),) = api.metadata
    wrong = ["", "Bearer ", "Bearer guess", good[:-1], good + "0", good.replace("Bearer", "Basic")]
    for metadata in [[], *([(key, value)] for value in wrong)]:
        for method in SERVICE.methods:
            with fails("UNAUTHENTICATED", "outboard token"):
                call(api, method, metadata)


def test_the_server_describes_itself_and_its_devices(api, server, driver):
    described = api.GetServer()
    assert described.pid == server.process.pid
    assert described.driver.version >= described.driver.oldest_version == 12040
    device = api.ListDevices().devices[0]
    assert (device.architecture == "cpu") == (driver == "cpu")
    assert list(device.limits.max_block) == [1024, 1024, 64]
    assert list(device.limits.max_grid) == [2**31 - 1, 65535, 65535]


def test_a_server_with_no_driver_describes_its_search(start_server, tmp_path):
    server = start_server("--driver", tmp_path / "absent.so")
    token = server.token()
    with grpc.insecure_channel(server.target) as channel:
        api = Api(channel, token)
        (attempt,) = api.GetServer().driver.attempts
        assert attempt.path == str(tmp_path / "absent.so")
        with fails("UNAVAILABLE", attempt.path, attempt.problem):
            api.OpenSession()


@pytest.mark.parametrize("method", SESSION_METHODS)
def test_an_unknown_session_is_not_found(api, method):
    with fails("NOT_FOUND", "session"):
        call(api, SERVICE.methods_by_name[method], api.metadata, session="0" * 32)


def test_both_ends_agree_on_a_protocol_from_a_range(api, session, open_session):
    assert session.opened.protocol == 1
    assert open_session(min_protocol=1, max_protocol=1000).opened.protocol == 1
    with fails("FAILED_PRECONDITION", "900", "1000"):
        api.OpenSession(min_protocol=900, max_protocol=1000)


def test_a_session_is_refused_beyond_its_limits(api):
    with fails("INVALID_ARGUMENT", "3601", "3600"):
        api.OpenSession(lease_seconds=3601)
    with fails("NOT_FOUND", "99"):
        api.OpenSession(device=99)
    with fails("INVALID_ARGUMENT", "holder"):
        api.OpenSession(ring=True)


def test_closing_drops_queued_work_and_ends_the_worker(api, open_session):
    session = open_session()
    described = session.describe()
    assert (described.epoch, described.user, described.pid) == (1, os.geteuid(), 0)
    held = session.submit(session.launch("hold", session.allocate(8), 0, 10 * 10**9))
    waiting = api.stub.Wait.future(
        outboard_pb2.WaitRequest(session=session.id, mark=held), metadata=api.metadata
    )
    session.CloseSession()
    with fails("NOT_FOUND"):
        waiting.result(PATIENCE_SECONDS)
    with fails("NOT_FOUND"):
        session.GetSession()
    eventually(lambda: not Path(f"/proc/{described.worker_pid}").exists())


def test_a_lease_runs_out_unless_calls_or_a_watch_hold_the_session(api):
    watched = Session(api, lease_seconds=2)
    watch = watched.Watch()
    next(watch)
    called = Session(api, lease_seconds=2)
    started = time.monotonic()
    idle = []
    # Both others are older than the idle one, so their leases would run out first.
    opening = api.stub.OpenSession.future(
        outboard_pb2.OpenSessionRequest(lease_seconds=3), metadata=api.metadata
    )

    def idle_session_has_expired():
        called.GetSession()
        if not opening.done():
            return False
        idle[:] = [opening.result().session]
        return not is_listed(api, idle[0])

    eventually(idle_session_has_expired)
    assert time.monotonic() - started >= 3
    eventually(lambda: called.GetSession() and not Path(f"/proc/{idle[0].worker_pid}").exists())
    assert is_listed(api, watched)
    watch.cancel()
    eventually(lambda: not is_listed(api, watched) and not is_listed(api, called))


def test_a_watch_reports_a_stream_that_drains(session):
    watch = session.Watch()
    next(watch)
    last = session.submit(session.launch("increment", session.allocate(4)), stream=7)
    assert any(last in response.reached for response in watch)
    watch.cancel()


@pytest.mark.parametrize("cause", ["FAULT", "KILLED", "CANCELLED"])
def test_a_loss_aborts_calls_and_the_watch_and_is_described(
    session, open_session, module_path, cause
):
    victim = open_session()
    victim.load_kernels(module_path("tests/faulty"))
    watch = victim.Watch()
    next(watch)
    if cause == "FAULT":
        with fails("ABORTED", "ILLEGAL_ADDRESS") as caught:
            victim.run(victim.launch("wild", 16))
        assert dict(caught.value.trailing_metadata())["outboard-cuda-error"] == "700"
    elif cause == "KILLED":
        os.kill(victim.describe().worker_pid, signal.SIGKILL)
    else:
        victim.Cancel()
    with fails("ABORTED"):
        list(watch)

    described = victim.describe()
    loss = described.loss
    assert described.worker_pid == 0
    assert types_pb2.Loss.Cause.Name(loss.cause) == f"CAUSE_{cause}"
    assert loss.cuda_error == (700 if cause == "FAULT" else 0)
    assert loss.signal == (signal.SIGKILL if cause == "KILLED" else 0)
    with fails("ABORTED", loss.message):
        victim.allocate(4)
    with fails("ABORTED", loss.message):
        victim.submit(write(0, b""))
    address = session.allocate(4)
    session.submit(write(address, words(5)))
    assert session.word(address) == 5


def test_garbage_on_the_socket_harms_nobody(server, api, session):
    noise = random.Random(5).randbytes(MIB)
    preface = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
    messages = [b"", b"P", b"\0" * 100, b"\xff" * 100, b"GET / HTTP/1.1\r\n\r\n", noise]
    messages += [preface[:10], preface + noise, *(noise[at : at + 40] for at in range(20))]
    with contextlib.ExitStack() as stack:
        for message in messages:
            for stays in (False, True):
                connection = stack.enter_context(socket.socket(socket.AF_UNIX))
                connection.settimeout(PATIENCE_SECONDS)
                connection.connect(str(server.socket))
                with contextlib.suppress(ConnectionError):
                    connection.sendall(message)
                if not stays:
                    connection.close()
        # While half of them hang on, old and new connections of both kinds are served.
        assert session.word(session.allocate(4)) == 0
        assert server.outboard("devices").stdout

    with fails("INTERNAL"):
        api.channel.unary_unary(f"/{SERVICE.full_name}/Submit")(
            b"\xff" * 100, metadata=api.metadata, timeout=PATIENCE_SECONDS
        )
    assert api.GetServer().pid == server.process.pid
