"""Kernels for Triton's ahead-of-time compiler."""

import triton
import triton.language as tl


@triton.jit
def add(x: tl.tensor, y: tl.tensor, out: tl.tensor, count: tl.int32, BLOCK: tl.constexpr) -> None:
    offsets = tl.program_id(axis=0) * BLOCK + tl.arange(0, BLOCK)
    mask = offsets < count
    total = tl.load(x + offsets, mask=mask) + tl.load(y + offsets, mask=mask)
    tl.store(out + offsets, total, mask=mask)


@triton.jit
def multiply(a: tl.tensor, b: tl.tensor, out: tl.tensor, n: tl.int32, TILE: tl.constexpr) -> None:
    """Square matrices, whose side is a multiple of TILE."""
    rows = tl.program_id(axis=0) * TILE + tl.arange(0, TILE)
    columns = tl.program_id(axis=1) * TILE + tl.arange(0, TILE)
    total = tl.zeros((TILE, TILE), dtype=tl.float32)
    for start in range(0, n, TILE):
        inner = start + tl.arange(0, TILE)
        left = tl.load(a + rows[:, None] * n + inner[None, :])
        right = tl.load(b + inner[:, None] * n + columns[None, :])
        total = tl.dot(left, right, total)
    tl.store(out + rows[:, None] * n + columns[None, :], total)
