"""Measures the Python package against CuPy and safetensors, on a GPU. It prints JSON.

python3 tests/bench/python_package.py
"""

import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import cupy
import numpy as np
import safetensors.torch
import torch

import outboard
import outboard.torch

ROUNDS = 7
LAUNCHES = 20_000
TENSORS, TENSOR_BYTES = 128, 32 << 20
SOURCE = """
extern "C" __global__ void step(unsigned* counter, unsigned amount, float unused) {
  *counter += amount;
}
"""

READER = """
import sys, torch, outboard.torch
torch.ones(1 << 23, device="cuda").max().item()
torch.cuda.empty_cache()
print(flush=True), input()
weights = outboard.torch.attach("weights", server=sys.argv[1])
print(sum(each.max().item() for each in weights.values()), flush=True), input()
"""


def compare(**sides: Callable[[], object]) -> dict[str, dict[str, float]]:
    """Seconds. The sides take turns, and the first round warms up."""
    times: dict[str, list[float]] = {name: [] for name in sides}
    for _ in range(ROUNDS + 1):
        for name, side in sides.items():
            start = time.perf_counter()
            result = side()
            times[name].append(time.perf_counter() - start)
            del result
            torch.cuda.empty_cache()
    return {
        name: {"median": statistics.median(each[1:]), "least": min(each[1:]), "most": max(each[1:])}
        | {"first": each[0]}
        for name, each in times.items()
    }


def launches(server: outboard.Server) -> object:
    amount, unused = np.uint32(1), np.float32(0)
    theirs, their_counter = cupy.RawKernel(SOURCE, "step"), cupy.zeros(1, "u4")
    with server.open() as gpu:
        ours, our_counter = gpu.compile(SOURCE)["step"], gpu.zeros(1, "u4")

        def with_cupy() -> None:
            for _ in range(LAUNCHES):
                theirs((1,), (1,), (their_counter, amount, unused))
            cupy.cuda.get_current_stream().synchronize()

        def with_outboard() -> None:
            for _ in range(LAUNCHES):
                ours[1, 1](our_counter, amount, unused)
            gpu.synchronize()

        times = compare(cupy=with_cupy, outboard=with_outboard)
        assert our_counter.numpy() == their_counter.get() == (ROUNDS + 1) * LAUNCHES
    return times


def attaching(server: outboard.Server, file: Path) -> object:
    state = {f"w{i}": torch.full([TENSOR_BYTES // 4], float(i)) for i in range(TENSORS)}
    safetensors.torch.save_file(state, file)
    outboard.torch.publish("weights", file, server=server)

    def used(weights: dict[str, torch.Tensor]) -> object:
        assert weights[f"w{TENSORS - 1}"][-1].item() == TENSORS - 1
        return weights

    return compare(
        load=lambda: used(safetensors.torch.load_file(file, "cuda")),
        attach=lambda: used(outboard.torch.attach("weights", server=server.address)),
    )


def memory_of_four(server: outboard.Server) -> int:
    """What the device loses when four processes, which have their contexts, read all weights."""
    command = [sys.executable, "-c", READER, server.address]
    pipe = subprocess.PIPE
    readers = [subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True) for _ in range(4)]
    free = []
    for expected in ("", str(float(sum(range(TENSORS))))):
        for reader in readers:
            assert reader.stdout and reader.stdout.readline().strip() == expected
        free.append(torch.cuda.mem_get_info()[0])
        for reader in readers:
            print(file=reader.stdin, flush=True)
    assert [reader.wait() for reader in readers] == [0] * 4
    return int(free[0] - free[1])


def main() -> None:
    with outboard.Server("private") as server, tempfile.TemporaryDirectory() as folder:
        report = {
            "device": server.devices()[0].name,
            f"seconds for {LAUNCHES} launches": launches(server),
            "seconds for 4 GiB": attaching(server, Path(folder, "weights.safetensors")),
            "further bytes for four processes": memory_of_four(server),
        }
    print(json.dumps(report, indent=2))


if __name__ == "__main__":
    main()
