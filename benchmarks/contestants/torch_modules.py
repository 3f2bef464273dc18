"""Training steps of ordinary PyTorch modules under `torch.compile`, with a line for each round.

Arguments: gpt|vit|resnet BACKEND ROUNDS STEPS. The first line follows the first step.
"""

import json
import sys

import torch
from torch import nn
from torch.nn import functional


class Block(nn.Module):
    def __init__(self, width, heads, causal):
        super().__init__()
        self.heads, self.causal = heads, causal
        self.norm, self.qkv = nn.LayerNorm(width), nn.Linear(width, 3 * width)
        self.output = nn.Linear(width, width)
        up, down = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)
        self.feed = nn.Sequential(nn.LayerNorm(width), up, nn.GELU(), down)

    def forward(self, x):
        parts = self.qkv(self.norm(x)).chunk(3, dim=2)
        q, k, v = (y.unflatten(2, (self.heads, -1)).transpose(1, 2) for y in parts)
        attended = functional.scaled_dot_product_attention(q, k, v, is_causal=self.causal)
        x = x + self.output(attended.transpose(1, 2).flatten(2))
        return x + self.feed(x)


class Transformer(nn.Module):
    def __init__(self, embed, width, heads, outputs, causal):
        super().__init__()
        self.embed, self.causal = embed, causal
        self.positions = nn.Parameter(torch.randn(64, width) / 50)
        self.blocks = nn.Sequential(*(Block(width, heads, causal) for _ in range(4)))
        self.head = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, outputs))

    def forward(self, x):
        x = self.embed(x) if self.causal else self.embed(x).flatten(2).transpose(1, 2)
        x = self.blocks(x + self.positions)
        return self.head(x if self.causal else x.mean(1))


def convolution(inputs, outputs, size, stride=1):
    layer = nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False)
    return nn.Sequential(layer, nn.BatchNorm2d(outputs))


class Residual(nn.Module):
    def __init__(self, inputs, outputs):
        super().__init__()
        stride = outputs // inputs
        self.first = convolution(inputs, outputs, 3, stride)
        self.second = convolution(outputs, outputs, 3)
        self.shortcut = convolution(inputs, outputs, 1, stride) if stride > 1 else nn.Identity()

    def forward(self, x):
        return (self.second(self.first(x).relu()) + self.shortcut(x)).relu()


def resnet():
    """He and others' for CIFAR-10, of 14 layers."""
    widths = 16, 16, 16, 32, 32, 64, 64
    blocks = map(Residual, widths, widths[1:])
    ending = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(64, 10)
    return nn.Sequential(convolution(3, 16, 3), nn.ReLU(), *blocks, *ending)


def example(name):
    if name == "gpt":
        model = Transformer(nn.Embedding(65, 128), 128, 4, 65, causal=True)
        return model, *torch.randint(65, (2, 12, 64))
    if name == "vit":
        model = Transformer(nn.Conv2d(3, 192, 4, 4), 192, 3, 10, causal=False)
        return model, torch.randn(16, 3, 32, 32), torch.randint(10, (16,))
    return resnet(), torch.randn(32, 3, 32, 32), torch.randint(10, (32,))


def stepper(name, backend):
    torch.manual_seed(0)
    model, x, labels = example(name)
    optimiser = torch.optim.AdamW(model.parameters(), 1e-4, fused=True)

    @torch.compile(backend=backend)
    def loss_of(x, labels):
        return functional.cross_entropy(model(x).flatten(0, -2), labels.flatten())

    def step():
        loss = loss_of(x, labels)
        loss.backward()
        optimiser.step()
        optimiser.zero_grad()
        return loss.item()

    return step


if __name__ == "__main__":
    step, (rounds, steps) = stepper(*sys.argv[1:3]), map(int, sys.argv[3:])
    for count in [1] + [steps] * rounds:
        print(json.dumps([step() for _ in range(count)][-1]), flush=True)
