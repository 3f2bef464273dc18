"""The two transformers in PyTorch, on its fused operations."""

import torch
from inputs import load_inputs
from torch.nn import functional


def load_tensors(device="cpu"):
    """The saved inputs, and a flat list of the weights among them."""
    inputs = load_inputs(lambda array: torch.from_numpy(array).to(device))
    return inputs, [leaf.requires_grad_() for leaf in _leaves(inputs["weights"])]


def _leaves(tree):
    if isinstance(tree, torch.Tensor):
        return [tree]
    branches = tree.values() if isinstance(tree, dict) else tree
    return [leaf for branch in branches for leaf in _leaves(branch)]


def norm(x, gain, shift=None):
    return functional.layer_norm(x, gain.shape, gain, shift)


def attend(qkv, output, batch):
    """Queries, keys, values and the result are all [batch * time, width]."""
    heads, part, width = output.shape
    q, k, v = (x.view(batch, -1, heads, part).transpose(1, 2) for x in qkv)
    mixed = functional.scaled_dot_product_attention(q, k, v, is_causal=True)
    return mixed.transpose(1, 2).reshape(-1, width) @ output.view(width, width)


def book_loss(w, tokens, positions):
    batch, time = tokens.shape
    x = (functional.embedding(tokens, w["embed"]) + positions).flatten(0, 1)
    for block in w["blocks"]:
        heads, feed = block["attention"], block["feed"]
        h = norm(x, **block["attention_norm"])
        qkv = [h @ heads[name].flatten(1) for name in ("query", "key", "value")]
        x = x + attend(qkv, heads["output"], batch)
        h = torch.addmm(feed["up_bias"], norm(x, **block["feed_norm"]), feed["up"]).relu()
        x = x + torch.addmm(feed["down_bias"], h, feed["down"])
    logits = norm(x.view(batch, time, -1)[:, 2:-1], **w["final_norm"]) @ w["unembed"]
    return functional.cross_entropy(logits.flatten(0, 1), tokens[:, 3:].flatten())


def gpt_loss(w, tokens):
    x = (functional.embedding(tokens[:, :-1], w["embed"]) + w["positions"]).flatten(0, 1)
    for layer in w["layers"]:
        qkv = norm(x, layer["attention_norm"]) @ layer["qkv"].flatten(1)
        x = x + attend(qkv.chunk(3, dim=1), layer["output"], len(tokens))
        h = functional.gelu(norm(x, layer["feed_norm"]) @ layer["up"], approximate="tanh")
        x = x + h @ layer["down"]
    logits = norm(x, w["final_norm"]) @ w["embed"].T
    return functional.cross_entropy(logits, tokens[:, 1:].flatten())


def gpt_optimiser(leaves, **options):
    groups = [
        {"params": [x for x in leaves if x.ndim > 1], "weight_decay": 0.1},
        {"params": [x for x in leaves if x.ndim == 1], "weight_decay": 0.0},
    ]
    return torch.optim.AdamW(groups, lr=1e-3, betas=(0.9, 0.99), fused=True, **options)
