"""Clients over TCP, with mutual TLS."""

import importlib.util
import os
import queue
import re
import shutil
import signal
import socket
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import grpc
import pytest
from clients import held_session, stock_client, works
from grpc_client import Api, Session, eventually, fails

from outboard.v1 import outboard_pb2


@pytest.fixture
def scenario(root, module_path):
    program = root / "bin/outboard-scenarios"
    return lambda name: ["exec", "--", program, name, module_path("tests/scenarios")]


def test_the_command_and_the_drop_ins_work(listen, serverless, web, scenario):
    server, address = listen()
    serverless("--server", address.replace("127.0.0.1", "localhost"), "demo", env=web)
    for name in ("RuntimeSymbols", "RuntimeGraphs", "RuntimeCopies"):
        remote = serverless("--server", address, *scenario(name), env=web)
        assert (remote.stdout, remote.stderr) == (server.outboard(*scenario(name)).stdout, "")
    ring = serverless("--server", address, "--transport", "ring", "demo", env=web, expect=1)
    assert "the ring needs shared memory" in ring.stderr


def test_python_works_but_has_no_pinned_memory(listen, web, program):
    if importlib.util.find_spec("outboard._native") is None:
        pytest.skip("this tree has no Python package")
    source = """if True:
        import numpy as np, outboard, pytest
        with outboard.connect() as gpu:
            data = np.random.default_rng(1).bytes(40 << 20)
            assert gpu.to_device(np.frombuffer(data, "u1")).numpy().tobytes() == data
            assert (gpu.transport, gpu.describe().tenant) == ("grpc", "web")
            with pytest.raises(outboard.Unsupported, match="shared memory"):
                gpu.pinned(4)
    """
    env = {**web, "OUTBOARD_SERVER": listen()[1], "PYTHONPATH": os.pathsep.join(sys.path)}
    program(sys.executable)("-c", source, env=env)


def test_the_certificate_is_the_identity_whatever_the_token(listen, issue, web):
    server, address = listen()
    with (
        stock_client(address, web["OUTBOARD_TLS"]) as first,
        stock_client(address, issue("URI:spiffe://test/web")) as second,
        stock_client(address, issue("DNS:batch.test"), server.token()) as batch,
    ):
        assert {Session(api).describe().tenant for api in (first, second)} == {"web"}
        with fails("RESOURCE_EXHAUSTED", "tenant web has 2 sessions"):
            Session(first)
        assert list(batch.ListSessions().sessions) == []

        hold = batch.channel.unary_stream("/outboard.v1.Outboard/Hold")(b"")
        assert outboard_pb2.HoldResponse.FromString(next(hold)).network_timeout_ms == 20_000


@pytest.mark.parametrize("other", ["another.test", "web.test"])
def test_a_name_that_leaves_its_tenant_ends_its_calls_and_sessions(
    other, listen, issue, web, folder
):
    server, address = listen()
    with (
        stock_client(address, web["OUTBOARD_TLS"]) as leaving,
        stock_client(address, issue("URI:spiffe://test/web")) as staying,
        held_session(leaving) as session,
        held_session(staying) as kept,
    ):
        requests = queue.Queue()
        feed = leaving.stub.Feed(iter(requests.get, None))
        requests.put(outboard_pb2.SubmitRequest(session=session.id, first_number=1))
        next(feed)
        (folder / "config").write_text(
            'tenant { name: "web" certificate_name: "spiffe://test/web" }'
            f'tenant {{ name: "batch" certificate_name: "{other}" }}'
        )
        server.process.send_signal(signal.SIGHUP)
        with fails("UNAVAILABLE"):
            next(feed)
        requests.put(None)
        eventually(lambda: [each.id for each in staying.ListSessions().sessions] == [kept.id])
        assert works(kept)
    log = server.log.read_text()
    assert 'tenant web has come from 127.0.0.1 as "other.test" "web.test"' in log


def test_a_name_can_be_removed_while_the_servers_certificate_is_out_of_date(
    listen, issue, web, folder
):
    tls = issue("IP:127.0.0.1")
    server, address = listen(tls=tls)
    with stock_client(address, web["OUTBOARD_TLS"]) as api:
        api.ListSessions()
        shutil.copytree(issue("IP:127.0.0.1", seconds=-60), tls, dirs_exist_ok=True)
        (folder / "config").write_text('tenant { name: "web" certificate_name: "else.test" }')
        server.process.send_signal(signal.SIGHUP)
        eventually(lambda: "reloaded" in server.log.read_text())
    with stock_client(address, web["OUTBOARD_TLS"]) as api, fails("PERMISSION_DENIED", "web.test"):
        api.ListSessions()


def test_a_certificate_ends_when_it_expires_unless_it_is_renewed(
    listen, issue, serverless, scenario
):
    _, address = listen()
    stale, renewed = (issue("DNS:web.test", seconds=10) for _ in range(2))
    end, command = time.time() + 11, ["--server", address, *scenario("OwnLoss")]
    with (
        stock_client(address, stale) as api,
        serverless.start(*command, env={"OUTBOARD_TLS": renewed}) as process,
    ):
        api.ListDevices()
        assert process.stdout.readline().endswith(": 33\n")
        shutil.copytree(issue("DNS:web.test"), renewed, dirs_exist_ok=True)
        time.sleep(max(end - time.time(), 0))
        with fails("UNAUTHENTICATED", "expired"):
            api.ListDevices()
        assert process.communicate("\n")[0].endswith(": 33\n")


@pytest.mark.parametrize(
    ("names", "listed"),
    [("email:Web@Test", "web@test"), ("IP:10.0.0.7", "10.0.0.7"), ("IP:FD00:0::7", "fd00::7")],
)
def test_each_kind_of_name_counts(names, listed, listen, issue, folder):
    config = f'tenant {{ name: "a" certificate_name: "{listed}" }}'
    (folder / "config").write_text(config + ' tenant { name: "b" certificate_name: "common" }')
    _, address = listen()
    for tls, tenant in (issue(names), "a"), (issue(""), "b"):
        with stock_client(address, tls) as api:
            assert Session(api).describe().tenant == tenant


def test_a_reload_renews_the_servers_certificate(listen, issue, serverless, web, program):
    def reload(renewal, outcome, times=1):
        shutil.copytree(renewal, tls, dirs_exist_ok=True)
        server.process.send_signal(signal.SIGHUP)
        eventually(lambda: server.log.read_text().count(outcome) >= times)

    tls, torn = issue("IP:127.0.0.1"), issue("IP:127.0.0.1")
    server, address = listen(tls=tls)
    by_name = ["--server", address.replace("127.0.0.1", "localhost"), "devices"]
    with stock_client(address, web["OUTBOARD_TLS"]) as api:
        session = Session(api)
        shutil.copy(tls / "tls.key", torn)
        reload(torn, "tls.key")
        reload(issue("IP:127.0.0.1", seconds=-60), "has expired")
        eventually(lambda: "reloaded" in server.log.read_text())
        refusal = program("outboard-server")("--tls-folder", tls, "--check-config", expect=2)
        assert "has expired" in refusal.stderr
        serverless("--server", address, "devices", env=web)
        assert "mismatch" in serverless(*by_name, env=web, expect=3).stderr
        reload(issue("DNS:localhost"), "reloaded", times=2)
        serverless(*by_name, env=web)
        assert works(session)
    assert "needs a restart" not in server.log.read_text()


def test_the_server_refuses_a_wrong_certificate_or_none(listen, issue, serverless):
    server, address = listen()
    expired = issue("DNS:web.test", seconds=-60)
    cases = [
        (issue("DNS:stranger.test"), "PERMISSION_DENIED", "stranger.test"),
        (issue("URI:spiffe://test/Web"), "PERMISSION_DENIED", "test/Web"),
        (issue("DNS:web.test", authority="other"), "UNAVAILABLE", "our certificate"),
        (expired, "UNAVAILABLE", "expired"),
    ]
    for tls, code, fact in cases:
        with stock_client(address, tls, server.token()) as api, fails(code):
            api.ListDevices()
        result = serverless("--server", address, "devices", env={"OUTBOARD_TLS": tls}, expect=None)
        assert result.returncode != 0 and fact in result.stderr
    with stock_client(address, expired, server.token(), False) as api, fails("UNAVAILABLE"):
        api.ListDevices()
    with grpc.insecure_channel(address) as channel, fails("UNAVAILABLE"):
        Api(channel, server.token()).ListDevices()
    assert "OUTBOARD_TLS" in serverless("--server", address, "devices", expect=1).stderr
    for why in ("has expired", "unable to get local issuer", "did not return a certificate"):
        assert re.search(f"refused a connection from 127.0.0.1: .*{why}", server.log.read_text())


@pytest.mark.parametrize(
    ("names", "options", "fact"),
    [
        ("IP:127.0.0.2,DNS:localhost", {}, "mismatch"),
        ("IP:127.0.0.1", {"authority": "other"}, "issuer"),
        ("IP:127.0.0.1", {"seconds": -60}, "expired"),
    ],
)
def test_the_client_refuses_a_wrong_certificate(
    names, options, fact, listen, issue, serverless, web
):
    _, address = listen(tls=issue(names, **options))
    assert fact in serverless("--server", address, "devices", env=web, expect=3).stderr


def test_the_server_does_not_start_with_the_cpu_driver_or_a_wrong_key(
    program, issue, any_driver, folder, free_port, tool
):
    tls, server = issue("IP:127.0.0.1"), program("outboard-server")
    flags = ["--socket", folder / "s", "--listen", f"127.0.0.1:{free_port()}", "--tls-folder", tls]
    for file in ("ca.crt", "tls.crt", "tls.key"):
        text = (tls / file).read_bytes()
        (tls / file).write_bytes(b"\xef\xbb\xbf" + text.replace(b"\n", b"\r\n"))
    assert "CPU driver" in server(*flags, "--driver", "cpu", expect=2).stderr
    (tls / "tls.key").replace(folder / "key")
    for command in (
        ["pkey", "-in", folder / "key", "-aes128", "-passout", "pass:word"],
        ["pkey", "-in", issue("IP:127.0.0.1") / "tls.key"],
        ["genpkey", "-algorithm", "ed25519"],
    ):
        tool("openssl")(*command, "-out", tls / "tls.key")
        refusal = server(*flags, "--driver", any_driver, expect=2).stderr
        assert 'tls.key": it must hold the key of tls.crt with no password' in refusal


def test_of_a_list_the_first_healthy_server_is_taken(listen, serverless, web, free_port, connect):
    _, driverless = listen(driver="/nonexistent/libcuda.so.1")
    draining, leaving = listen("--drain-time", "10min")
    Session(connect(draining.socket))
    draining.process.terminate()
    eventually(lambda: "waiting up to" in draining.log.read_text())
    _, healthy = listen()
    with socket.create_server(("127.0.0.1", 0)) as mute:
        others = [f"127.0.0.1:{port}" for port in (free_port(), mute.getsockname()[1])]
        others += ["/nonexistent/socket", driverless, leaving]
        report = serverless("--server", ", ".join([*others, healthy]), "doctor", env=web).stdout
        assert f"Server    {healthy} " in report
        refusal = serverless("--server", ",".join(others), "devices", env=web, expect=3).stderr
    assert all(each in refusal for each in [*others, "libcuda.so.1", "shutting down"])


def test_a_silent_name_server_is_passed_over(unshare, tool, root, web, folder):
    script = """if True:
        import socket, subprocess, sys
        with socket.socket(type=socket.SOCK_DGRAM) as silent:
            silent.bind(("127.0.0.1", 53))
            sys.exit(subprocess.call(sys.argv[1:]))
    """
    (folder / "resolv.conf").write_text("nameserver 127.0.0.1\noptions timeout:30 attempts:5\n")
    (folder / "nsswitch.conf").write_text("hosts: dns\n")
    setup = 'for f in *.conf; do mount --bind $f /etc/$f; done; "$0" link set lo up && exec "$@"'
    inside = [*unshare[1:], "--net", "--mount", "sh", "-ec", setup, tool("ip").path]
    command = [*inside, sys.executable, "-c", script, root / "bin/outboard", "--server"]
    servers = f"gpu.test:7420,{folder}/none"
    refusal = tool("unshare")(*command, servers, "devices", env=web, cwd=folder, expect=3).stderr
    assert "no name server had answered" in refusal and f"{folder}/none" in refusal


@dataclass
class Network:
    """A server and its clients, each in a namespace of their own, and a cable between them."""

    server: Any
    address: str
    nsenter: Any
    holder: int

    def at(self, pid, *command):
        return ["--target", pid, "--user", "--net", "--preserve-credentials", *command]


@pytest.fixture
def network(listen, unshare, tool):
    nsenter, ip = tool("nsenter"), tool("ip").path
    server, address = listen("--network-timeout", "2s", host="0.0.0.0", through=[*unshare, "--net"])
    near = server.process.pid
    made = Network(server, address.replace("0.0.0.0", "10.0.0.1"), nsenter, 0)
    with nsenter.start(*made.at(near, unshare[0], "--net", "sh", "-c", "echo; exec cat")) as holder:
        holder.stdout.readline()
        made.holder = far = holder.pid
        cable = ["link", "add", "near", "type", "veth", "peer", "name", "far", "netns", far]
        if nsenter(*made.at(near, ip, *cable), expect=None).returncode != 0:
            pytest.skip("the kernel has no veth")
        for pid, link, own in (near, "near", "10.0.0.1/24"), (far, "far", "10.0.0.2/24"):
            nsenter(*made.at(pid, ip, "address", "add", own, "dev", link))
            nsenter(*made.at(pid, ip, "link", "set", link, "up"))
        yield made


def test_works_across_a_slow_network(network, root, web, tool):
    network.nsenter(*network.at(network.holder, tool("ip").path, "link", "set", "lo", "up"))
    relay = [sys.executable, Path(__file__).with_name("delay.py"), 7420, network.address]
    command = [*relay, root / "bin/outboard", "--server", "127.0.0.1:7420", "demo"]
    result = network.nsenter(*network.at(network.holder, *command), env=web)
    assert "matches the host" in result.stdout


@pytest.mark.parametrize("state", ["idle", "waiting"])
@pytest.mark.parametrize("how", ["cut", "silent"])
def test_a_lost_network_is_an_error_and_frees_the_session(
    how, state, network, root, web, tool, scenario
):
    command = [root / "bin/outboard", "--server", network.address, *scenario("OwnLongWait")]
    near, ip = network.server.process.pid, tool("ip").path
    with network.nsenter.start(*network.at(network.holder, *command), env=web) as process:
        assert process.stdout.readline() == "waiting: \n"
        if state == "waiting":
            print(file=process.stdin, flush=True)
            eventually(lambda: network.server.status()["sessions"][0]["launches"])
        elif how == "cut":
            time.sleep(3)  # Past the timeout: silence that the peer's kernel answers is none.
            assert len(network.server.status()["sessions"]) == 1
        if how == "cut":
            network.nsenter(*network.at(near, ip, "link", "delete", "near"))
        else:
            # What comes for an address that it does not have, the kernel drops without a word.
            network.nsenter(*network.at(near, ip, "address", "flush", "dev", "near"))
        output, errors = process.communicate("\n", timeout=60)
    assert "DEVICE_UNAVAILABLE" in output and "outboard: " in errors
    eventually(lambda: network.server.status()["sessions"] == [])
