"""A cubin from a compiler other than nvcc."""

import importlib.util
import json
import sys
from pathlib import Path

import numpy as np
import pytest

COMPILER = Path(__file__).resolve().with_name("triton_vector_add.py")
COUNT = 1024


def test_runs_a_vector_add_that_triton_compiled(outboard, program, driver, transport, tmp_path):
    if driver != "gpu":
        pytest.skip("a cubin needs a GPU")
    if importlib.util.find_spec("triton") is None:
        pytest.skip("Triton is not installed")

    architecture = json.loads(outboard("devices", "--json").stdout)["devices"][0]["architecture"]
    compiled = program(sys.executable)(
        COMPILER, architecture, "add.cubin", env={"TRITON_CACHE_DIR": tmp_path / "cache"}
    )
    kernel = json.loads(compiled.stdout.splitlines()[-1])
    assert kernel["scratch"] == [0, 0]  # So both of Triton's scratch pointers can be null.

    x, y = np.random.default_rng(3).standard_normal((2, COUNT), np.float32)
    np.save("x.npy", x)
    np.save("y.npy", y)
    command = [
        *("--transport", transport, "run", "add.cubin", kernel["name"]),
        *("--grid", COUNT // kernel["values_per_block"], "--block", kernel["threads"]),
        *("--shared", kernel["shared"]),
        *("in:x.npy", "in:y.npy", f"out:sum.npy:f32:{COUNT}", f"i32:{COUNT}"),
    ]
    assert "6 parameters" in outboard(*command, expect=1).stderr
    outboard(*command, "u64:0", "u64:0")
    np.testing.assert_array_equal(np.load("sum.npy"), x + y, strict=True)
