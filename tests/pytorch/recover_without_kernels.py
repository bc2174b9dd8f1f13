"""Goes on after killed workers, with those parts of PyTorch that need none of its kernels.

    recover_without_kernels.py itself|asked [LIBRARY...]

It loads the libraries first, so that the worker gets those.
It prints "waiting" when its worker is to be killed, and then reads a line.
"""

import ctypes
import sys
from collections.abc import Callable

for path in sys.argv[2:]:
    ctypes.CDLL(path)

import torch  # noqa: E402

import outboard  # noqa: E402

ITSELF = sys.argv[1] == "itself"
expected = torch.arange(64.0).reshape(8, 8)
weights = expected.cuda()
side, held = torch.cuda.Stream(), torch.cuda.Stream()
libc, driver = ctypes.CDLL(None), ctypes.CDLL("libcuda.so.1")
semaphores: list[object] = []  # A host function may still use one after `kill` has returned.


def kill_idle() -> None:
    print("waiting", flush=True)
    sys.stdin.readline()


def kill() -> None:
    """A host function holds a stream meanwhile, so that the loss finds unfinished work."""
    semaphore = (ctypes.c_uint64 * 4)()
    semaphores.append(semaphore)
    libc.sem_init(semaphore, 0, 0)
    assert driver.cuLaunchHostFunc(ctypes.c_void_p(held.cuda_stream), libc.sem_wait, semaphore) == 0
    kill_idle()
    libc.sem_post(semaphore)


def fails(step: Callable[[], object]) -> bool:
    try:
        step()
    except torch.AcceleratorError:
        if not ITSELF:
            outboard.cuda.recover()
        return True
    return False


def compute() -> torch.Tensor:
    with torch.cuda.stream(side):
        return torch.mm(weights, weights).cpu()


first = compute()
assert torch.equal(first, expected @ expected)
for _ in range(3):
    pinned = expected.pin_memory()
    crossing, earlier = (torch.empty(8, 8, device="cuda") for _ in range(2))
    with torch.cuda.stream(side):
        crossing.copy_(pinned, non_blocking=True)
    crossing.record_stream(side)
    earlier.record_stream(side)
    event = side.record_event()
    del earlier  # The allocator now has an event of the worker that is about to be lost.
    kill()

    if ITSELF:
        # Each of these records or queries events, in a destructor or in an allocator.
        del crossing, pinned
        spare = [torch.empty(1 << 20, device="cuda"), torch.empty(8, pin_memory=True)]
        assert not event.query()
    assert fails(compute if ITSELF else side.synchronize)
    assert event.query()
    assert torch.equal(compute(), first)
    torch.cuda.empty_cache()


def backward(lose: bool) -> torch.Tensor:
    """The hook and the product run in autograd's thread."""

    def hook(gradient: torch.Tensor) -> None:
        if lose:
            kill()
        gradient.cpu()

    leaf = weights.detach().requires_grad_()
    product = torch.mm(leaf, weights)
    product.register_hook(hook)
    return torch.autograd.grad(product, leaf, weights)[0].cpu()


# One loss fails one step, whichever thread hears of it.
assert fails(lambda: backward(lose=True))
assert torch.equal(backward(lose=False), expected @ expected.T)
kill()
assert fails(weights.cpu)
assert torch.equal(backward(lose=False), expected @ expected.T)

torch.cuda.synchronize()
kill_idle()
assert fails(compute if ITSELF else side.synchronize) != ITSELF
assert torch.equal(compute(), first)
print("done", flush=True)
sys.stdin.readline()
