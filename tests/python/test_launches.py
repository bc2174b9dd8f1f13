"""Arguments arrive as they were meant, or are refused."""

import numpy as np
import pytest

import outboard

PADDED = np.dtype([("tag", "i1"), ("out", "u8"), ("count", "i2"), ("step", "f8")], align=True)


def test_a_kernel_runs(gpu, kernels):
    x = gpu.to_device(np.arange(1024, dtype="f4"))
    kernels["scale"][4, 256](x, np.float32(2), np.int32(1024))
    assert x.numpy().tolist() == list(range(0, 2048, 2))
    assert gpu.describe().launches == 1


def test_grids_and_blocks_have_up_to_three_axes(gpu, kernels):
    out = gpu.zeros(6, "u4")
    kernels["shape"][(2, np.int64(3)), [4, 1, 2]](out)
    assert out.numpy().tolist() == [2, 3, 1, 4, 1, 2]


@pytest.mark.parametrize("grid", [-1, 2**32, 1.0, (), (1, 1, 1, 1), None, "1"])
def test_a_wrong_grid_is_refused(session, compiled, grid):
    with pytest.raises(outboard.InvalidArgument, match="grid"):
        compiled(session)["trap"][grid, 1]


def test_a_launch_names_its_stream_and_shared_memory(gpu, kernels):
    stream = gpu.stream()
    x = gpu.to_device(np.arange(64, dtype="i4"), stream=stream)
    kernels["reverse"][1, 64, stream, 256](x)
    assert x.numpy(stream).tolist() == list(range(63, -1, -1))


def test_a_record_is_a_struct(gpu, kernels):
    out = gpu.zeros(3)
    kernels["ramp"][1, 1](np.array((5, out.address, 3, 0.5), PADDED))
    assert out.numpy().tolist() == [5, 5.5, 6]


def test_python_numbers_take_the_types_that_the_symbol_tells(gpu, kernels):
    out = gpu.zeros(5)
    kernels["typed"][1, 1](out, -7, 2, 255, 1 << 40, True)
    assert out.numpy().tolist() == [-7, 2, 255, 1 << 40, 1]
    short = gpu.zeros(1, "i2")
    kernels["set<short>"][1, 1](short, -300)
    assert short.numpy().tolist() == [-300]


def test_numpy_numbers_of_other_types_pass_if_they_fit(session, compiled):
    out, launch = session.zeros(5), compiled(session)["typed"][1, 1]
    for number in (-7, 9):  # The second launch must convert them again.
        launch(out, np.int64(number), np.float64(0.5), np.int64(255), np.int16(-3), np.int64(1))
        assert out.numpy().tolist() == [number, 0.5, 255, -3, 1]
    launch(out, np.True_, np.int64(3), np.array(4), np.uint32(2**32 - 1), np.False_)
    assert out.numpy().tolist() == [1, 3, 4, 2**32 - 1, 0]


def test_python_numbers_take_the_types_that_were_declared(gpu, kernels):
    x = gpu.to_device([1, 2], "f4")
    kernels.kernel("scale", "float* __restrict__ x, const float factor, int count")[1, 2](x, 3, 2)
    assert x.numpy().tolist() == [3, 6]
    with pytest.raises(outboard.InvalidArgument, match="does not fit"):
        kernels.kernel("scale", "float* x, double factor, int count")


def test_a_python_number_of_unknown_type_is_refused_with_the_types_to_use(gpu, kernels):
    with pytest.raises(outboard.ArgumentError, match=r"argument 2 .*numpy\.float32"):
        kernels["scale"][1, 1](gpu.zeros(1, "f4"), 2.0, np.int32(1))


@pytest.mark.parametrize(
    ("index", "value", "reason"),
    [
        (0, 4096, "pass an array"),
        (0, np.zeros(5), "ordinary memory"),
        (1, 2**31, "does not fit"),
        (1, 1.0, "is the float"),
        (1, np.float32(1), "pass a numpy.int32"),
        (1, np.int64(2**31), "does not fit"),
        (2, np.float64(1e39), "does not fit"),
        (2, np.complex128(1), "pass a numpy.float32"),
        (3, np.int64(-1), "does not fit"),
        (1, None, "NoneType"),
        (2, 1e39, "does not fit"),
        (2, "1", "str"),
        (3, -1, "does not fit"),
        (5, 2, "does not fit"),
    ],
)
def test_no_argument_is_misread(session, compiled, index, value, reason):
    arguments = [session.zeros(5), np.int32(1), np.float32(1), 1, 1, True]
    launch = compiled(session)["typed"][1, 1]
    launch(*arguments)  # What has passed once must not open the way for anything else.
    arguments[index] = value
    with pytest.raises(outboard.ArgumentError, match=f"argument {index + 1} .*{reason}"):
        launch(*arguments)


def test_arrays_that_do_not_suit_are_refused(gpu, kernels):
    launch = kernels["set<float>"][1, 1]
    launch(gpu.zeros(4, "f4"), 1)
    with outboard.connect() as other:
        for array, reason in [
            (gpu.zeros(4, "f8"), "array of float64"),
            (gpu.zeros(4, "f4")[::2], "not contiguous"),
            (other.zeros(4, "f4"), "another session"),
        ]:
            with pytest.raises(outboard.ArgumentError, match=reason):
                launch(array, 1)


def test_a_wrong_count_or_size_is_refused(gpu, kernels):
    word = gpu.zeros(1, "u4")
    for arguments in [(word,), (word, np.uint64(1)), (word, np.uint32(1), None)]:
        with pytest.raises(outboard.InvalidArgument, match="mix"):
            kernels["mix"][1, 1](*arguments)


def test_variables_are_arrays_and_printed_text_comes_back(gpu, kernels):
    table = kernels.variable("table", "i4")
    assert table.numpy().tolist() == [1, 2, 3, 4]
    table[3] = 40
    kernels["greet"][1, 1]()
    gpu.synchronize()
    assert gpu.read_output().text == "41\n"


def test_a_module_is_loaded_from_a_path_or_bytes(gpu, module_path):
    path = module_path("kernels/demo")
    for module in (gpu.load(path), gpu.load(str(path)), gpu.load(path.read_bytes())):
        assert "vector_add" in module.symbols()
        with pytest.raises(outboard.NotFound):
            module["absent"]


def test_a_sequence_keeps_its_arrays_and_is_replayed(gpu, kernels):
    word, recorder = gpu.zeros(1, "u4"), gpu.recorder()
    kernels["mix"][1, 1, recorder](word, np.uint32(1))
    kernels["mix"][1, 1, recorder](gpu.zeros(1, "u4"), np.uint32(1))
    sequence = recorder.sequence()
    del recorder
    bystander = gpu.zeros(1, "u4")
    assert word.numpy() == 0
    for _ in range(3):
        sequence.replay()
    assert (word.numpy(), bystander.numpy()) == (31 * 31 + 31 + 1, 0)


def test_events_order_streams_and_tell_the_time(gpu, kernels):
    flag, word, first, second = gpu.pinned(1, "i4"), gpu.zeros(1, "u4"), gpu.stream(), gpu.stream()
    hold, mix = kernels["hold"], kernels["mix"]
    gpu.synchronize()
    start = first.record(timing=True)
    hold[1, 1, first](flag)
    mix[1, 1, first](word, np.uint32(1))
    end = first.record(timing=True)
    second.wait(end)
    mix[1, 1, second](word, np.uint32(2))
    with pytest.raises(outboard.Timeout):
        second.synchronize(0.05)
    assert not end.query()
    flag[0] = 1
    assert word.numpy(second) == 33
    assert 0 < start.elapsed(end) < 180


def test_a_pause_holds_work_back(gpu, kernels):
    word, mix = gpu.pinned(1, "u4"), kernels["mix"]
    with gpu.default_stream.paused():
        mix[1, 1](word, np.uint32(5))
        with pytest.raises(outboard.Timeout):
            gpu.synchronize(0.05)
        assert word[0] == 0
    gpu.synchronize()
    assert word[0] == 5


def test_a_reference_is_an_address(session):
    twice = session.compile("__global__ void twice(double& x) { x *= 2; }")["twice"][1, 1]
    with pytest.raises(outboard.ArgumentError, match="pass an array"):
        twice(1.5)
    twice(x := session.to_device([1.5]))
    assert x.numpy() == 3


def test_a_stream_takes_cudas_priorities(gpu):
    urgent = gpu.stream(priority=-5)
    assert gpu.zeros(2, "i4", stream=urgent).numpy(urgent).tolist() == [0, 0]
    with pytest.raises(outboard.InvalidArgument, match="priority is one of 0, -1"):
        gpu.stream(priority=1)
