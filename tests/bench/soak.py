"""Opens many sessions on a private server, and then holds ten times as much. It prints JSON.

PYTHONPATH=build/lib/python OUTBOARD_DRIVER=cpu python3 tests/bench/soak.py [SESSIONS]
"""

import json
import os
import re
import sys
import time
from collections.abc import Callable
from pathlib import Path

import outboard

KERNEL = "__global__ void add(int* word) { ++*word; }"


def usage(server: outboard.Server) -> dict[str, int]:
    time.sleep(0.5)  # For workers to be reaped.
    process = Path(f"/proc/{server.describe().pid}")
    status = dict(re.findall(r"(\w+):\s+(\d+)", (process / "status").read_text()))
    return {
        "KiB": int(status["RssAnon"]),
        "descriptors": len(list((process / "fd").iterdir())),
        "threads": int(status["Threads"]),
    }


def soak(count: int) -> dict[int, dict[str, int]]:
    """Each has a connection, a module, memory and a launch. Every 20th recovers from a loss."""
    samples = {}
    with outboard.Server("private") as server:
        for index in range(1, count + 1):
            with outboard.connect(server.address, transport="grpc" if index % 2 else "ring") as gpu:
                word, add = gpu.zeros(1, "i4"), gpu.compile(KERNEL)["add"]
                if index % 20 == 0:
                    gpu.synchronize()
                    gpu.cancel()
                    gpu.recover()
                add[1, 1](word)
                assert word.numpy()[0] == 1
            if index % max(count // 10, 1) == 0:
                samples[index] = usage(server)
    return samples


def cost(count: int, make: Callable[[outboard.Server, outboard.Session], object]) -> list[float]:
    """The seconds to make that many and hold them, and the server's further KiB."""
    with outboard.Server("private") as server, server.open() as gpu:
        held = [make(server, gpu)]
        before, start = usage(server), time.perf_counter()
        held += [make(server, gpu) for _ in range(count)]
        return [round(time.perf_counter() - start, 3), usage(server)["KiB"] - before["KiB"]]


def main() -> None:
    os.environ["OUTBOARD_DEBUGGABLE"] = "1"
    makers: dict[str, tuple[int, Callable[[outboard.Server, outboard.Session], object]]] = {
        "buffers": (130, lambda _, gpu: gpu.empty(5 << 20, "u1")),
        "modules": (200, lambda _, gpu: gpu.compile(KERNEL)),
        "sessions": (20, lambda server, _: server.open()),
    }
    sessions = int(sys.argv[1]) if len(sys.argv) > 1 else 10_000
    print(json.dumps({"soak": soak(sessions)}), flush=True)
    for name, (few, make) in makers.items():
        print(json.dumps({name: {n: cost(n, make) for n in (few, 10 * few)}}), flush=True)


if __name__ == "__main__":
    main()
