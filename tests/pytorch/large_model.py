"""Holds a small model and a large tensor on the GPU.

    large_model.py GIBIBYTES

For each line that it reads, it changes the tensor, runs the model on sums over all of the tensor,
and prints a digest of the result. It first uses the GPU after the first line.
"""

import functools
import hashlib
import sys

import torch

WIDTH = 1024


@functools.cache
def load() -> tuple[torch.nn.Module, torch.Tensor]:
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Conv1d(1, 4, 3), torch.nn.Linear(WIDTH - 2, 8))
    return model.cuda(), torch.rand(WIDTH, int(sys.argv[1]) * 2**28 // WIDTH, device="cuda")


with torch.no_grad():
    for _ in sys.stdin:
        model, large = load()
        sums = large.mul_(0.75).sum(dim=1)
        result = torch.cat([sums, model(sums.view(1, 1, WIDTH)).flatten()])
        print(hashlib.sha256(result.cpu().numpy().tobytes()).hexdigest(), flush=True)
