"""Training steps in PyTorch, as programs/*_steps.mg take them.

Arguments: eager[-bf16]|compiled[-bf16] book|gpt FIRST ROUNDS STEPS
"""

import itertools
import json
import sys

import torch
from torch_models import book_loss, gpt_loss, gpt_optimiser, load_tensors


def book_steps(prepare):
    inputs, leaves = load_tensors()
    loss_of = prepare(book_loss)
    while True:
        loss = loss_of(inputs["weights"], inputs["tokens"], inputs["positions"])
        slopes = torch.autograd.grad(loss, leaves)
        # One call moves every weight, without the second that `torch.optim` takes to import.
        with torch.no_grad():
            torch._foreach_add_(leaves, slopes, alpha=-0.5)
        yield loss


def gpt_steps(prepare):
    inputs, leaves = load_tensors()
    loss_of, optimiser = prepare(gpt_loss), gpt_optimiser(leaves)
    for tokens in itertools.cycle(inputs["tokens"]):
        loss = loss_of(inputs["weights"], tokens)
        loss.backward()
        optimiser.step()
        optimiser.zero_grad()
        yield loss


def main() -> None:
    style, model = sys.argv[1:3]
    first, rounds, steps = map(int, sys.argv[3:])

    def prepare(loss_of):
        if style.endswith("bf16"):
            loss_of = torch.autocast("cpu", torch.bfloat16)(loss_of)
        return torch.compile(loss_of) if style.startswith("compiled") else loss_of

    losses = (book_steps if model == "book" else gpt_steps)(prepare)
    for count in [first] + [steps] * rounds:
        loss = next(itertools.islice(losses, count - 1, None))
        print(json.dumps({"loss": loss.item()}), flush=True)


if __name__ == "__main__":
    main()
