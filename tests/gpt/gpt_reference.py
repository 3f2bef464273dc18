"""Both GPT examples in plain NumPy, in f64, with no cache. Weights go by their dotted names."""

import numpy as np


def norm(x, gain, shift=0.0):
    return (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5) * gain + shift


def gelu(x):
    return 0.5 * x * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3)))


def log_softmax(x):
    shifted = x - x.max(-1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(-1, keepdims=True))


def attention(qkv):
    """From [time, 3, heads, part] to [time, width]."""
    q, k, v = qkv.transpose(1, 2, 0, 3)
    scores = np.where(np.tri(len(qkv)), q @ k.mT / np.sqrt(q.shape[-1]), -np.inf)
    return np.hstack(np.exp(log_softmax(scores)) @ v)


def gpt_logits(w, tokens):
    x = w["embed"][tokens].astype(float) + w["positions"][: len(tokens)]
    for i in range(sum(name.endswith(".qkv") for name in w)):
        at = f"layers.{i}."
        qkv = np.tensordot(norm(x, w[at + "attention_norm"]), w[at + "qkv"], 1)
        x = x + attention(qkv) @ np.vstack(w[at + "output"])
        x = x + gelu(norm(x, w[at + "feed_norm"]) @ w[at + "up"]) @ w[at + "down"]
    return norm(x, w["final_norm"]) @ w["embed"].T


def gpt_loss(w, windows):
    chances = [log_softmax(gpt_logits(w, window[:-1])) for window in windows]
    return -np.take_along_axis(np.array(chances), windows[:, 1:, None], -1).mean()


def gpt2_logits(w, tokens, heads):
    def linear(x, name):
        return x @ w[f"{name}.weight"] + w[f"{name}.bias"]

    def normed(x, name):
        return norm(x, w[f"{name}.weight"], w[f"{name}.bias"])

    x = w["wte.weight"][tokens].astype(float) + w["wpe.weight"][: len(tokens)]
    for i in range(sum(name.endswith(".ln_1.weight") for name in w)):
        qkv = linear(normed(x, f"h.{i}.ln_1"), f"h.{i}.attn.c_attn")
        x = x + linear(attention(qkv.reshape(len(x), 3, heads, -1)), f"h.{i}.attn.c_proj")
        wide = gelu(linear(normed(x, f"h.{i}.ln_2"), f"h.{i}.mlp.c_fc"))
        x = x + linear(wide, f"h.{i}.mlp.c_proj")
    return normed(x, "ln_f") @ w["wte.weight"].T
