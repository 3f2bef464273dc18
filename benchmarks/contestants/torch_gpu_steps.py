"""Training steps in PyTorch on a GPU. It reports a few single steps, and then awaits its turn.

Arguments: eager|captured|reduce-overhead book|gpt CHECKED ROUNDS STEPS
"""

import itertools
import sys

import torch
from torch_gpu import DEVICE, REHEARSING, WARM_UP, await_turn, captured, say, use_side_stream
from torch_models import book_loss, gpt_loss, gpt_optimiser, load_tensors


def prepared(function, style):
    if style == "eager":
        return function
    if REHEARSING:  # It is traced all the same, but C++ takes minutes to compile.
        return torch.compile(function, backend="aot_eager")
    return torch.compile(function, mode=style if style == "reduce-overhead" else None)


def book_step(inputs, leaves, style):
    loss_of = prepared(book_loss, style)

    def step(tokens):
        loss = loss_of(inputs["weights"], tokens, inputs["positions"])
        slopes = torch.autograd.grad(loss, leaves)
        with torch.no_grad():
            torch._foreach_add_(leaves, slopes, alpha=-0.5)
        return loss.detach()

    return step, [inputs["tokens"]]


def gpt_step(inputs, leaves, style):
    loss_of = prepared(gpt_loss, style)
    optimiser = gpt_optimiser(leaves, capturable=style == "captured" and not REHEARSING)

    def step(tokens):
        # A graph cannot hold autocast's cache, and no weight is cast twice anyway.
        with torch.autocast(DEVICE, torch.bfloat16, cache_enabled=False):
            loss = loss_of(inputs["weights"], tokens)
        loss.backward()
        optimiser.step()
        optimiser.zero_grad()
        return loss.detach()

    return step, list(inputs["tokens"])


def losses_of(step, batches, style):
    turns = itertools.cycle(batches)
    for tokens in itertools.islice(turns, WARM_UP if style == "captured" else None):
        if style == "reduce-overhead":
            torch.compiler.cudagraph_mark_step_begin()
        yield step(tokens)
    held = batches[0].clone()
    replay = captured(lambda: step(held))
    for tokens in turns:
        if len(batches) > 1:
            held.copy_(tokens)
        yield replay()


def main() -> None:
    style, model = sys.argv[1:3]
    checked, rounds, steps = map(int, sys.argv[3:])
    if style == "captured":
        use_side_stream()
    inputs, leaves = load_tensors(DEVICE)
    if style == "reduce-overhead":  # Otherwise it copies each weight into its graph at every step.
        for leaf in leaves:
            torch._dynamo.mark_static_address(leaf)
    losses = losses_of(*(book_step if model == "book" else gpt_step)(inputs, leaves, style), style)
    for loss in itertools.islice(losses, checked):
        say(loss=loss.item())
    await_turn()
    for count in [1] + [steps] * rounds:
        say(loss=next(itertools.islice(losses, count - 1, None)).item())


if __name__ == "__main__":
    main()
