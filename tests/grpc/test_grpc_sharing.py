"""What outboard.proto promises of groups, limits and published buffers."""

import os
import threading

import grpc
import pytest
from grpc_client import MIB, Api, Session, copy, eventually, fails, fill, read, words, write

from outboard.v1 import outboard_pb2, types_pb2


@pytest.fixture
def name(api):
    """A name for a published buffer, which is removed afterwards."""
    yield {"name": "weights"}
    for published in api.ListPublished().buffers:
        api.RemovePublished(name={"name": published.name})


def test_a_published_buffer_outlives_a_killed_session_and_is_read_only(
    api, session, open_session, name
):
    maker = open_session()
    address = maker.Allocate(buffer=100, size=8).buffer.address
    maker.run(write(address, words(1, 2)))
    for _ in range(2):  # A repeat changes nothing.
        maker.Publish(buffer=100, metadata=b"\0\xff", grants=[{}], **name)
    api.KillSession(session=maker.id)
    assert maker.id not in [listed.id for listed in api.ListSessions().sessions]

    for _ in range(2):
        attached = session.Attach(buffer=100, name=name).published
        assert (attached.address, attached.size, attached.mapped_size) == (address, 8, 2 * MIB)
        assert (attached.owner, attached.metadata) == (os.geteuid(), b"\0\xff")
    with fails("ALREADY_EXISTS"):
        session.Attach(buffer=101, name=name)
    with fails("ALREADY_EXISTS"):
        session.Attach(buffer=100, name=name, writable=True)
    with fails("ALREADY_EXISTS"):
        session.Allocate(buffer=100, size=8)
    (listed,) = api.ListPublished().buffers
    assert (listed.name, listed.metadata, listed.writable) == ("weights", b"", True)

    # No library stands between this client and the worker's own check.
    own = session.allocate(8)
    writes = [write(address, words(9)), write(address, bytes(8)), fill(address, 8)]
    for stream, command in enumerate([*writes, copy(address, own, 8)], start=1):
        with fails("PERMISSION_DENIED", "read"):
            session.run(command, stream=stream)
    api.RemovePublished(name=name)
    assert session.fetch(address, 8) == words(1, 2)
    session.Free(buffer=100)
    with fails("NOT_FOUND", "weights"):
        session.Attach(buffer=100, name=name)


def test_publishing_is_refused_beyond_its_limits(api, session, name):
    session.Allocate(buffer=200, size=4)
    session.Allocate(buffer=201, size=4, kind=types_pb2.MEMORY_KIND_HOST)
    session.Allocate(buffer=202, size=0)
    for wrong in [
        {"name": ""},
        {"name": "n" * 129},
        {"name": "nul\0"},
        {"name": "\x1b[2J"},
        {"metadata": bytes(256 * 1024 + 1)},
        {"grants": [{}] * 257},
        {"buffer": 201},
        {"buffer": 202},
    ]:
        with fails("INVALID_ARGUMENT"):
            session.Publish(**{"buffer": 200, **name, **wrong})
    with fails("NOT_FOUND", "203"):
        session.Publish(buffer=203, **name)
    assert not api.ListPublished().buffers


def test_a_session_chooses_its_device_and_lowers_its_limit(api, open_session):
    device = api.ListDevices().devices[0]
    limit = device.context_bytes + 1024 * MIB
    limited = open_session(device_uuid=device.uuid, device_memory_limit=limit)
    assert limited.opened.device.memory_bytes == limited.describe().device_memory_limit == limit
    before = limited.describe().overhead_bytes
    with fails("RESOURCE_EXHAUSTED", f"has {before} ", str(limit)):
        limited.allocate(1024 * MIB + 1)
    with fails("RESOURCE_EXHAUSTED", str(limit)):
        limited.SetContextLimit(limit=types_pb2.CONTEXT_LIMIT_HEAP, bytes=2048 * MIB)
    with fails("INVALID_ARGUMENT"):
        limited.SetContextLimit(limit=99, bytes=1)
    limited.SetContextLimit(limit=types_pb2.CONTEXT_LIMIT_STACK, bytes=2048)
    assert limited.describe().overhead_bytes == before + 1024 * device.resident_threads


def test_members_share_a_worker_that_outlasts_a_killed_one(start_server):
    server = start_server("--spare-workers", 0)
    token = server.token()
    with grpc.insecure_channel(server.target) as channel:
        api = Api(channel, token)
        first = Session(api, group="team", priority=types_pb2.PRIORITY_HIGH)
        second = Session(api, group="team", any_device=True)
        described = first.describe()
        assert (described.group, described.priority) == ("team", types_pb2.PRIORITY_HIGH)
        assert described.worker_pid == second.describe().worker_pid
        address = first.allocate(4)
        first.run(write(address, words(7)))
        api.KillSession(session=second.id)
        assert first.word(address) == 7
        for wrong in [{"group": "g" * 129}, {"group": "two\nlines"}, {"priority": 99}]:
            with fails("INVALID_ARGUMENT"):
                api.OpenSession(**wrong)


def test_unfetched_reads_count_as_host_memory_and_are_refused_rather_than_waited_for(start_server):
    server = start_server("--spare-workers", 0, "--session-host-memory", "5MiB")
    token = server.token()
    with grpc.insecure_channel(server.target) as channel:
        session = Session(Api(channel, token))
        address = session.allocate(2 * MIB)
        reads = [session.submit(read(address, 2 * MIB)) for _ in range(2)]
        with fails("RESOURCE_EXHAUSTED", str(4 * MIB), str(5 * MIB)):
            session.submit(read(address, 2 * MIB), timeout=10)
        for mark in reads:
            assert session.Fetch(read=mark).data == bytes(2 * MIB)
        assert session.fetch(address, 2 * MIB) == bytes(2 * MIB)


def test_hints_cannot_cut_up_the_lower_half_of_a_window(session):
    base, half = 0x2800_0000_0000, 2 << 40

    def allocate(buffer, hint):
        kind = types_pb2.MEMORY_KIND_HOST
        return session.Allocate(buffer=buffer, size=1, kind=kind, address_hint=hint).buffer.address

    assert base <= allocate(300, 0) < base + half
    assert base + half <= allocate(301, base + 1024 * MIB) < base + half + 1024 * MIB
    assert allocate(302, base + half + 4096 * MIB) == base + half + 4096 * MIB


def test_uploads_count_as_they_begin_and_may_take_a_tenth_of_the_host(api, open_session):
    session = open_session()
    size = 1024 * MIB  # The largest module. None of it is ever sent.
    limit = max(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGESIZE") // 10, size)
    before = session.describe().module_bytes
    fit = (limit - before) // size
    ended = threading.Event()

    def begin(module):
        def requests():
            header = {"session": session.id, "module": module, "size": size}
            yield outboard_pb2.LoadModuleRequest(header=header)
            ended.wait()

        return api.stub.LoadModule.future(requests(), metadata=api.metadata, timeout=60)

    try:
        uploads = [begin(400 + i) for i in range(fit)]
        eventually(lambda: session.describe().module_bytes == before + fit * size)
        with fails("RESOURCE_EXHAUSTED", f"limit is {limit}"):
            begin(399).result()
    finally:
        ended.set()
    for upload in uploads:
        with fails("INVALID_ARGUMENT", "only 0 of"):
            upload.result()
    eventually(lambda: session.describe().module_bytes == before)
