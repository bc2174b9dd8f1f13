"""Has Triton compile a vector add: triton_vector_add.py sm_90 add.cubin

It prints what a launch needs as JSON. With its target named, Triton needs no GPU and no driver.
"""

import json
import sys
from pathlib import Path

import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

VALUES_PER_BLOCK = 256


@triton.jit
def add(x: tl.tensor, y: tl.tensor, out: tl.tensor, count: tl.int32, BLOCK: tl.constexpr) -> None:
    offsets = tl.program_id(axis=0) * BLOCK + tl.arange(0, BLOCK)
    mask = offsets < count
    total = tl.load(x + offsets, mask=mask) + tl.load(y + offsets, mask=mask)
    tl.store(out + offsets, total, mask=mask)


def main() -> None:
    architecture, output = sys.argv[1:]
    target = GPUTarget("cuda", int(architecture.removeprefix("sm_")), warp_size=32)
    signature = {"x": "*fp32", "y": "*fp32", "out": "*fp32", "count": "i32", "BLOCK": "constexpr"}
    kernel = triton.compile(ASTSource(add, signature, {"BLOCK": VALUES_PER_BLOCK}), target=target)
    Path(output).write_bytes(kernel.asm["cubin"])

    metadata = kernel.metadata
    launch = {
        "name": metadata.name,
        "values_per_block": VALUES_PER_BLOCK,
        "threads": metadata.num_warps * target.warp_size,
        "shared": metadata.shared,
        "scratch": [metadata.global_scratch_size, metadata.profile_scratch_size],
    }
    print(json.dumps(launch))


if __name__ == "__main__":
    main()
