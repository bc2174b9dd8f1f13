"""top, kill and buffers, and what status and the options say of groups and several devices."""

import contextlib
import grp
import json
import os
import pty
import re
import shutil
import subprocess
import tempfile
import termios
import time
from pathlib import Path

import grpc
import numpy as np
import pytest
from grpc_client import MIB, Api, Session, eventually, write

ANN, BOB = 61001, 61002
SOCKET_GROUP = 1


@pytest.fixture
def own(start_server):
    """A server with no other clients and no spares."""
    return start_server("--spare-workers", 0)


@pytest.fixture
def connect():
    """Gives a stock client, which stands for the user whose token it has."""
    with contextlib.ExitStack() as stack:
        yield lambda server, token=None: Api(
            stack.enter_context(grpc.insecure_channel(server.target)), token or server.token()
        )


@pytest.fixture
def api(own, connect):
    return connect(own)


def open_session(api, **options):
    return Session(api, lease_seconds=600, **options)


def publish(session, name, size=100, **fields):
    buffer = next(session.names)
    address = session.Allocate(buffer=buffer, size=size).buffer.address
    session.Publish(buffer=buffer, name=name, **fields)
    return address


def rows_of(lines):
    """The rows of a table, by their first cells."""
    header, *rows = (re.split(r"  +", line) for line in lines if line)
    return {row[0]: dict(zip(header, row, strict=True)) for row in rows}


def top_rows(outboard):
    return rows_of(outboard("top", "--count", 1, "--interval", 0.01).stdout.splitlines()[1:])


def ids_of(outboard):
    return {each["id"] for each in json.loads(outboard("status", "--json").stdout)["sessions"]}


def buffers_of(outboard):
    return json.loads(outboard("buffers", "--json").stdout)["buffers"]


@contextlib.contextmanager
def lingering(outboard, server, module, *options):
    """An `outboard run` that is under way, and its session."""
    np.save("a.npy", np.int32([7]))
    arguments = ["run", module, "linger", "--grid", 1, "--block", 1, "inout:a.npy"]
    with outboard.start("--server", server.socket, *options, *arguments) as client:
        try:
            sessions = []
            while not (sessions and sessions[0]["device_bytes"]):
                assert client.poll() is None, client.communicate()
                time.sleep(0.02)
                sessions = server.status()["sessions"]
            yield client, sessions[0]
        finally:
            client.kill()


def test_status_shows_groups_limits_and_published_buffers(own, api):
    first = open_session(api, group="render", priority="PRIORITY_HIGH")
    second = open_session(api, group="render", device_memory_limit=1 << 30)
    second.allocate(4 * MIB)
    publish(first, "weights", 2 * MIB + 1)

    status = own.status()
    keys = ("group", "priority", "isolated", "device_bytes")
    assert {s["id"]: tuple(s[key] for key in keys) for s in status["sessions"]} == {
        first.id: ("render", "high", False, 0),
        second.id: ("render", "normal", False, 4 * MIB),
    }
    assert status["workers"] == [{"pid": first.describe().worker_pid, "device": 0, "spare": False}]
    assert [buffer["name"] for buffer in status["buffers"]] == ["weights"]
    assert status["device_bytes"] == 8 * MIB

    sessions, buffers = own.outboard("status").stdout.split("\n\n")
    rows = rows_of(sessions[sessions.index("SESSION") :].splitlines())
    assert rows[first.id]["GROUP"] == "render (high priority)"
    assert (rows[second.id]["DEVICE MEMORY"], rows[second.id]["LIMIT"]) == ("4.0 MiB", "1.0 GiB")
    assert list(rows_of(buffers.splitlines())) == ["weights"]


def test_buffers_lists_and_removes(own, api):
    assert own.outboard("buffers").stdout == "No published buffers.\n"
    session = open_session(api)
    address = publish(session, "status", 1536)
    publish(session, "-x")
    own.outboard("buffers", "remove", "--", "-x")
    assert buffers_of(own.outboard) == [
        {
            "name": "status",
            "owner": os.getuid(),
            "tenant": "",
            "device": 0,
            "address": address,
            "size": 1536,
            "mapped_size": 2 * MIB,
            "sessions": 1,
            "writable": True,
        }
    ]
    session.CloseSession()
    row = rows_of(own.outboard("buffers").stdout.splitlines())["status"]
    assert (row["SIZE"], row["SESSIONS"], row["ADDRESS"]) == ("1.5 KiB", "0", hex(address))

    assert "stat" in own.outboard("buffers", "remove", "stat", expect=1).stderr
    own.outboard("buffers", "remove", "status")
    assert buffers_of(own.outboard) == []
    assert own.status()["device_bytes"] == 0


def test_kill_takes_a_prefix_only_if_one_session_has_it(own, api):
    by_initial = {}
    while True:
        second = open_session(api, group="cheap").id
        if (first := by_initial.setdefault(second[0], second)) != second:
            break
    everybody = {*by_initial.values(), second}
    shared = re.match(r"(.*).* \1", f"{first} {second}")[1]  # The start that both have.

    refusal = own.outboard("kill", shared, expect=1).stderr
    assert first in refusal
    assert second in refusal
    assert "no session" in own.outboard("kill", first + "0", expect=1).stderr
    assert ids_of(own.outboard) == everybody

    assert first in own.outboard("kill", first[: len(shared) + 1]).stdout
    assert ids_of(own.outboard) == everybody - {first}


def test_a_killed_client_exits_3_and_changes_no_file(own, module):
    with lingering(own.outboard, own, module) as (client, session):
        own.outboard("kill", session["id"])
        assert client.wait() == 3
    assert np.load("a.npy").tolist() == [7]


def test_top_shows_rates_while_there_is_work_and_totals_afterwards(own, api, module):
    idle, busy = open_session(api), open_session(api)
    busy.load_kernels(module)
    address = busy.allocate(4 * MIB)
    interval, launches = 0.05, 7

    def frame():
        lines = []
        while (line := top.stdout.readline()) != "\n":
            assert line, top.communicate()
            lines.append(line.rstrip())
        assert lines[0].startswith("Sessions: 2 ")
        rows = rows_of(lines[1:])
        assert rows[idle.id[:8]]["LAUNCHES/S"] == "0"
        assert rows[busy.id[:8]]["LAUNCHES/S"] == "0" or next(iter(rows)) == busy.id[:8]
        return rows[busy.id[:8]]

    started = time.monotonic()
    with own.outboard.start("top", "--interval", interval) as top:
        try:
            rows = [frame()]
            busy.run(*[busy.launch("nothing")] * launches, write(address, bytes(3072)))
            eventually(lambda: rows.append(frame()) or rows[-1]["MOVED"] == "3.0 KiB")
            frame()
            after = frame()
        finally:
            top.kill()
    # No frame spans less than the interval, or more than the whole test.
    rates = sum(float(row["LAUNCHES/S"]) for row in rows)
    assert launches / (time.monotonic() - started) - 1 <= rates <= launches / interval + 1
    assert rows[-1]["MOVED/S"] != "0 B"
    assert (after["LAUNCHES/S"], after["MOVED/S"], after["MOVED"]) == ("0", "0 B", "3.0 KiB")


def test_top_counts_losses(own, api):
    session = open_session(api)
    assert top_rows(own.outboard)[session.id[:8]]["LOSSES"] == "0"
    session.Cancel()
    assert top_rows(own.outboard)[session.id[:8]]["LOSSES"] == "1 (lost)"
    session.recover()
    assert top_rows(own.outboard)[session.id[:8]]["LOSSES"] == "1"


def test_top_redraws_within_a_terminal_and_prints_blocks_to_a_pipe(own, api):
    for _ in range(4):
        open_session(api, group="cheap")
    arguments = ["--server", own.socket, "top", "--count", "2", "--interval", "0.01"]
    plain = own.outboard(*arguments).stdout
    assert [len(block.splitlines()) for block in plain.split("\n\n")] == [6, 6, 0]
    assert "\x1b" not in plain

    screen, terminal = pty.openpty()
    termios.tcsetwinsize(terminal, (5, 80))
    env = {**os.environ, "TERM": "xterm"}
    subprocess.run([own.outboard.path, *arguments], stdout=terminal, env=env, check=True)
    os.close(terminal)
    drawn = b""
    with contextlib.suppress(OSError):  # That is how a terminal's output ends.
        while more := os.read(screen, 4096):
            drawn += more
    os.close(screen)
    _, *frames = drawn.decode().split("\x1b[H")
    assert [(frame.count("\n"), "and 3 more" in frame) for frame in frames] == [(4, True)] * 2


def test_names_that_clients_choose_cannot_drive_the_terminal(own, api, module, program, tmp_path):
    disguise = tmp_path / "a\x1b[2J\nb\t\udcff"
    disguise.symlink_to(own.outboard.path)
    name = "é %s\u202ez"
    with lingering(program(disguise), own, module, "--group", name) as (_, session):
        assert session["group"] == name
        assert "[2J" in session["program"]
        publish(open_session(api), name)
        commands = {
            ("status",): 8,
            ("top", "--count", 1, "--interval", 0.01): 5,
            ("buffers",): 2,
            ("buffers", "remove", name): 1,
        }
        assert own.outboard("status", "--json").stdout.isascii()
        devices = len(own.status()["devices"])
        for command, lines in commands.items():
            text = own.outboard(*command).stdout
            assert r"é %s\xe2\x80\xaez" in text
            assert text.replace("\n", "").isprintable()
            assert text.count("\n") == lines + (devices - 1) * (command == ("status",))
    log = own.log.read_text()
    assert "\x1b" not in log
    assert "\nb" not in log


def test_demo_keeps_its_fault_out_of_the_callers_group(own, api):
    member = open_session(api, group="work")
    own.outboard("--group", "work", "demo")
    assert member.describe().losses == 0


def test_a_device_is_chosen_by_index_uuid_or_any_also_where_indexes_have_gaps(start_server):
    flags = ["--driver", "cpu", "--allow-devices", f"{os.getuid()}=1"]
    env = {"OUTBOARD_CPU_DEVICES": 2}
    outboard = start_server(*flags, env=env).outboard
    (device,) = json.loads(outboard("devices", "--json").stdout)["devices"]
    for choice in (1, device["uuid"], "any"):
        assert "opens on device 1" in outboard("doctor", "--device", choice).stdout
        arguments = ["--quick", "--json", "--only", "allocate", "--device", choice]
        bench = outboard("bench", *arguments, env=env)
        assert json.loads(bench.stdout)["device"]["index"] == 1
    assert "Device 1: " in outboard("demo", "--device", "any").stdout
    assert "GPU-none" in outboard("doctor", "--device", "GPU-none", expect=1).stdout
    assert "device 0" in outboard("compile", "a.cu", "-o", "a", expect=1).stderr


@pytest.fixture
def two_users(start_server, root):
    """A server of root's, and the outboard command as ANN and as BOB run it."""
    if os.getuid() != 0:
        pytest.skip("becoming another user needs root")
    with tempfile.TemporaryDirectory(prefix="outboard-") as name:
        # The tree under test may be where other users cannot get at it.
        folder = Path(name)
        folder.chmod(0o755)
        shutil.copytree(root / "lib", folder / "lib", symlinks=True)
        (folder / "bin").mkdir()
        shutil.copy(root / "bin/outboard", folder / "bin")
        # The CPU driver serves only the server's user, unless it comes through the wrapper.
        wrapper = shutil.copy(root / "share/outboard/tests/wrapper_driver.so", folder)
        Path(f"{wrapper}.conf").write_text(f'over "{root / "lib/liboutboard_cpu_driver.so"}"\n')
        flags = ["--driver", wrapper, "--socket-group", grp.getgrgid(SOCKET_GROUP).gr_name]
        server = start_server(*flags, socket_path=folder / "server.sock")

        def command_of(user):
            def run(*arguments, expect=0):
                result = subprocess.run(
                    [folder / "bin/outboard", "--server", server.socket, *map(str, arguments)],
                    user=user,
                    group=SOCKET_GROUP,
                    extra_groups=[],
                    cwd=folder,
                    capture_output=True,
                    encoding="utf-8",
                    check=False,
                )
                assert result.returncode == expect, result.stderr
                return result

            return run

        yield server, command_of(ANN), command_of(BOB)
        server.stop()


def test_users_see_and_end_only_their_own_and_root_everybodys(two_users, connect):
    server, ann, bob = two_users
    hers, his = (open_session(connect(server, who("token").stdout.strip())) for who in (ann, bob))
    publish(hers, "secret")
    publish(hers, "shared", grants=[{"user": BOB}])

    assert (ids_of(ann), ids_of(bob)) == ({hers.id}, {his.id})
    assert ids_of(server.outboard) == {hers.id, his.id}
    assert list(top_rows(bob)) == [his.id[:8]]
    assert {row["USER"] for row in top_rows(server.outboard).values()} == {str(ANN), str(BOB)}
    assert [(b["name"], b["owner"], b["writable"]) for b in buffers_of(bob)] == [
        ("shared", ANN, False)
    ]

    bob("kill", hers.id, expect=1)
    for name in ("secret", "shared"):
        bob("buffers", "remove", name, "--owner", ANN, expect=1)
    server.outboard("buffers", "remove", "secret", expect=1)
    assert ids_of(ann) == {hers.id}
    assert len(buffers_of(ann)) == 2

    server.outboard("buffers", "remove", "secret", "--owner", ANN)
    ann("buffers", "remove", "shared")
    server.outboard("kill", hers.id)
    bob("kill", his.id)
    assert (ids_of(server.outboard), buffers_of(server.outboard)) == (set(), [])
