"""Unchanged PyTorch programs are suspended, and share a device that is too small for them."""

import contextlib
import shutil
import time
from pathlib import Path

import pytest

SCRIPT = Path(__file__).with_name("large_model.py")


@pytest.fixture
def start(program, torch_python, driver):
    """Starts the script under a server, or natively without one."""
    if driver != "gpu":
        pytest.skip("this needs a GPU")
    with contextlib.ExitStack() as stack:

        def start_one(gibibytes, server=None):
            if server:
                process = server.outboard.start("exec", "--", torch_python, SCRIPT, gibibytes)
            else:
                process = program(torch_python).start(SCRIPT, gibibytes)
            stack.enter_context(process)
            stack.callback(process.kill)
            return process

        yield start_one


def step(*processes):
    """All take a step at once. Returns their digests."""
    for process in processes:
        print(file=process.stdin, flush=True)
    return [
        process.stdout.readline() or pytest.fail(process.stderr.read()) for process in processes
    ]


def test_a_suspended_program_holds_no_device_memory_and_keeps_its_bits(
    start_server, start, program
):
    """This reads the whole device's memory, so nothing else may use the GPU meanwhile."""

    def used_mib():
        query = "--query-gpu=memory.used", "--format=csv,noheader,nounits"
        return sum(map(int, program(shutil.which("nvidia-smi"))(*query).stdout.split()))

    server = start_server("--spare-workers", 0)
    native, ours = start(8), start(8, server)
    expected = step(native) + step(native)
    assert expected[0] != expected[1]
    before = used_mib()
    assert step(ours) == expected[:1]
    assert used_mib() > before + 8192
    server.outboard("suspend", ours.pid)
    deadline = time.monotonic() + 10  # The driver takes memory back in the background.
    while used_mib() > before and time.monotonic() < deadline:
        time.sleep(0.1)
    assert used_mib() <= before
    assert step(ours) == expected[1:]


def test_three_programs_that_each_need_45_percent_of_the_device_get_native_results(
    start_server, start
):
    # With its context and its libraries, each takes about 4.7 GiB.
    server = start_server("--user-device-memory", "10700MiB", "--oversubscribe")
    native, crowd = start(4), [start(4, server) for _ in range(3)]
    for _ in range(3):
        expected, *digests = step(native, *crowd)
        assert digests == [expected] * 3
    assert server.log.read_text().count("to the host") >= 3
