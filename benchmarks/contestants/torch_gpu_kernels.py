"""What programs/gpu_products.mg and gpu_attention.mg do, with each trip as one CUDA graph.

Arguments: products|attention NAME=VALUE..., with the settings of that program
"""

import math
import sys
from functools import partial

import torch
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch_gpu import DEVICE, WARM_UP, await_turn, captured, say, use_side_stream

BACKENDS = SDPBackend.FLASH_ATTENTION, SDPBackend.CUDNN_ATTENTION, SDPBackend.EFFICIENT_ATTENTION


def spread(count, salt):
    prime = 1000003
    i = (torch.arange(prime, device=DEVICE) + salt * 100003) % prime
    period = (i * i % prime * i % prime / prime - 0.5) * 12**0.5
    return period.repeat(count // prime + 1)[:count]


def operand(shape, salt):
    return spread(math.prod(shape), salt).view(shape).bfloat16()


def fingerprint(x):
    flat = x.flatten().float()
    squares = (flat * flat).sum().item()
    probe = (flat * spread(len(flat), 7)).sum().item()
    return {"scale": (squares / len(flat)) ** 0.5, "probe": probe / squares**0.5}


def measure(work, copies, rounds, trips, **labels):
    """`work` takes a place, 0 or 1, and gives a tuple of tensors."""
    for place in range(WARM_UP):
        work(place % 2)
    trip = captured(lambda: {i % 2: work(i % 2) for i in range(copies)})
    for _ in range(rounds + 1):
        for _ in range(trips):
            results = trip()
        say(**labels, runs=trips * copies, corner=results[0][0].flatten()[0].item())
    whole = torch.stack([*results[0], *results[1]])
    say(**labels, **fingerprint(whole))


def products(rows, width, vocabulary, copies, rounds, work):
    def one(name, m, k, n, left_turned, right_turned):
        left = operand((2, k, m), 1).mT if left_turned else operand((2, m, k), 1)
        right = operand((n, k), 2).T if right_turned else operand((k, n), 2)
        out = left.new_empty(2, m, n)

        def product(place):
            return (torch.mm(left[place], right, out=out[place]),)

        trips = max(2, work // (copies * max(2 * m * k * n, 2**31)))
        measure(product, copies, rounds, trips, case=f"{name}, {m}x{k}x{n}", way="cuBLAS")

    for name, inputs, outputs, is_turned in (
        ("qkv", width, 3 * width, False),
        ("output", width, width, False),
        ("up", width, 4 * width, False),
        ("down", 4 * width, width, False),
        ("unembed", width, vocabulary, True),
    ):
        m, n = (outputs, inputs) if is_turned else (inputs, outputs)
        one(name, rows, inputs, outputs, False, is_turned)
        one(f"{name} to input", rows, outputs, inputs, False, not is_turned)
        one(f"{name} to weight", m, rows, n, True, False)


def attention(batch, heads, context, part, rounds, trips):
    *qkv, seed = (operand((2, batch, heads, context, part), salt) for salt in range(1, 5))

    def slopes(backend, place):
        leaves = [x[place].detach().requires_grad_() for x in qkv]
        with sdpa_kernel(backend):
            out = functional.scaled_dot_product_attention(*leaves, is_causal=True)
        return torch.autograd.grad(out, leaves, seed[place])

    for backend in BACKENDS:
        work, way = partial(slopes, backend), f"SDPA, {backend.name.split('_')[0].lower()}"
        try:
            work(0)
        except RuntimeError as error:  # Each back end takes only some chips and shapes.
            say(unable=way, why=str(error).split(".")[0])
        else:
            measure(work, 2, rounds, trips, case="attention", way=way)


def main() -> None:
    settings = {name: int(value) for name, value in (word.split("=") for word in sys.argv[2:])}
    use_side_stream()
    await_turn()
    {"products": products, "attention": attention}[sys.argv[1]](**settings)


if __name__ == "__main__":
    main()
