"""PyTorch's CUDA graphs, with those of its operators that need none of its kernels.

    graphs_without_kernels.py [LIBRARY...]

It loads the libraries first, so that the worker gets those.
It prints "waiting" when its idle worker is to be killed, and then reads a line.
"""

import ctypes
import sys

for path in sys.argv[1:]:
    ctypes.CDLL(path)

import torch  # noqa: E402

SIZE = 8
start = torch.arange(float(SIZE * SIZE)).reshape(SIZE, SIZE)
shift, given = torch.eye(SIZE).roll(1, 0).cuda(), start.cuda()
sides = [torch.cuda.Stream() for _ in range(SIZE)]  # That is more than the device has queues.

# Beginning a capture fills the generators' seeds, with a kernel of PyTorch's. Nothing reads them.
overrides = torch.library.Library("aten", "IMPL")
overrides.impl("fill_.Scalar", lambda tensor, _: tensor, "CUDA")


def rotate(rounds: int, answer: torch.Tensor) -> None:
    """In each round, stream n computes row n with n + 1 products of the last round's rows."""
    main, values = torch.cuda.current_stream(), [given.clone(), torch.empty_like(given)]
    for _ in range(rounds):
        for row, side in enumerate(sides):
            side.wait_stream(main)
            with torch.cuda.stream(side):
                part = values[0]
                for _ in range(row + 1):
                    part = torch.mm(shift, part)
                values[1][row].copy_(part[2 * row % SIZE])
                del part
        for side in sides:
            main.wait_stream(side)
        values.reverse()
    answer.copy_(values[0], non_blocking=True)


def check(graph: torch.cuda.CUDAGraph, rounds: int, answer: torch.Tensor) -> None:
    for step in range(2):
        given.copy_(start + step)
        graph.replay()
        torch.cuda.current_stream().synchronize()
        assert torch.equal(answer, (start + step).roll(rounds, 0))


rotate(1, torch.empty_like(given))
captured = []
for rounds in (1, 3, 101):
    graph, answer = torch.cuda.CUDAGraph(), torch.empty(SIZE, SIZE).pin_memory()
    with torch.cuda.graph(graph):
        rotate(rounds, answer)
    captured.append((graph, rounds, answer))
    check(graph, rounds, answer)

torch.cuda.synchronize()
print("waiting", flush=True)
sys.stdin.readline()
for each in captured:
    check(*each)
print("done", flush=True)
sys.stdin.readline()
