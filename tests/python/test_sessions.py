"""Finding a server, losing a worker, and waiting."""

import asyncio
import os
import pickle
import signal
import threading
import time
from contextlib import suppress

import numpy as np
import pytest

import outboard


def test_no_server_is_unavailable(tmp_path):
    with pytest.raises(outboard.Unavailable, match="absent"):
        outboard.connect("absent.sock")


def test_a_private_server_ends_with_its_session():
    with outboard.connect("private") as gpu:
        pid = gpu.server.describe().pid
        assert gpu.to_device([1, 2]).numpy().tolist() == [1, 2]
    with pytest.raises(ProcessLookupError):
        os.kill(pid, 0)
    with pytest.raises(outboard.Closed):
        gpu.zeros(1)


def test_members_of_a_group_share_a_worker():
    with outboard.connect(group="g") as a, outboard.connect(group="g", priority="low") as b:
        assert a.describe().worker_pid == b.describe().worker_pid
        assert (b.describe().group, b.describe().priority) == ("g", "low")
        assert b.describe().id in [each.id for each in a.server.sessions()]
        assert a.device.uuid == a.server.devices()[0].uuid


def test_arrays_outlive_a_fault(gpu, kernels):
    x = gpu.to_device([1, 2], "f4")
    gpu.synchronize()
    with suppress(outboard.WorkerLost):  # The launch may report the loss itself.
        kernels["trap"][1, 1]()
    with pytest.raises(outboard.WorkerLost) as lost:
        gpu.synchronize()
    assert pickle.loads(pickle.dumps(lost.value)).loss.cause == outboard.Cause.FAULT
    with pytest.raises(outboard.WorkerLost):
        x.numpy()
    assert gpu.recover().epoch == lost.value.loss.epoch + 1
    kernels["scale"][1, 2](x, np.float32(2), np.int32(2))
    assert x.numpy().tolist() == [2, 4]


def test_a_kernel_past_the_time_limit_is_a_loss(compiled):
    with outboard.connect(kernel_time_limit=0.2) as gpu:
        compiled(gpu)["hold"][1, 1](gpu.zeros(1, "i4"))
        with pytest.raises(outboard.WorkerLost) as lost:
            gpu.synchronize()
    assert lost.value.loss.past_time_limit


def test_a_killed_server_is_unavailable(start_server, transport):
    server = start_server()
    with outboard.connect(server.socket, transport=transport) as gpu:
        x = gpu.zeros(1)
        server.process.kill()
        server.process.wait()
        with pytest.raises(outboard.Unavailable):
            x.numpy()


def later(action):
    timer = threading.Timer(0.1, action)
    timer.start()
    return timer


@pytest.mark.parametrize("wait", ["session", "stream", "event", "read", "limit"])
def test_a_wait_lets_threads_run_and_answers_ctrl_c(gpu, kernels, wait):
    flag, x = gpu.pinned(1, "i4"), gpu.to_device([7])
    kernels["hold"][1, 1](flag)
    waits = {
        "session": gpu.synchronize,
        "stream": gpu.default_stream.synchronize,
        "event": gpu.default_stream.record().synchronize,
        "read": x.numpy,
        "limit": lambda: (time.sleep(0.05), gpu.set_limit("stack", 4096)),  # Once it runs.
    }
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            later(lambda: os.kill(os.getpid(), signal.SIGINT))
            waits[wait]()
    finally:
        signal.signal(signal.SIGINT, before)
    assert not gpu.default_stream.query()
    flag[0] = 1
    assert x.numpy() == 7


def test_closing_ends_another_threads_wait(gpu, kernels):
    kernels["hold"][1, 1](gpu.zeros(1, "i4"))
    closer = later(gpu.close)
    with pytest.raises((outboard.Closed, outboard.Unavailable)):
        gpu.synchronize()
    closer.join()


def test_threads_share_a_session(gpu, kernels):
    results, mix = [], kernels["mix"]

    def work():
        stream = gpu.stream()
        word = gpu.zeros(1, "u4", stream=stream)
        for i in range(2000):
            mix[1, 1, stream](word, np.uint32(i))
        results.append(int(word.numpy(stream)[0]))

    threads = [threading.Thread(target=work) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert results == [sum(i * pow(31, 1999 - i, 2**32) for i in range(2000)) % 2**32] * 4


def test_tasks_wait_each_for_their_own_stream(gpu, kernels):
    flags, streams, x = gpu.pinned(2, "i4"), [gpu.stream(), gpu.stream()], gpu.to_device([7])
    gpu.synchronize()
    for i, stream in enumerate(streams):
        kernels["hold"][1, 1, stream](flags[i:])

    async def main():
        first = asyncio.create_task(x.numpy_async(streams[0]))
        second = asyncio.create_task(streams[1].synchronize_async())
        both = asyncio.create_task(gpu.synchronize_async())
        await asyncio.sleep(0.05)
        assert not second.done()
        flags[1] = 1
        await second
        assert not first.done() and not both.done()
        flags[0] = 1
        assert await first == 7
        await both

    asyncio.run(main())


def test_a_loss_wakes_a_task(gpu, kernels):
    kernels["hold"][1, 1](gpu.zeros(1, "i4"))

    async def main():
        asyncio.get_running_loop().call_later(0.05, gpu.cancel)
        await gpu.synchronize_async()

    with pytest.raises(outboard.WorkerLost) as lost:
        asyncio.run(main())
    assert lost.value.loss.cause == outboard.Cause.CANCELLED
