"""What examples/gpt/train.mg does with its defaults, in PyTorch.

Arguments: eager|compiled TEXT STEPS REPORT_EVERY [RATE WARMUP], where the last two ask for Muon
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


def muon_rate(step: int, steps: int, peak: float, warmup: float) -> float:
    return peak * min(1, step / warmup, (steps + 1 - step) / (0.6 * steps))


class Muon(torch.optim.AdamW):
    """AdamW for the tables and gains. torch.optim.Muon takes only matrices and works in bf16,
    which is slow on most processors, so the layers' step is written out."""

    def __init__(self, weights):
        layers = [x for layer in weights["layers"] for x in layer.values()]
        gains = [weights["final_norm"], *(x for x in layers if x.ndim == 1)]
        tables = [weights["embed"], weights["positions"]]
        groups = [{"params": tables, "weight_decay": 0.02}, {"params": gains, "weight_decay": 0.0}]
        super().__init__(groups, betas=(0.85, 0.99), fused=True)
        self.means = {x: torch.zeros_like(x) for x in layers if x.ndim > 1}

    @torch.no_grad()
    def step(self):
        super().step()
        now = self.param_groups[0]["lr"]
        for weight, mean in self.means.items():
            x = weight.grad.lerp(mean.lerp_(weight.grad, 0.15), 0.85)
            x = x.flatten(1) if len(x) >= x.shape[-1] else x.flatten(0, -2)
            is_tall = len(x) > x.shape[1]
            x = (x.T if is_tall else x) / (x.norm() + 1e-7)
            for _ in range(5):
                gram = x @ x.T
                x = x.addmm(gram.addmm(gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
            direction = (x.T if is_tall else x).reshape(weight.shape)
            weight.mul_(1 - now * 0.02).add_(direction, alpha=-now * 0.2 * max(x.shape) ** 0.5)
            weight.grad = None


@torch.no_grad()
def validation_loss(weights, windows) -> float:
    count = VALIDATION_BATCHES * BATCH
    batches = windows[torch.arange(count) * len(windows) // count].split(BATCH)
    return sum(gpt_loss(weights, tokens).item() for tokens in batches) / len(batches)


def main() -> None:
    style, text = sys.argv[1:3]
    steps, report_every = map(int, sys.argv[3:5])
    recipe = [*map(float, sys.argv[5:])]
    corpus = torch.from_numpy(np.fromfile(text, np.uint8)).long()
    split = len(corpus) - len(corpus) // 10
    training, held_out = (x.unfold(0, CONTEXT + 1, 1) for x in (corpus[:split], corpus[split:]))
    inputs, leaves = load_tensors()
    weights = inputs["weights"]
    optimiser = Muon(weights) if recipe else gpt_optimiser(leaves)
    loss_of = torch.compile(gpt_loss) if style == "compiled" else gpt_loss
    torch.manual_seed(0)
    torch.set_flush_denormal(True)
    for step in range(1, steps + 1):
        loss = loss_of(weights, training[torch.randint(len(training), (BATCH,))])
        loss.backward()
        torch.nn.utils.clip_grad_norm_(leaves, 1.0, foreach=True)
        for group in optimiser.param_groups:
            group["lr"] = muon_rate(step, steps, *recipe) if recipe else rate(step, steps)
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
