"""It does not compile."""

import triton
import triton.language as tl


@triton.jit
def add(x: tl.tensor, y: tl.tensor, out: tl.tensor, count: tl.tensor, BLOCK: tl.constexpr) -> None:
    tl.store(out + tl.arange(0, BLOCK - 1), 0)
