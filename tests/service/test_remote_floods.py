"""A remote client that floods or stalls harms no other tenant, even one at its own address."""

import contextlib
import queue
import socket
import ssl

import grpc
import pytest
from clients import (
    PREFACE,
    SETTINGS,
    await_text,
    begin_call,
    begin_http2,
    frame,
    growth_below,
    held_session,
    status_of,
    stock_client,
    unfinished_requests,
    whole_call,
    works,
)
from grpc_client import MIB, Session, eventually, fails, read, write

from outboard.v1 import outboard_pb2


def dial(address, source="127.0.0.1"):
    host, port = address.split(":")
    return socket.create_connection((host, int(port)), timeout=60, source_address=(source, 0))


def secure(connection, tls):
    context = ssl.create_default_context(cafile=tls / "ca.crt")
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    context.load_cert_chain(tls / "tls.crt", tls / "tls.key")
    context.set_alpn_protocols(["h2"])
    return context.wrap_socket(connection, server_hostname="localhost")


@contextlib.contextmanager
def neighbour(address, web):
    """A session that must still be held, and work, at the end."""
    with stock_client(address, web["OUTBOARD_TLS"]) as api, held_session(api) as session:
        yield session
        assert works(session)


@pytest.fixture
def few_descriptors(tool):
    """With these, a tenant may have 25 connections, and there may be as many handshakes."""
    return [tool("prlimit").path, "--nofile=400:400"]


@pytest.fixture
def tight(listen, free_port):
    """A server with little memory for messages, its address and its health port's."""
    probes, quarantine = f"127.0.0.1:{free_port()}", {"ASAN_OPTIONS": "quarantine_size_mb=1"}
    flags = ["--message-memory", "32MiB", "--health-listen", probes]
    return *listen(*flags, env=quarantine), probes


@pytest.mark.parametrize("name", ["batch.test", "stranger.test"])
def test_unfinished_requests_take_only_their_tenants_share(name, tight, issue, web):
    server, address, _ = tight
    tls = issue(f"DNS:{name}")
    with (
        neighbour(address, web) as session,
        growth_below(300, server),
        unfinished_requests(lambda: secure(dial(address), tls)),
    ):
        assert works(session)


def test_responses_that_nobody_reads_take_only_their_tenants_share(tight, issue, web):
    server, address, _ = tight
    tls = issue("DNS:batch.test")
    with (
        neighbour(address, web),
        stock_client(address, tls) as api,
        secure(dial(address), tls) as deaf,
        growth_below(200, server),
    ):
        begin_http2(deaf)
        session = Session(api)
        buffer = session.allocate(2 * MIB)
        for each in range(150):
            mark = session.submit(read(buffer, 2 * MIB))
            request = outboard_pb2.FetchRequest(session=session.id, read=mark).SerializeToString()
            deaf.sendall(whole_call(2 * each + 1, "/outboard.v1.Outboard/Fetch", request))
            if each >= 10:
                await_text(deaf, b"tenant batch has")
        assert works(session)


def test_requests_that_calls_keep_take_only_their_tenants_share(tight, web):
    with stock_client(tight[1], web["OUTBOARD_TLS"]) as api, contextlib.ExitStack() as stack:
        session = Session(api)
        large = {"commands": [write(session.allocate(2 * MIB), bytes(2 * MIB))]}
        feeds = []

        def add_feed():
            requests = queue.Queue()
            stack.callback(requests.put, None)
            for more in (large, {}):
                requests.put(outboard_pb2.SubmitRequest(session=session.id, first_number=1, **more))
            feeds.append(api.stub.Feed(iter(requests.get, None)))
            next(feeds[-1])

        for _ in range(7):
            add_feed()
        with fails("RESOURCE_EXHAUSTED", "tenant web has", "message_memory"):
            add_feed()
        stack.close()
        assert [list(feed) for feed in feeds[:7]] == 7 * [[]]
        add_feed()


def test_calls_that_never_end_take_only_their_tenants_threads(listen, issue, web):
    _, address = listen()
    with neighbour(address, web) as session, secure(dial(address), issue("DNS:batch.test")) as loud:
        begin_http2(loud)
        path = "/outboard.v1.Outboard/Feed"
        loud.sendall(b"".join(begin_call(2 * each + 1, path) for each in range(4097)))
        await_text(loud, b"4096 calls in progress")
        assert works(session)


@pytest.mark.parametrize(
    ("name", "path"),
    [
        (None, "/grpc.health.v1.Health/Watch"),
        ("stranger.test", "/grpc.health.v1.Health/Watch"),
        ("batch.test", "/grpc.health.v1.Health/Watch"),
        ("batch.test", "/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo"),
    ],
)
def test_calls_that_need_no_identity_are_limited(name, path, tight, issue, web):
    server, address, probes = tight
    is_health = "health" in path
    call = whole_call if is_health else begin_call
    with (
        neighbour(address, web),
        secure(dial(address), issue(f"DNS:{name}")) if name else dial(probes) as loud,
    ):
        # It does not acknowledge the server's settings, so their limit on calls does not hold.
        loud.sendall(PREFACE + frame(SETTINGS, 0, 0, b""))
        # Later releases of gRPC may hang up first.
        with contextlib.suppress(ConnectionError):
            loud.sendall(b"".join(call(2 * each + 1, path) for each in range(4200)))
            await_text(loud, b"newer calls" if is_health else b"8 calls to reflection")
        eventually(lambda: status_of(server, "Threads") < 200)
        with grpc.insecure_channel(probes) as channel:
            check = channel.unary_unary("/grpc.health.v1.Health/Check")
            assert check(b"\n\x08liveness", timeout=60) == b"\x08\x01"


def test_connections_past_a_tenants_limit_are_refused(
    listen, issue, web, serverless, few_descriptors
):
    _, address = listen(through=few_descriptors)
    batch = {"OUTBOARD_TLS": issue("DNS:batch.test")}
    devices = ["--server", address, "devices"]
    with contextlib.ExitStack() as stack:
        for _ in range(25):
            begin_http2(stack.enter_context(secure(dial(address), batch["OUTBOARD_TLS"])))
        refusal = serverless(*devices, env=batch, expect=1).stderr
        assert "tenant batch has 25 connections to the server, and its limit is 25" in refusal
        with stock_client(address, batch["OUTBOARD_TLS"]) as api, fails("RESOURCE_EXHAUSTED"):
            api.ListDevices()
        serverless("--server", address, "demo", env=web)
    eventually(lambda: serverless(*devices, env=batch, expect=None).returncode == 0)


def test_stalled_handshakes_end_their_own_kind(listen, web, serverless, few_descriptors):
    _, address = listen(through=few_descriptors)
    with neighbour(address, web), dial(address) as slow, contextlib.ExitStack() as stack:
        stalled = []
        for opening in 100 * [b"", b"\x16\3\1"]:
            stalled.append(stack.enter_context(dial(address, source="127.0.0.2")))
            stalled[-1].sendall(opening)
        for connection in stalled[:170]:
            with contextlib.suppress(ConnectionResetError):
                while connection.recv(4096):
                    pass
        serverless("--server", address, "devices", env=web)
        # It is older than all of those.
        with secure(slow, web["OUTBOARD_TLS"]) as finished:
            begin_http2(finished)


def test_of_handshakes_from_many_addresses_the_oldest_ends(listen, web, few_descriptors):
    _, address = listen(through=few_descriptors)
    with contextlib.ExitStack() as stack:
        sources = [*range(20, 44), 1, 60]
        first, *_, slow, _ = (stack.enter_context(dial(address, f"127.0.0.{n}")) for n in sources)
        assert first.recv(1) == b""
        with secure(slow, web["OUTBOARD_TLS"]) as finished:
            begin_http2(finished)
