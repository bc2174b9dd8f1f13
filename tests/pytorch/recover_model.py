"""A transformers model gives the same bits after each of many losses. It needs a GPU.

    outboard exec --recover -- python recover_model.py assert|kill forward|backward|graph COUNT

It prints "waiting" when its worker is to be killed, and then reads a line.
"""

import sys

import torch
from transformers import GPT2Config, GPT2LMHeadModel

LOSS, PLACE, COUNT = sys.argv[1], sys.argv[2], int(sys.argv[3])
SLEEP_CYCLES = 400_000_000  # About 0.2 s, which the kill cuts short.

torch.manual_seed(0)
torch.use_deterministic_algorithms(True)
config = GPT2Config(n_layer=2, n_head=4, n_embd=128, vocab_size=1000, attn_implementation="eager")
model = GPT2LMHeadModel(config).eval().cuda()
sound = torch.randint(config.vocab_size, (2, 32))
poisoned = torch.full_like(sound, config.vocab_size + 1)
tokens, poisoned_on_device = sound.cuda(), poisoned.cuda()
mask = torch.full((32, 32), torch.finfo().min).triu(1).expand(2, 1, 32, 32).cuda()
side = torch.cuda.Stream()


def forward() -> torch.Tensor:
    return model(tokens, attention_mask=mask, use_cache=False).logits


def kill() -> None:
    """Three kills in four find a running kernel. The others may find the worker idle."""
    if number % 4 != 0:
        torch.cuda._sleep(SLEEP_CYCLES)
    print("waiting", flush=True)
    sys.stdin.readline()


def lose_in_autograds_thread(_: torch.Tensor) -> None:
    if LOSS == "kill":
        kill()
    else:
        model.transformer.wte(poisoned_on_device)


def run_forward(lose: bool) -> torch.Tensor:
    if lose and LOSS == "assert":
        tokens.copy_(poisoned_on_device)
    with torch.no_grad():
        logits = graph_logits if PLACE == "graph" else forward()
    if PLACE == "graph":
        graph.replay()
    if lose and LOSS == "kill":
        kill()
    return logits


def run_backward(lose: bool) -> torch.Tensor:
    model.zero_grad()
    logits = forward()
    if lose:
        logits.register_hook(lose_in_autograds_thread)
    logits.square().mean().backward()
    return model.transformer.wte.weight.grad


def step(lose: bool) -> torch.Tensor:
    """The tensors that cross streams, and the pinned one, are freed after the loss."""
    tokens.copy_(sound)
    pinned = torch.ones(1 << 16).pin_memory()
    crossing = torch.empty(1 << 16, device="cuda")
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        crossing.copy_(pinned, non_blocking=True)
    crossing.record_stream(side)
    result = (run_backward if PLACE == "backward" else run_forward)(lose)
    del pinned, crossing
    return result.cpu()


def has_same_bits(one: torch.Tensor, other: torch.Tensor) -> bool:
    return bool(torch.equal(one.view(torch.int32), other.view(torch.int32)))


if PLACE == "graph":
    graph = torch.cuda.CUDAGraph()
    side.wait_stream(torch.cuda.current_stream())
    with torch.no_grad():
        with torch.cuda.stream(side):
            forward()
        torch.cuda.synchronize()
        with torch.cuda.graph(graph, stream=side):
            graph_logits = forward()

first = step(lose=False)
reported = 0
for number in range(COUNT):
    try:
        unharmed = step(lose=True)
    except RuntimeError:
        reported += 1
    else:
        assert LOSS == "kill", f"loss {number} was not reported"
        assert has_same_bits(unharmed, first), f"loss {number} has dropped work silently"
    assert has_same_bits(step(lose=False), first), number
assert reported >= COUNT // 2, f"only {reported} losses have met running work"
print("done", flush=True)
sys.stdin.readline()
