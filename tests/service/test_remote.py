"""Clients over TCP, with mutual TLS."""

import contextlib
import importlib.util
import os
import queue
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
from grpc_client import Api, Session, eventually, fails

from outboard.v1 import outboard_pb2

CONFIG = """
tenant { name: "web" certificate: ["web.test", "spiffe://test/web"] sessions: 2 }
tenant { name: "batch" certificate: "batch.test" }
"""


@pytest.fixture(scope="module")
def web(issue):
    return {"OUTBOARD_TLS": issue("DNS:other.test,DNS:Web.Test")}


@pytest.fixture
def listen(start_server, any_driver, issue, free_port, folder):
    """Returns a server and its address."""
    (folder / "config").write_text(CONFIG)

    def start(*flags, tls=None, driver=any_driver, host="127.0.0.1", **options):
        address = f"{host}:{free_port()}"
        tls = tls or issue("IP:127.0.0.1,DNS:localhost,IP:10.0.0.1")
        flags += ("--config", folder / "config", "--tls-folder", tls, "--listen", address)
        return start_server(*flags, "--driver", driver, **options), address

    return start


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


@contextlib.contextmanager
def stock_client(address, tls, token="", certified=True):
    files = ["ca.crt", "tls.key", "tls.crt"][: 3 if certified else 1]
    credentials = grpc.ssl_channel_credentials(*((tls / name).read_bytes() for name in files))
    with grpc.secure_channel(address, credentials) as channel:
        yield Api(channel, token)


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


def test_a_removed_name_ends_a_feed_that_is_open(listen, web, folder):
    server, address = listen()
    with stock_client(address, web["OUTBOARD_TLS"]) as api:
        requests, request = queue.Queue(), {"session": Session(api).id, "first_number": 1}
        feed = api.stub.Feed(iter(requests.get, None))
        requests.put(outboard_pb2.SubmitRequest(**request))
        next(feed)
        (folder / "config").write_text("")
        server.process.send_signal(signal.SIGHUP)
        eventually(lambda: "reloaded" in server.log.read_text())
        requests.put(outboard_pb2.SubmitRequest(**request))
        requests.put(None)
        with fails("PERMISSION_DENIED"):
            next(feed)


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


def test_the_server_refuses_a_wrong_certificate_or_none(listen, issue, serverless):
    server, address = listen()
    expired = issue("DNS:web.test", seconds=-60)
    cases = [
        (issue("DNS:stranger.test"), "PERMISSION_DENIED", "stranger.test"),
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


def test_the_server_does_not_start_with_the_cpu_driver_or_anothers_key(
    program, issue, any_driver, folder, free_port
):
    tls = issue("IP:127.0.0.1")
    flags = ["--socket", folder / "s", "--listen", f"127.0.0.1:{free_port()}", "--tls-folder", tls]
    assert "CPU driver" in program("outboard-server")(*flags, "--driver", "cpu", expect=2).stderr
    (issue("IP:127.0.0.1") / "tls.key").replace(tls / "tls.key")
    assert "tls.key" in program("outboard-server")(*flags, "--driver", any_driver, expect=2).stderr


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
