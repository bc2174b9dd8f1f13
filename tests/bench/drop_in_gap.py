"""Compares the drop-in with the C++ API over many processes, as each has a speed of its own.

OUTBOARD_SERVER=SOCKET python3 tests/bench/drop_in_gap.py BUILD PAIRS WORKLOAD...

For each row it prints the geometric mean of the drop-in's figure over the API's, and twice its
standard error. The server must have one spare worker.
"""

import collections
import json
import math
import os
import statistics
import subprocess
import sys
from pathlib import Path


def medians(command: list[str]) -> dict[str, float]:
    lines = subprocess.check_output(command, text=True).splitlines()
    return {row: statistics.median(map(float, rest)) for row, *rest in map(str.split, lines)}


def main() -> None:
    root, pairs, workloads = Path(sys.argv[1]), int(sys.argv[2]), sys.argv[3:]
    device = json.loads(subprocess.check_output([root / "bin/outboard", "devices", "--json"]))
    first, server = device["devices"][0], os.environ["OUTBOARD_SERVER"]
    on_gpu = first["architecture"] != "cpu"
    module = root / "share/outboard/kernels" / ("bench.fatbin" if on_gpu else "bench.cpu.so")
    # See SideMain and Plan::ToWord.
    rest = [str(module), f"0 {on_gpu:d} {first['memory_bytes']} 1", *workloads]
    api = [f"{root}/bin/outboard-bench-client", server, "0", "ring", *rest]
    drop_in = [f"{root}/bin/outboard-bench-drop-in", server, "0", first["uuid"], *rest]

    gaps = collections.defaultdict(list)
    for pair in range(pairs):
        if pair % 2 == 0:
            base, ours = medians(api), medians(drop_in)
        else:
            ours, base = medians(drop_in), medians(api)
        print(json.dumps({"api": base, "drop-in": ours}), file=sys.stderr)
        for row, figure in ours.items():
            gaps[row].append(math.log(figure / base[row]))
    for row, logs in gaps.items():
        ratio = math.exp(statistics.mean(logs))
        print(f"{row} {ratio:.3f} ± {2 * ratio * statistics.stdev(logs) / math.sqrt(pairs):.3f}")


if __name__ == "__main__":
    main()
