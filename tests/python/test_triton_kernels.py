"""outboard.triton."""

import re
import runpy
from pathlib import Path

import numpy as np
import pytest

import outboard

triton = pytest.importorskip("triton")
tl = pytest.importorskip("triton.language")
ours = pytest.importorskip("outboard.triton")


@pytest.fixture
def on_gpu(driver):
    if driver != "gpu":
        pytest.skip("a cubin needs a GPU")


@triton.jit
def axpy(x, y, a, count, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(y + i, a * tl.load(x + i, i < count) + tl.load(y + i, i < count), i < count)


@triton.jit
def square(a, out, N: tl.constexpr):
    """Its descriptors need scratch memory, and its product shared memory."""
    block = tl.make_tensor_descriptor(a, [N, N], [N, 1], [N, N]).load([0, 0])
    tl.make_tensor_descriptor(out, [N, N], [N, 1], [N, N]).store([0, 0], tl.dot(block, block))


def test_compiling_needs_no_gpu():
    binary = ours.compile(square, "sm_90", {"a": "*fp16", "out": "*fp32"}, {"N": 128}, num_warps=8)
    assert binary.cubin.startswith(b"\x7fELF")
    assert binary.warps == 8 and binary.shared_bytes > 0 and binary.scratch_bytes[0] > 0
    with pytest.raises(outboard.CompileError, match="'square' does not compile"):
        ours.compile(square, "sm_90", {"a": "*fp16", "out": "*fp32"}, {"N": 100})


def test_a_function_is_called_as_tritons_are(on_gpu, gpu):
    function = ours.jit(gpu, axpy)
    x, y = gpu.to_device(np.arange(1024), "f4"), gpu.zeros(1024, "f4")
    function[lambda given: (triton.cdiv(1024, given["BLOCK"]),)](x, y, 2.0, 1024, BLOCK=256)
    function[4](x[1:], y[1:], 1, 1001, BLOCK=256, num_warps=2)  # Nothing is aligned now.
    assert y.numpy().tolist() == [i * (3 if i <= 1001 else 2) for i in range(1024)]


def test_shared_memory_and_scratch_are_supplied(on_gpu, session):
    a = np.random.default_rng(1).integers(4, size=(128, 128)).astype("f2")
    out = session.zeros((128, 128), "f4")
    ours.jit(session, square)[1](session.to_device(a), out, N=128)
    np.testing.assert_array_equal(out.numpy(), a.astype("f4") @ a.astype("f4"))


def test_the_judge_outlives_its_entries(on_gpu, python):
    examples = Path(__file__).resolve().parents[2] / "client/examples"
    output = python(examples / "judge.py", examples / "entries").stdout
    assert dict(re.findall(r"^(\w+)\.py: (\w+)", output, re.MULTILINE)) == {
        "broken": "refused",
        "forgetful": "wrong",
        "overwrites_input": "fault",
        "slow": "overran",
        "sound": "right",
    }


def test_the_judge_refuses_an_entry_that_wants_too_much(session, monkeypatch):
    example = Path(__file__).resolve().parents[2] / "client/examples/judge.py"
    judge = runpy.run_path(example)["judge"]
    monkeypatch.setitem(judge.__globals__, "load", lambda gpu, _: gpu.empty(1 << 45, "u1"))
    assert judge(Path("greedy.py"), session.zeros(2), None).startswith("refused")
