"""Each tenant's socket is a world of its own."""

import json
import signal
import socket

import pytest
from grpc_client import MIB, Session, eventually, fails

CONFIG = """
tenant {{ name: "web" socket: "{0}/web/socket" sessions: 1 device_memory: "1GiB" }}
tenant {{ name: "batch" socket: "{0}/batch/socket" }}
tenant {{ name: "none" socket: "{0}/none/socket" devices: [99] }}
"""


@pytest.fixture
def shared(start_server, folder):
    (folder / "config").write_text(CONFIG.format(folder))
    return start_server("--config", folder / "config", "--drain-time", 0)


def test_all_sockets_are_open_once_the_main_one_is(start_server, folder):
    paths = [folder / f"t{number:03}/socket" for number in range(200)]
    tenants = [f'tenant {{ name: "{path.parent.name}" socket: "{path}" }}' for path in paths]
    (folder / "config").write_text("\n".join(tenants))
    start_server("--config", folder / "config", "--spare-workers", 0)
    with socket.socket(socket.AF_UNIX) as last:
        assert last.connect_ex(str(paths[-1])) == 0


def test_each_has_its_own_limits_and_devices(shared, connect, folder):
    web, batch, none = (connect(folder / name / "socket") for name in ("web", "batch", "none"))
    session = Session(web)
    assert session.opened.device.memory_bytes == 1024 * MIB
    with fails("RESOURCE_EXHAUSTED", "tenant web has 1 sessions"):
        Session(web)
    assert Session(batch).opened.device.memory_bytes > 1024 * MIB
    with fails("PERMISSION_DENIED", "tenant none may not use device 0"):
        Session(none)

    (folder / "config").write_text(f'tenant {{ name: "none" socket: "{folder}/none/socket" }}')
    shared.process.send_signal(signal.SIGHUP)
    eventually(lambda: "reloaded" in shared.log.read_text())
    Session(none)
    with fails("PERMISSION_DENIED"):
        Session(batch)


def test_none_reaches_anothers_or_administers(shared, connect, folder, program, start_server):
    paths = [shared.socket, folder / "web/socket", folder / "batch/socket"]
    sessions = [Session(connect(path)) for path in paths]
    for index, session in enumerate(sessions):
        session.allocate(index + 1)
        session.Publish(buffer=1, name="weights", grants=[{"write": True}])
    own, web, batch = sessions
    assert [each.size for each in batch.api.ListPublished().buffers] == [3]
    assert [each.tenant for each in batch.api.ListSessions().sessions] == ["batch"]
    theirs = {"name": "weights", "owner": own.describe().user}
    for call in (
        lambda: batch.api.KillSession(session=web.id),
        lambda: batch.api.GetSession(session=own.id),
        lambda: batch.Attach(buffer=2, name=theirs),
        lambda: batch.api.RemovePublished(name=theirs),
    ):
        with fails("NOT_FOUND"):
            call()
    refusal = program("outboard-server")("--socket", paths[2], "--take-over", expect=1).stderr
    assert "may take over" in refusal
    assert {each["tenant"] for each in shared.status()["sessions"]} == {"", "web", "batch"}

    start_server("--config", folder / "config", "--take-over", socket_path=shared.socket)
    shared.process.wait()
    assert [each.size for each in connect(paths[1]).ListPublished().buffers] == [2]


def test_clients_of_one_user_id_in_separate_pid_namespaces_stay_apart(
    shared, unshare, program, root, folder, module_path
):
    def pod(tenant):
        command = [*unshare[1:], "--pid", "--fork", "--kill-child", "--mount-proc"]
        return [*command, root / "bin/outboard", "--server", folder / tenant / "socket"]

    run = program(unshare[0])
    waiting = [root / "bin/outboard-scenarios", "OwnLoss", module_path("tests/scenarios")]
    with run.start(*pod("web"), "exec", "--", *waiting) as process:
        assert process.stdout.readline().endswith(": 33\n")
        (session,) = shared.status()["sessions"]
        assert json.loads(run(*pod("batch"), "status", "--json").stdout)["sessions"] == []
        run(*pod("batch"), "kill", session["id"], expect=1)
        run(*pod("batch"), "demo")
        assert "tenant web has 1 sessions" in run(*pod("web"), "demo", expect=1).stderr
        process.kill()
    eventually(lambda: shared.status()["sessions"] == [])
