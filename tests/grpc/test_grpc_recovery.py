"""What outboard.proto promises of epochs, recovery, output and health."""

import itertools
import os
import shutil
import signal
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
from grpc_client import (
    PATIENCE_SECONDS,
    Api,
    Session,
    eventually,
    fails,
    read,
    record,
    wait_for,
    words,
    write,
)

from outboard.v1 import command_pb2, types_pb2

TEN_SECONDS = 10 * 10**9


def test_recovery_keeps_buffers_and_ids_drops_queued_work_and_numbers_afresh(open_session):
    session = open_session()
    counter, flags = session.allocate(4), session.allocate(8)
    session.run(write(counter, words(5)), session.launch("increment", counter), stream=3)
    session.submit(session.launch("hold", flags, 0, TEN_SECONDS), stream=3)
    session.submit(session.launch("increment", counter), record(9), stream=3)
    os.kill(session.describe().worker_pid, signal.SIGKILL)
    eventually(lambda: session.describe().HasField("loss"))
    loss = session.describe().loss
    assert loss.had_work
    assert [(mark.stream, mark.number) for mark in loss.reached] == [(3, 2)]

    recovered = session.recover().session
    assert (recovered.epoch, recovered.previous_loss) == (2, loss)
    assert not recovered.HasField("loss")
    assert recovered.worker_pid == session.describe().worker_pid != 0
    # The event is gone, so it holds nothing back.
    session.run(wait_for(9), session.launch("increment", counter), stream=3)
    assert session.word(counter) == 7
    assert session.Allocate(buffer=2, size=4).buffer.address == counter


def test_calls_for_another_epoch_are_refused_and_run_nothing(open_session):
    session = open_session()
    counter = session.allocate(4)
    increment = session.launch("increment", counter)
    commands = [record(1, timing=True), record(2, timing=True), read(counter, 4)]
    session.Submit(epoch=0, first_number=1, commands=commands)  # 0 stands for 1.
    session.Wait(mark={"number": 3})
    session.Cancel()
    session.recover()
    # The same numbers exist again, and must not pass for the old ones.
    mark = session.submit(*commands)

    for epoch, code in [(0, "ABORTED"), (1, "ABORTED"), (3, "FAILED_PRECONDITION")]:
        with fails(code):
            session.Submit(epoch=epoch, first_number=4, commands=[increment])
        with fails(code):
            session.Wait(mark={"number": 3, "epoch": epoch})
        with fails(code):
            session.Fetch(read={"number": 3, "epoch": epoch})
        with fails(code):
            session.GetElapsedTime(start_event=1, end_event=2, epoch=epoch)
        with fails(code):
            next(session.Watch(epoch=epoch))
    with fails("FAILED_PRECONDITION", "epoch"):
        session.Recover(epoch=3)
    with fails("FAILED_PRECONDITION", "epoch"):
        session.Cancel(epoch=3)

    assert session.Fetch(read=mark).data == words(0)
    assert session.GetElapsedTime(start_event=1, end_event=2, epoch=2).milliseconds >= 0
    watch = session.Watch(epoch=2)
    next(watch)
    last = session.submit(increment)
    assert any(last in response.reached for response in watch)
    watch.cancel()
    assert session.word(counter) == 1


def test_callers_that_race_or_come_late_start_one_epoch(open_session):
    session = open_session()
    assert session.Recover(epoch=1).session.epoch == 1
    session.Cancel()
    with ThreadPoolExecutor(8) as pool:
        answers = list(pool.map(lambda _: session.Recover(epoch=1).session, range(8)))
    assert {(answer.epoch, answer.worker_pid) for answer in answers} == {
        (2, session.describe().worker_pid)
    }
    session.Cancel(epoch=1)
    assert not session.describe().HasField("loss")
    session.Cancel(epoch=2)
    late = session.Recover(epoch=1).session
    assert (late.epoch, late.HasField("loss")) == (2, True)
    assert session.Recover(epoch=2).session.epoch == 3
    # For these two, 0 stands for the present epoch.
    session.Cancel(epoch=0)
    assert session.Recover(epoch=0).session.epoch == 4


def test_globals_keep_their_ids_and_contents(open_session, module_path):
    session = open_session()
    module = session.load_kernels(module_path("tests/survivor"))
    table = getattr(session.GetGlobal(module=module, name="table"), "global")
    place = {"global": table.id}
    session.run(command_pb2.Command(write={"to": place, "data": words(9, 9)}))
    session.Cancel()
    (moved,) = session.recover().globals
    assert (moved.id, moved.size) == (table.id, table.size)
    mark = session.submit(
        session.launch("increment", moved.address),
        command_pb2.Command(read={"from": place, "size": 16}),
    )
    assert session.Fetch(read=mark).data == words(10, 9, 3, 4)


def test_a_scratch_buffer_can_only_be_freed_after_a_recovery(open_session):
    session = open_session()
    kind = types_pb2.MEMORY_KIND_HOST
    address = session.Allocate(buffer=99, size=4, kind=kind, scratch=True).buffer.address
    session.run(write(address, words(1)))
    session.Cancel()
    session.recover()
    with fails("INVALID_ARGUMENT"):
        session.run(write(address, words(1)))
    session.Free(buffer=99)
    eventually(lambda: session.describe().host_bytes == 0)


def test_a_kernel_past_the_limit_is_a_hang(api, open_session):
    with fails("INVALID_ARGUMENT", "9", "10"):
        api.OpenSession(kernel_time_limit_ms=9)
    session = open_session(kernel_time_limit_ms=100)
    assert session.opened.session.kernel_time_limit_ms == 100
    with fails("ABORTED", "hold"):
        session.run(session.launch("hold", session.allocate(8), 0, TEN_SECONDS))
    loss = session.describe().loss
    assert (loss.cause, loss.past_time_limit) == (types_pb2.Loss.CAUSE_HANG, True)


def test_output_can_be_read_again_until_the_caller_moves_past_it(open_session, module_path):
    session = open_session()
    session.load_kernels(module_path("tests/talker"))
    text = session.allocate(16)

    def output(start):
        response = session.ReadOutput(**{"from": start})
        return response.text, response.end, response.missed

    session.run(write(text, b"caf\xe9\n\0"), session.launch("say", text))
    assert output(0) == output(0) == (b"caf\xe9\n", 5, 0)
    session.run(write(text, b"tea\0"), session.launch("say", text))
    assert output(5) == (b"tea", 8, 0)
    session.Cancel()
    assert output(0) == (b"tea", 8, 5)
    assert output(8) == (b"", 8, 0)


def test_health_follows_a_driver_that_is_installed_breaks_and_is_mended(
    start_server, root, driver, tmp_path
):
    if driver != "cpu":
        pytest.skip("this needs the wrapper driver")
    health = pytest.importorskip("grpc_health.v1.health_pb2")
    stubs = pytest.importorskip("grpc_health.v1.health_pb2_grpc")
    library = tmp_path / "libcuda.so.1"

    def set_rule(rule):
        """See tests/faults/wrapper_driver.cc."""
        draft = tmp_path / "draft"
        draft.write_text(f'over "{root}/lib/liboutboard_cpu_driver.so"\n{rule}\n')
        draft.replace(f"{library}.conf")

    server = start_server("--driver", library, "--spare-workers", 0)
    with grpc.insecure_channel(server.target) as channel:
        api = Api(channel, server.token())
        with fails("UNAVAILABLE", "not found"):
            api.OpenSession()
        request = health.HealthCheckRequest(service="outboard.v1.Outboard")
        watch = stubs.HealthStub(channel).Watch(request, timeout=PATIENCE_SECONDS)
        changes = (status for status, _ in itertools.groupby(news.status for news in watch))

        def await_health(status):
            wanted = health.HealthCheckResponse.ServingStatus.Value(status)
            assert next(changes) == wanted
            check = stubs.HealthStub(channel).Check
            eventually(lambda: check(health.HealthCheckRequest()).status == wanted)

        await_health("NOT_SERVING")
        set_rule("")
        shutil.copy(root / "share/outboard/tests/wrapper_driver.so", tmp_path / "new")
        (tmp_path / "new").replace(library)
        await_health("SERVING")
        session = Session(api)

        set_rule(f"crash cuDevicePrimaryCtxRetain 1 {2**32}")
        with fails("UNAVAILABLE", "SEGV"):
            api.OpenSession()
        await_health("NOT_SERVING")
        assert "SEGV" in api.ListDevices().devices[0].problem
        assert session.word(session.allocate(4)) == 0

        set_rule("")
        await_health("SERVING")
        assert api.OpenSession().session.worker_pid != 0
        watch.cancel()
