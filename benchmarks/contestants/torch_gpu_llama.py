"""programs/gpu_llama.mg in PyTorch, in bf16, with a cache of fixed size and joined projections.

Arguments: captured|reduce-overhead NAME=NUMBER...
"""

import sys
from types import SimpleNamespace

import torch
from torch.nn import functional
from torch_gpu import DEVICE, REHEARSING, WARM_UP, await_turn, captured, say, use_side_stream
from torch_gpu_steps import prepared


def constant(tensor):
    """Otherwise reduce-overhead copies it into its graph for every token."""
    torch._dynamo.mark_static_address(tensor)
    return tensor


def weight(salt, rows, columns):
    place = torch.arange(rows * columns).view(rows, columns) + salt * 7919
    hashed = (place % 65521 * (place % 65519) + place) % 8191 % 15 - 7
    return (hashed * (columns**-0.5 / 4)).bfloat16()


def llama(n):
    """Gives the function from a token and its position to the next token and the scores."""
    head_dim = n.width // n.heads
    kv_width = n.kv_heads * head_dim

    def gain(i):
        return constant((1 + (torch.arange(n.width) + i) % 3 / 8).bfloat16())

    def layer(i):
        def joined(first, columns, *heights):
            parts = [weight(7 * i + j, rows, columns) for j, rows in enumerate(heights, first)]
            return constant(torch.cat(parts))

        attention = joined(1, n.width, n.width, kv_width, kv_width), joined(4, n.width, n.width)
        feed = joined(5, n.width, n.inner, n.inner), joined(7, n.inner, n.width)
        cache = (torch.zeros(1, n.kv_heads, n.context, head_dim).bfloat16() for _ in range(2))
        return gain(i), gain(i + 1), *attention, *feed, *map(constant, cache)

    with torch.device(DEVICE):
        layers, final_norm = [layer(i) for i in range(n.layers)], gain(0)
        embed, places = (
            constant(weight(0, n.vocabulary, n.width)),
            constant(torch.arange(n.context)),
        )
        frequencies = constant(500000.0 ** (-torch.arange(0, head_dim, 2) / head_dim))

    def times_norm(x, gain, matrix):
        return functional.linear(functional.rms_norm(x, gain.shape, gain, 1e-5), matrix)

    def step(token, position):
        angles, seen = position * frequencies, (places <= position).view(1, 1, 1, -1)
        sine, cosine = angles.sin(), angles.cos()

        def rope(x):
            a, b = x.chunk(2, -1)
            return torch.cat((a * cosine - b * sine, b * cosine + a * sine), -1).bfloat16()

        x = embed[token]
        for attention_norm, feed_norm, qkv, output, gate_up, down, keys, values in layers:
            heads = times_norm(x, attention_norm, qkv).view(1, -1, 1, head_dim)
            q, k, v = heads.split((n.heads, n.kv_heads, n.kv_heads), 1)
            keys[:, :, position], values[:, :, position] = rope(k), v
            grouped = rope(q).view(1, n.kv_heads, -1, head_dim)
            attended = functional.scaled_dot_product_attention(grouped, keys, values, seen)
            x = x + functional.linear(attended.reshape(1, -1), output)
            gate, up = times_norm(x, feed_norm, gate_up).chunk(2, -1)
            x = x + functional.linear(functional.silu(gate) * up, down)
        logits = times_norm(x, final_norm, embed).float()
        return (logits.softmax(-1) / torch.empty_like(logits).exponential_()).argmax(-1), logits[0]

    return step


def peak_bandwidth():
    """Bytes a second. The clock is in kHz, the bus in bits, and each tick makes two transfers."""
    if REHEARSING:
        return 1e9
    chip = torch.cuda.get_device_properties(0)
    return 2e3 * chip.memory_clock_rate * chip.memory_bus_width / 8


@torch.no_grad()
def main() -> None:
    style, *settings = sys.argv[1:]
    n = SimpleNamespace(**{name: int(x) for name, x in (word.split("=") for word in settings)})
    if style == "captured":
        use_side_stream()
    step = prepared(llama(n), style)
    token, position = (constant(torch.tensor([x], device=DEVICE)) for x in (1, 0))

    def advance():
        if style == "reduce-overhead":
            torch.compiler.cudagraph_mark_step_begin()
        drawn, logits = step(token, position)
        token.copy_(drawn)
        position.add_(1)
        return logits

    for done in range(n.checked):
        if style == "captured" and done == WARM_UP:
            advance = captured(advance)
        token.fill_(done + 1)
        logits = advance()
        say(format="bf16", spread=logits.square().mean().sqrt().item(), first=logits[0].item())
    await_turn()
    for count in [0] + [n.steps] * n.rounds:
        for _ in range(count):
            advance()
        say(format="bf16", token=token.item(), bandwidth=peak_bandwidth())


if __name__ == "__main__":
    main()
