"""client/examples/service.cc answers rightly whatever happens to its worker and its server."""

import os
import random
import signal
import time

import pytest

PATIENCE_SECONDS = 120


class Service:
    """A running service, every one of whose answers is checked."""

    def __init__(self, process):
        self.process = process
        self.random = random.Random(1)

    def send(self, line):
        self.process.stdin.write(line + "\n")
        self.process.stdin.flush()
        return self.process.stdout.readline()

    def ask(self):
        """Makes one request, and returns who answered it."""
        values = [self.random.randrange(-999, 999) for _ in range(self.random.randint(1, 1024))]
        who, *answer = self.send(" ".join(map(str, values))).split()
        assert list(map(float, answer)) == [value + i for i, value in enumerate(values)]
        return who.removesuffix(":")

    def await_device(self):
        deadline = time.monotonic() + PATIENCE_SECONDS
        while self.ask() != "device":
            assert time.monotonic() < deadline, "it did not come back to the device"
            time.sleep(0.02)

    def end(self):
        """Returns its log."""
        _, log = self.process.communicate(timeout=PATIENCE_SECONDS)
        assert self.process.returncode == 0, log
        return log


@pytest.fixture
def start_service(program, module_path):
    started = []

    def start(socket, transport="ring"):
        env = {"OUTBOARD_SERVER": socket, "OUTBOARD_TRANSPORT": transport}
        module = module_path("kernels/demo")
        started.append(program("outboard-example-service").start(module, env=env))
        return Service(started[-1])

    yield start
    for process in started:
        with process:
            process.kill()


def live_session(service, server):
    service.await_device()
    (session,) = server.status()["sessions"]
    assert not session["lost"]
    return session


@pytest.mark.parametrize("blow", [signal.SIGKILL, signal.SIGSTOP], ids=["killed", "stopped"])
def test_it_falls_back_and_recovers_its_session(start_server, start_service, transport, blow):
    # The watchdog is too slow to help: the service has to give up on a stopped worker itself.
    server = start_server("--driver-timeout", 3600)
    service = start_service(server.socket, transport)
    before = live_session(service, server)
    for _ in range(2):
        os.kill(before["worker_pid"], blow)
        # A signal takes a moment to reach all of a process's threads.
        assert any(service.ask() == "host" for _ in range(10_000))
        after = live_session(service, server)
        assert after["id"] == before["id"]
        assert after["epoch"] > before["epoch"]
        before = after
    assert service.end().count("uploaded the bias") == 1


def test_it_outlives_its_server_and_finds_the_next(start_server, start_service, transport):
    first = start_server()
    service = start_service(first.socket, transport)
    service.await_device()
    first.process.kill()
    first.process.wait()
    assert any(service.ask() == "host" for _ in range(10_000))
    assert {service.ask() for _ in range(20)} == {"host"}

    start_server(socket_path=first.socket)
    service.await_device()
    assert service.end().count("uploaded the bias") == 2


def test_it_starts_with_no_driver_and_no_server_and_takes_the_first_that_comes(
    driverless, start_server, start_service
):
    service = start_service(driverless.socket)
    assert "libcuda.so.1" in service.process.stderr.readline()
    assert service.ask() == "host"
    driverless.stop()
    assert service.ask() == "host"
    start_server(socket_path=driverless.socket)
    service.await_device()
    service.end()


def test_a_bad_request_is_refused_and_the_next_is_served(start_service):
    service = start_service("./none.sock")
    for line in ("1 two", "1.2.3", "1e99", "0 " * 1025):
        assert service.send(line).startswith("error: a request is at most 1024 numbers")
    assert service.send(" 0.5\t-2 \r") == "host: 0.5 -1\n"
    service.end()
