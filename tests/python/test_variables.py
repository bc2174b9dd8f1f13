"""What Python or a kernel writes to a module's variable is there after a recovery."""

import time

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import outboard

SOURCE = """
__device__ double small[1200] = {1, 2, 3, 4};
__device__ double large[8 << 20];
extern "C" __global__ void fault() { __trap(); }
"""


@pytest.fixture
def variable(gpu):
    return gpu.compile(SOURCE).variable("small", "f8")


def lose_and_recover(gpu):
    gpu.cancel()
    with pytest.raises(outboard.WorkerLost):
        gpu.synchronize()
    gpu.recover()


WRITES = [
    ("f8", ..., 1.5),
    ("f8", np.s_[:, :, 1::2], 0.1),
    ("f8", np.s_[1:, ::2], 0.0),
    ("f8", np.s_[:, :, ::2], None),
    ("f8", np.s_[::3, 1:3, 2:5], None),
    ("c16", np.s_[1:], 1 + 2j),
    ("u1", np.s_[:, 1, 3::7], None),
    ("S3", np.s_[2:], np.bytes_(b"abc")),
]


def test_fills_and_strided_writes_need_no_wait_to_be_kept(gpu, variable):
    model = variable.numpy()
    for dtype, key, value in WRITES[::-1]:
        ours, numpys = (
            each.view("u1").view(dtype).reshape(10, 4, -1) for each in (variable, model)
        )
        if value is None:
            value = np.arange(numpys[key].size).reshape(numpys[key].shape).astype(dtype)
        ours[key] = numpys[key] = value
        lose_and_recover(gpu)
        assert_array_equal(variable.view("u1").numpy(), model.view("u1"), err_msg=f"{dtype} {key}")


def test_copies_from_device_and_pinned_arrays_are_kept(gpu, variable):
    pinned = gpu.pinned(2)
    pinned[:] = 7, 8
    variable[:4:2] = gpu.to_device([5.0, 6.0])
    variable[4:6].copy_from(pinned)
    variable[6:8] = variable[1:3]
    expected = [5, 2, 6, 4, 7, 8, 2, 6, 0]
    assert variable[:9].numpy().tolist() == expected
    pinned[:] = 0
    lose_and_recover(gpu)
    assert variable[:9].numpy().tolist() == expected


def test_copies_that_a_fault_follows_need_no_wait_to_be_kept(gpu):
    module = gpu.compile(SOURCE)
    variable, pinned = module.variable("small", "f8"), gpu.pinned(3)
    pinned[:] = 7, 8, 9
    variable[:4:2] = gpu.to_device([5.0, 6.0])
    variable[4:7].copy_from(pinned)
    variable[5:6] = 0.5
    with pytest.raises(outboard.WorkerLost):
        module["fault"][1, 1]()
        gpu.synchronize()
    gpu.recover()
    assert variable[:8].numpy().tolist() == [5, 2, 6, 4, 7, 0.5, 9, 0]
    lose_and_recover(gpu)
    assert variable[:8].numpy().tolist() == [5, 2, 6, 4, 7, 0.5, 9, 0]


def test_a_copy_is_kept_if_it_ran_whatever_other_streams_have_queued(gpu, variable):
    running, stuck, source = gpu.stream(), gpu.stream(), gpu.to_device([5.0, 6.0])
    variable[2:3] = 0.5
    gpu.synchronize()
    stuck._handle.pause()
    variable[4:6].fill(9, stuck)
    variable[:2].copy_from(source, running)
    variable[6:8].fill(0.25, running)
    running.synchronize()
    variable[2:4].copy_from(source, stuck)
    variable[6:8].copy_from(source, stuck)
    lose_and_recover(gpu)
    assert variable[:9].numpy().tolist() == [5, 6, 0.5, 4, 9, 9, 0.25, 0.25, 0]


def test_of_a_copy_and_a_fill_from_two_streams_the_one_that_ran_last_is_kept(gpu, variable):
    late, early, source = gpu.stream(), gpu.stream(), gpu.to_device([5.0, 6.0])
    gpu.synchronize()
    with late.paused():
        variable[:2].fill(1.5, late)
        variable[:2].copy_from(source, early)
        variable[2:4].copy_from(source, late)
        variable[2:4].fill(2.5, early)
        early.synchronize()
    gpu.synchronize()
    lose_and_recover(gpu)
    assert variable[:4].numpy().tolist() == [1.5, 1.5, 5, 6]


def test_a_recorded_copy_keeps_what_its_latest_replay_copied(gpu, variable):
    recorder, source = gpu.recorder(), gpu.zeros(2, "f8")
    variable[:4:2].copy_from(source, recorder)
    sequence = recorder.sequence()
    for value in (5, 6):
        source.fill(value)
        sequence.replay()
        source.fill(0)
        gpu.synchronize()
        lose_and_recover(gpu)
        assert variable[:4].numpy().tolist() == [value, 2, value, 4]


def test_a_huge_variable_keeps_writes_and_reports_a_lost_copy_at_its_next_use(gpu):
    variable = gpu.compile("__device__ double huge[9 << 20];").variable("huge", "f8")
    variable[-2:] = np.array([3.0, 4.0])
    lose_and_recover(gpu)
    assert variable[-3:].numpy().tolist() == [0, 3, 4]
    variable[:2] = gpu.to_device([5.0, 6.0])
    gpu.synchronize()
    lose_and_recover(gpu)
    with pytest.raises(outboard.Error, match='could not be saved: the global "huge" of 72'):
        variable[:2].numpy()
    assert variable[-3:].numpy().tolist() == [0, 3, 4]


def test_what_a_kernel_wrote_is_kept(gpu):
    module = gpu.compile('__device__ int n; extern "C" __global__ void up() { ++n; }')
    for expected in (5, 10):
        for _ in range(5):
            module["up"][1, 1]()
        gpu.synchronize()
        lose_and_recover(gpu)
        assert module.variable("n", "i4").numpy().tolist() == [expected]


def test_a_recorded_fill_is_kept_once_it_is_replayed(gpu, variable):
    recorder = gpu.recorder()
    variable[1::2].fill(0.1, recorder)
    sequence = recorder.sequence()
    lose_and_recover(gpu)
    assert variable[:4].numpy().tolist() == [1, 2, 3, 4]
    sequence.replay()
    lose_and_recover(gpu)
    assert variable[:4].numpy().tolist() == [1, 0.1, 3, 0.1]


def test_of_fills_from_two_streams_the_one_that_ran_last_is_kept(gpu, variable):
    late, early = gpu.stream(), gpu.stream()
    with late.paused():
        variable[:900].fill(1.5, late)
        variable[300:].fill(2.5, early)
        early.synchronize()
    gpu.synchronize()
    expected = [1.5] * 900 + [2.5] * 300
    assert variable.numpy().tolist() == expected
    lose_and_recover(gpu)
    assert variable.numpy().tolist() == expected


def test_a_small_fill_costs_no_more_in_a_large_variable(session):
    module = session.compile(SOURCE)

    def cost(name):
        words = module.variable(name, "i4")
        words.write(np.ones(words.size, "i4"))
        session.synchronize()
        parts = [words[start : start + 2] for start in range(0, 2400, 4)]
        began = time.thread_time()
        for part in parts:
            part.fill(2)
        spent = time.thread_time() - began
        assert words[:6].numpy().tolist() == [2, 2, 1, 1, 2, 2]
        return spent

    assert min(cost("large") for _ in range(2)) < 8 * cost("small")
