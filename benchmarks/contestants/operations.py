"""Check and time single operations. Arguments: products|rows|call CONTESTANT THREADS ROUNDS"""

import json
import math
import sys
import time
import timeit
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

OURS = "Mountain Goat"
PROGRAM = Path(__file__).parents[1] / "programs" / "kernels.mg"
ROUND_SECONDS = 0.05
OPENBLAS_SPIN_SECONDS = 0.15
PRECISIONS = {"f32": np.float32, "f64": np.float64}

# The form names a def in kernels.mg. The result is m x n, and k is summed over.
PRODUCTS = [
    *(("a_b", n, n, n) for n in (64, 128, 256, 512, 1024, 2048)),
    ("a_b", 65, 127, 97),
    ("a_b", 255, 253, 251),
    ("a_b", 1001, 999, 1003),
    ("a_b", 768, 128, 512),
    *((form, n, n, n) for form in ("a_bt", "at_b") for n in (128, 1024)),
    *((form, 1, n, n) for form in ("a_b", "a_bt") for n in (256, 2048)),
]

random = np.random.default_rng(0).standard_normal


def numpy_softmax(x):
    y = x - x.max(-1, keepdims=True)
    np.exp(y, out=y)
    y /= y.sum(-1, keepdims=True)
    return y


def numpy_layer_norm(x, gain, shift):
    y = x - x.mean(-1, keepdims=True)
    y /= np.sqrt(np.vecdot(y, y)[:, None] / x.shape[-1] + 1e-5)
    y *= gain
    y += shift
    return y


NUMPY = {"softmax": numpy_softmax, "layer_norm": numpy_layer_norm, "add": np.add}


def our_module(precision: str, threads: int):
    import mountain_goat

    return mountain_goat.load(PROGRAM, precision=precision, threads=threads)


def bound(who: str, name: str, arrays: list[np.ndarray], threads: int) -> Callable:
    """A contestant's operation, with its operands already in the contestant's own arrays."""
    if who == OURS:
        return partial(getattr(our_module("f32", threads), name), *arrays)
    if who == "NumPy":
        return partial(NUMPY[name], *arrays)
    if who == "JAX":
        import jax
        from jax_models import norm

        function = jax.jit(
            {"softmax": jax.nn.softmax, "layer_norm": norm, "add": jax.lax.add}[name]
        )
        operands = jax.device_put(arrays)
        return lambda: function(*operands).block_until_ready()
    import torch
    from torch_models import norm

    function = {"softmax": lambda x: x.softmax(-1), "layer_norm": norm, "add": torch.add}[name]
    function = torch.compile(function) if who == "torch.compile" else function
    return partial(function, *map(torch.from_numpy, arrays))


def check(result, expected: np.ndarray) -> None:
    result = np.asarray(result)
    tolerance = 100 * np.finfo(result.dtype).eps * np.abs(expected).max()
    np.testing.assert_allclose(result, expected, rtol=0, atol=tolerance)


def timer(repeat: Callable[[int], object], least: int = 1) -> Callable[[], float]:
    """Times one round, in seconds per operation, where `repeat(count)` does `count` of them."""
    count = least
    while (seconds := timeit.timeit(partial(repeat, count), number=1)) < ROUND_SECONDS:
        count = math.ceil(count * min(10, 1.5 * ROUND_SECONDS / seconds))
    return lambda: timeit.timeit(partial(repeat, count), number=1) / count


def repeated(function: Callable, count: int):
    for _ in range(count - 1):
        function()
    return function()


def time_calls(shapes: dict[str, list[tuple[int, ...]]], who: str, threads: int, rounds: int):
    for name, operands in shapes.items():
        arrays = [random(shape, np.float32) for shape in operands]
        function = bound(who, name, arrays, threads)
        check(function(), NUMPY[name](*(x.astype(float) for x in arrays)))
        one_round = timer(partial(repeated, function))
        yield {"name": name, "seconds": min(one_round() for _ in range(rounds))}


def time_products(who: str, threads: int, rounds: int):
    """Ours repeat in a native loop and NumPy's write to one buffer, so neither allocates.

    The two take turns in one process: a shared machine's speed drifts from second to second.
    """
    for precision, element in PRECISIONS.items():
        module = our_module(precision, threads)
        for form, m, k, n in PRODUCTS:
            a = random((k, m) if form == "at_b" else (m, k), element)
            b = random((n, k) if form == "a_bt" else (k, n), element)
            left, right = a.T if form == "at_b" else a, b.T if form == "a_bt" else b
            repeats = {OURS: partial(getattr(module, form), a, b)}
            if who != OURS:
                out = np.empty((m, n), element)
                repeats[who] = partial(repeated, partial(np.matmul, left, right, out))
            # Not a matrix product, whose OpenBLAS threads would go on spinning beside ours.
            rows = [0, m // 2, m - 1]
            for repeat in repeats.values():
                check(repeat(2)[rows], np.einsum("ik,kj->ij", left[rows], right, dtype=float))
            timers = {name: timer(repeat, least=4) for name, repeat in repeats.items()}
            seconds = dict.fromkeys(timers, math.inf)
            for _ in range(rounds):
                time.sleep(OPENBLAS_SPIN_SECONDS)
                for name, each in timers.items():
                    # A turn's first round wakes its threads and fills the caches.
                    seconds[name] = min(seconds[name], each(), each())
            yield {
                "name": f"{precision} {form.replace('_', ' @ ').replace('t', '.T')} {m}x{k}x{n}",
                "seconds": seconds,
                "flops": 2 * m * k * n,
                "longest": max(m, k, n),
            }


MATRIX, ROW = (4096, 1024), (1024,)
SUITES = {
    "products": time_products,
    "rows": partial(time_calls, {"softmax": [MATRIX], "layer_norm": [MATRIX, ROW, ROW]}),
    "call": partial(time_calls, {"add": [(4, 4), (4, 4)]}),
}

if __name__ == "__main__":
    suite, who, threads, rounds = sys.argv[1:]
    for line in SUITES[suite](who, int(threads), int(rounds)):
        print(json.dumps(line))
