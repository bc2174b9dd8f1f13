"""PyTorch's own database of operators and sample inputs, forward and backward."""

import functools
import itertools
import re
from collections.abc import Iterator
from typing import Any

import torch
from outcomes import Case, Check
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._pytree import tree_leaves

# Operators that are likely to call cuBLAS or cuDNN run first, in all types, and with more samples.
LIBRARY = re.compile(
    r"mm\b|mv\b|dot|matmul|addr|einsum|inner|cdist|\bcov|corrcoef|conv(\d|_)|attention"
    r"|functional\.(bi)?linear|batch_norm|instance_norm|ctc|grid_sample(\b|r_2d)"
)
UNINITIALIZED = re.compile(r"^(new_)?empty")  # Only the type and the shape are defined.
# Their third and fourth outputs are the random state, which they may leave uninitialized.
WITH_RANDOM_STATE = re.compile(r"_attention_forward$")
# Their gradients are atomic sums, of which PyTorch does not warn.
VARYING_BACKWARD = {"cummax", "cummin"}
MOST_ELEMENTS = 1 << 20  # Of a sample's tensor. All results travel to compare.py.
HALF_STRIDE = 6  # Of the other operators, every sixth also runs in float16 and bfloat16.


def forward(operator: Any, sample: Any) -> Any:
    output = operator(sample.input, *sample.args, **sample.kwargs)
    if WITH_RANDOM_STATE.search(operator.name):
        return (*output[:2], *map(torch.zeros_like, output[2:4]), *output[4:])
    return torch.zeros_like(output) if UNINITIALIZED.search(operator.name) else output


def needing_gradients(nest: Any) -> list[Any]:
    return [each for each in tree_leaves(nest) if torch.is_tensor(each) and each.requires_grad]


def backward(operator: Any, sample: Any) -> Any:
    inputs = needing_gradients((sample.input, sample.args, sample.kwargs))
    outputs = needing_gradients(sample.output_process_fn_grad(forward(operator, sample)))
    if not inputs or not outputs:
        return []
    outputs = [each.to_dense() for each in outputs]
    weights = [torch.randn_like(each) for each in outputs]
    return torch.autograd.grad(outputs, inputs, weights, allow_unused=True)


def is_small(sample: Any) -> bool:
    leaves = tree_leaves((sample.input, sample.args, sample.kwargs))
    return all(each.numel() <= MOST_ELEMENTS for each in leaves if torch.is_tensor(each))


def checks(operator: Any, device: str, dtype: Any, count: int) -> Iterator[Check]:
    has_backward = dtype in operator.supported_backward_dtypes(device)
    generated = operator.sample_inputs(device, dtype, requires_grad=has_backward)
    # An operator's first samples tend to be empty or scalar, and some operators have thousands.
    samples = [(i, s) for i, s in enumerate(itertools.islice(generated, 8 * count)) if is_small(s)]
    for index, sample in samples[:: -max(1, len(samples) // count)][:count]:
        for way in (forward, backward) if has_backward else (forward,):
            run = functools.partial(way, operator, sample)
            varies = way is backward and operator.name in VARYING_BACKWARD
            yield Check(f"sample {index} {way.__name__}", run, varies=varies, probe=True)


def cases(device: str) -> dict[str, Case]:
    """In the order of their worth, as a budget cuts off the last."""
    named = {".".join(filter(None, [each.name, each.variant_test_name])): each for each in op_db}
    library = [name for name in named if LIBRARY.search(name)]
    others = [name for name in named if name not in library]
    halves = [torch.float16, torch.bfloat16]
    plan = [
        (library, [torch.float32, *halves], 8),
        (others, [torch.float32], 4),
        (others[::HALF_STRIDE], halves, 2),
    ]
    return {
        f"{name}/{str(dtype).removeprefix('torch.')}": functools.partial(
            checks, named[name], device, dtype, count
        )
        for names, dtypes, count in plan
        for name in names
        for dtype in dtypes
        if dtype in named[name].supported_dtypes(device)
    }
