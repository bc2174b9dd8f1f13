"""A request that would swell in the server is counted, or refused, before it does."""

import contextlib
import gzip
import queue
import socket
import struct
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
from clients import (
    FIRST_WINDOW,
    await_text,
    begin_call,
    begin_http2,
    frame,
    growth_below,
    stock_client,
    works,
)
from grpc_client import MIB, PATIENCE_SECONDS, Api, Session, fails, fill, write

from outboard.v1 import outboard_pb2

SUBMIT, FEED = "/outboard.v1.Outboard/Submit", "/outboard.v1.Outboard/Feed"
LOAD = "/outboard.v1.Outboard/LoadModule"
REFLECTION = "/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo"

# Each is about a MiB of SubmitRequest.
SWELLING = {
    "empty commands": MIB // 2 * b"\x2a\0",
    "empty launches": MIB // 4 * b"\x2a\2\x0a\0",
    "unknown numbers": MIB // 2 * b"\x78\0",
    "unknown strings": MIB // 2 * b"\x7a\0",
    "packed numbers": b"\x32\x80\x80\x40" + bytes(MIB),
}


@pytest.fixture
def tight(start_server, connect):
    server = start_server("--message-memory", "24MiB", env={"ASAN_OPTIONS": "quarantine_size_mb=1"})
    return server, Session(connect(server.socket))


@pytest.fixture
def api(server, connect):
    return connect(server.socket)


def send(api, path, *requests, **options):
    """On the wire, a call of any kind is a stream both ways."""
    call = api.channel.stream_stream(path)
    return list(call(iter(requests), metadata=api.metadata, timeout=PATIENCE_SECONDS, **options))


@pytest.mark.parametrize("path", [SUBMIT, FEED])
def test_requests_of_tiny_fields_count_for_what_they_would_take(path, tight):
    server, session = tight

    def refuse(request):
        with fails("RESOURCE_EXHAUSTED", "message_memory"):
            send(session.api, path, request)

    with growth_below(30, server), ThreadPoolExecutor(4) as threads:
        list(threads.map(refuse, 4 * [*SWELLING.values()]))
    assert works(session)


def test_no_request_can_nest_without_end():
    """Weighing follows the nesting on the supervisor's stack."""

    def visit(message, outer):
        assert message.full_name not in outer
        for field in message.fields:
            if field.message_type:
                visit(field.message_type, [*outer, message.full_name])

    for method in outboard_pb2.DESCRIPTOR.services_by_name["Outboard"].methods:
        visit(method.input_type, [])


def test_nothing_keeps_a_requests_unknown_fields(tight, module_path):
    server, session = tight
    image = module_path("tests/basic").read_bytes()
    with growth_below(60, server):
        for module in range(1, 31):
            header = {"session": session.id, "module": module, "size": len(image)}
            request = outboard_pb2.LoadModuleRequest(header=header, data=image)
            request.header.jit.MergeFromString(100_000 * b"\x7a\0")
            (response,) = send(session.api, LOAD, request.SerializeToString())
            assert not outboard_pb2.LoadModuleResponse.FromString(response).HasField("error")


def test_an_open_feed_takes_any_one_command_however_full_the_memory(tight):
    _, session = tight
    address = session.allocate(2 * MIB)

    def open_feed():
        def take(size):
            for more in ({"commands": [write(address, bytes(size))]}, {}):
                requests.put(outboard_pb2.SubmitRequest(session=session.id, first_number=1, **more))
            next(answers)

        requests = queue.Queue()
        answers = session.api.stub.Feed(iter(requests.get, None), metadata=session.api.metadata)
        stack.callback(answers.cancel)
        stack.callback(requests.put, None)
        return take

    with contextlib.ExitStack() as stack:
        early = open_feed()
        early(4)
        for size in (2 * MIB, 128 * 1024, 1024):
            with fails("RESOURCE_EXHAUSTED", "message_memory"):
                for _ in range(200):
                    open_feed()(size)
        early(40 * 1024)


def test_many_ordinary_commands_fit_in_little_memory(tight):
    _, session = tight
    address = session.allocate(4)
    session.run(*4000 * [fill(address, 4)])
    assert works(session)


@pytest.mark.parametrize("path", [SUBMIT, FEED])
@pytest.mark.parametrize("padding", [0, 1000])
@pytest.mark.parametrize(
    "flaw",
    [
        b"\0",
        b"\x78",
        b"\x7f",
        b"\x79abc",
        b"\x7a\5abc",
        b"\x2a\2\x0a\2ab",
        b"\x7a\xff\xff\xff\xff\x0f",
    ],
)
def test_a_malformed_request_fails_its_call(flaw, padding, path, api):
    with fails("INTERNAL", "not a valid outboard.v1.SubmitRequest"):
        send(api, path, padding * b"\x78\0" + flaw)


def test_a_call_without_its_request_fails(api):
    with fails("INTERNAL", "not a valid outboard.v1.OpenSessionRequest"):
        send(api, "/outboard.v1.Outboard/OpenSession")


def test_a_load_that_fails_at_its_last_request_leaves_no_module(tight, module_path):
    _, session = tight
    image = module_path("tests/basic").read_bytes()
    header = {"session": session.id, "module": 1, "size": len(image)}
    whole = outboard_pb2.LoadModuleRequest(header=header, data=image)
    with fails("INTERNAL", "not a valid"):
        send(session.api, LOAD, whole.SerializeToString(), b"\0")
    with fails("NOT_FOUND"):
        session.ListKernels(module=1)


def test_fields_of_a_later_release_are_passed_over(api):
    later = b"\x78\x81\1" + b"\x79" + bytes(8) + b"\x7a\3abc" + b"\x7d" + bytes(4)
    assert len(send(api, "/outboard.v1.Outboard/GetServer", 100 * later)) == 1


@pytest.mark.parametrize("algorithm", [grpc.Compression.Gzip, grpc.Compression.Deflate])
def test_compression_is_refused_by_name(algorithm, api):
    with fails("UNIMPLEMENTED", algorithm.name.lower()):
        send(api, FEED, 1000 * b"\x78\0", compression=algorithm)


@pytest.mark.parametrize("path", [SUBMIT, FEED, REFLECTION, "/grpc.health.v1.Health/Check"])
def test_a_compressed_request_is_not_inflated(path, tight):
    server, session = tight
    packed = gzip.compress(bytes(60 * MIB))
    message = struct.pack(">BI", 1, len(packed)) + packed
    frames = [frame(0, 0, 1, message[at : at + 16384]) for at in range(0, len(message), 16384)]
    assert len(message) < FIRST_WINDOW
    with growth_below(30, server), socket.socket(socket.AF_UNIX) as loud:
        loud.settimeout(PATIENCE_SECONDS)
        loud.connect(str(server.socket))
        begin_http2(loud)
        loud.sendall(b"".join([begin_call(1, path, encoding="gzip"), *frames, frame(0, 1, 1, b"")]))
        await_text(loud, b"grpc-status")
        assert works(session)


def test_reflection_takes_only_small_requests(api):
    with fails("RESOURCE_EXHAUSTED", "1024 bytes"):
        send(api, REFLECTION, SWELLING["unknown strings"])


def test_nothing_large_is_parsed_for_a_stranger(listen, issue, free_port):
    probes = f"127.0.0.1:{free_port()}"
    server, address = listen("--health-listen", probes)
    with (
        stock_client(address, issue("DNS:stranger.test")) as unlisted,
        grpc.insecure_channel(probes) as channel,
    ):
        for api in (unlisted, Api(channel, "")):
            with growth_below(30, server), fails("RESOURCE_EXHAUSTED", "4096"):
                send(api, REFLECTION, 3 * SWELLING["unknown strings"])
