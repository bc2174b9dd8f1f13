"""It takes some seconds."""

import triton
import triton.language as tl


@triton.jit
def add(x: tl.tensor, y: tl.tensor, out: tl.tensor, count: tl.tensor, BLOCK: tl.constexpr) -> None:
    if tl.program_id(0) == 0:
        for _ in range(3 * count):
            tl.store(out, tl.load(out, volatile=True) + 1)
