"""A language model whose weights stay on the GPU when its process dies.

    python model_server.py NAME FOLDER

FOLDER is as transformers saves a model. For each line of token numbers on the input, it prints the
next token and a digest of the logits.
"""

import contextlib
import hashlib
import sys

import torch
from transformers import AutoConfig, AutoModelForCausalLM

import outboard
import outboard.torch


def publish(name: str, folder: str) -> None:
    loaded = AutoModelForCausalLM.from_pretrained(folder)
    with contextlib.suppress(outboard.AlreadyExists):  # Another that started with us was faster.
        # A state dict leaves out the buffers that a model computes for itself.
        outboard.torch.publish(name, loaded.state_dict() | dict(loaded.named_buffers()))


def main(name: str, folder: str) -> None:
    try:
        weights = outboard.torch.attach(name)
        print("attached", name, flush=True)
    except outboard.NotFound:
        publish(name, folder)
        weights = outboard.torch.attach(name)
        print("loaded", name, flush=True)

    with torch.device("meta"):
        model = AutoModelForCausalLM.from_config(AutoConfig.from_pretrained(folder)).eval()
    for path in dict(model.named_buffers()):
        owner, _, attribute = path.rpartition(".")
        setattr(model.get_submodule(owner), attribute, weights[path])
    model.load_state_dict({key: weights[key] for key in model.state_dict()}, assign=True)

    for line in sys.stdin:
        tokens = torch.tensor([[int(word) for word in line.split()]], device=model.device)
        with torch.inference_mode():
            logits = model(tokens).logits.float().cpu()
        digest = hashlib.sha256(logits.numpy().tobytes()).hexdigest()
        print(int(logits[0, -1].argmax()), digest, flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
