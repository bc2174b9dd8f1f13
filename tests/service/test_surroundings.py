"""The server bears what its host and its clients ordinarily do to it."""

import contextlib
import os
import re
import signal
import socket
import subprocess
import time
from pathlib import Path

import grpc
import pytest
from clients import (
    await_frame,
    begin_http2,
    contents,
    frame,
    held_session,
    publish,
    status_of,
    works,
)
from grpc_client import Api, Session, eventually, fails, words, write

import outboard

PING = 6


@pytest.fixture(scope="module")
def as_own_user(tool):
    """The start of a command whose user has no other task, as the limit on tasks is per user."""
    user = f"--reuid={62000 + os.getpid() % 3000}"
    reads_all = ["--inh-caps=+dac_override", "--ambient-caps=+dac_override"]
    command = [str(tool("setpriv").path), user, *reads_all]
    forks = [
        subprocess.run(
            [*command, "prlimit", f"--nproc={limit}", "sh", "-c", "true & wait"],
            capture_output=True,
            check=False,
        ).returncode
        == 0
        for limit in (1, 2)
    ]
    if forks != [False, True]:
        pytest.skip("no user can be given a limit on tasks here")
    return command


def children(pid):
    found = []
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError):
            if int(stat.read_text().rpartition(")")[2].split()[1]) == pid:
                found.append(int(stat.parent.name))
    return found


def test_a_start_with_too_few_tasks_fails_with_a_message(
    as_own_user, tool, root, folder, free_port
):
    """It tries every limit up to the first with which the server starts."""
    server = [root / "bin/outboard-server", "--driver", "cpu", "--socket", folder / "socket"]
    server += ["--metrics-listen", f"127.0.0.1:{free_port()}"]
    for limit in range(1, 200):
        with tool("env").start(*as_own_user, "prlimit", f"--nproc={limit}", *server) as process:
            said = next(each for each in process.stderr if re.search("^outboard|listening", each))
            if "listening on" in said:
                process.send_signal(signal.SIGINT)
                assert process.wait(60) == 0
                break
            assert "cannot start a thread" in said and "ulimit -u" in said
            assert process.wait(60) == 1
            assert list(folder.iterdir()) == []
    assert 10 < limit < 199


def test_a_first_call_with_too_few_tasks_is_refused_and_costs_nothing(
    as_own_user, start_server, connect, any_driver, folder
):
    def set_limit(tasks):
        pid = f"--pid={server.process.pid}"
        subprocess.run([*as_own_user, "prlimit", pid, f"--nproc={tasks}:"], check=True)

    rooms = range(6)
    tenants = (f'tenant {{ name: "t{room}" socket: "{folder}/{room}" }}' for room in rooms)
    (folder / "config").write_text("\n".join(tenants))
    flags = ["--config", folder / "config", "--driver", any_driver, "--spare-workers", 0]
    server = start_server(*flags, through=as_own_user)
    publish(connect(server.socket), "weights", 5)
    eventually(lambda: children(server.process.pid) == [])
    said = []
    for room in rooms:
        set_limit(status_of(server, "Threads") + room if room > 0 else 1)
        said.append(server.outboard("--server", folder / str(room), "devices", expect=None).stderr)
    assert "cannot start a thread" in said[0]

    set_limit(1000)
    assert all(works(Session(connect(folder / str(room)))) for room in rooms)
    assert contents(connect(server.socket)) == {"weights": 5}


def test_a_group_at_its_limit_on_tasks_refuses_a_new_member_and_goes_on(
    as_own_user, start_server, connect, any_driver
):
    server = start_server("--driver", any_driver, "--spare-workers", 0, through=as_own_user)
    api = connect(server.socket)
    staying, leaving = Session(api, group="team"), Session(api, group="team")
    assert works(staying)
    worker = staying.describe().worker_pid
    subprocess.run([*as_own_user, "prlimit", f"--pid={worker}", "--nproc=1:"], check=True)
    with fails("RESOURCE_EXHAUSTED", "cannot start a thread"):
        Session(api, group="team")
    leaving.CloseSession()
    assert works(staying)
    assert staying.describe().worker_pid == worker


@pytest.mark.parametrize("closed", ["<&- >&- 2>&-", ">&-", "2>&-"])
def test_a_server_with_closed_standard_streams_serves(closed, start_server, connect):
    server = start_server(through=["sh", "-c", f'exec "$@" {closed}', "sh"])
    api = connect(server.socket)
    publish(api, "weights", 5)
    assert contents(api) == {"weights": 5}
    for stream in (1, 2):
        assert Path(f"/proc/{server.process.pid}/fd/{stream}").readlink() in (
            Path("/dev/null"),
            server.log,
        )


@pytest.mark.parametrize("name", ["SIGTERM", "SIGINT", "SIGHUP", "SIGUSR1"])
def test_a_private_server_outlasts_a_signal_to_its_programs_whole_job(name, driver, monkeypatch):
    """A manager signals each process of a control group, whatever its process group."""
    if not hasattr(outboard, "Server"):
        pytest.skip("this tree has no Python package")
    monkeypatch.setenv("OUTBOARD_DRIVER", "cpu" if driver == "cpu" else "auto")
    with (
        outboard.Server("private") as private,
        grpc.insecure_channel(f"unix:{private.address}") as channel,
    ):
        session, pid = Session(Api(channel, private.token)), private.describe().pid
        address = session.allocate(4)
        session.run(write(address, words(7)))
        for each in (pid, session.describe().worker_pid):
            os.kill(each, signal.Signals[name])
        assert works(Session(session.api))
        assert session.word(address) == 7
    eventually(lambda: not Path(f"/proc/{pid}").exists())


def test_a_stock_client_that_pings_keeps_its_held_session(server):
    pings = [("grpc.keepalive_time_ms", 1000), ("grpc.http2.max_pings_without_data", 0)]
    with (
        grpc.insecure_channel(server.target, pings) as channel,
        held_session(Api(channel, server.token())) as session,
    ):
        time.sleep(5)  # It pings once a second, and by default gRPC hangs up at the fourth.
        assert works(session)


@pytest.mark.parametrize("entrance", ["socket", "port for probes"])
def test_every_ping_is_answered_also_with_no_call(entrance, start_server, free_port):
    port = free_port()
    server = start_server("--health-listen", f"127.0.0.1:{port}")
    with socket.socket(socket.AF_UNIX if entrance == "socket" else socket.AF_INET) as client:
        client.settimeout(60)
        client.connect(str(server.socket) if entrance == "socket" else ("127.0.0.1", port))
        begin_http2(client)
        for number in range(20):
            client.sendall(frame(PING, 0, 0, number.to_bytes(8)))
            while await_frame(client, PING) != number.to_bytes(8):
                pass  # The server may ping too.


def test_a_worker_has_room_for_descriptors_before_a_session_needs_it(server):
    """Growing the table would add tens of milliseconds to a start or a recovery."""
    status = Path(f"/proc/{server.await_spares()[0]}/status").read_text()
    assert int(re.search(r"FDSize:\s*(\d+)", status)[1]) >= 1024
