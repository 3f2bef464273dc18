"""What examples/gpt/train.mg does with its defaults, in PyTorch.

Arguments: eager|compiled TEXT STEPS REPORT_EVERY
"""

import json
import math
import sys

import numpy as np
import torch
from torch_models import gpt_loss, gpt_optimiser, load_tensors

BATCH, CONTEXT, VALIDATION_BATCHES = 12, 64, 40
PEAK, LOW, WARMUP = 1e-3, 1e-4, 100


def rate(step: int, steps: int) -> float:
    if step < WARMUP:
        return PEAK * step / WARMUP
    return LOW + (PEAK - LOW) * (1 + math.cos(math.pi * (step - WARMUP) / (steps - WARMUP))) / 2


@torch.no_grad()
def validation_loss(weights, windows) -> float:
    count = VALIDATION_BATCHES * BATCH
    batches = windows[torch.arange(count) * len(windows) // count].split(BATCH)
    return sum(gpt_loss(weights, tokens).item() for tokens in batches) / len(batches)


def main() -> None:
    style, text = sys.argv[1:3]
    steps, report_every = map(int, sys.argv[3:])
    corpus = torch.from_numpy(np.fromfile(text, np.uint8)).long()
    split = len(corpus) - len(corpus) // 10
    training, held_out = (x.unfold(0, CONTEXT + 1, 1) for x in (corpus[:split], corpus[split:]))
    inputs, leaves = load_tensors()
    weights, optimiser = inputs["weights"], gpt_optimiser(leaves)
    loss_of = torch.compile(gpt_loss) if style == "compiled" else gpt_loss
    torch.manual_seed(0)
    torch.set_flush_denormal(True)
    for step in range(1, steps + 1):
        loss = loss_of(weights, training[torch.randint(len(training), (BATCH,))])
        loss.backward()
        torch.nn.utils.clip_grad_norm_(leaves, 1.0, foreach=True)
        for group in optimiser.param_groups:
            group["lr"] = rate(step, steps)
        optimiser.step()
        optimiser.zero_grad()
        figures = {"step": step, "loss": loss.item()}
        if step == steps:
            torch.save((weights, optimiser.state_dict()), "checkpoint.pt")
            figures["validation_loss"] = validation_loss(weights, held_out)
        if step % report_every == 0:
            print(json.dumps(figures), flush=True)


if __name__ == "__main__":
    main()
