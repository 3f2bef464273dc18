"""Many small expressions and their gradients, in every layout, timed beside NumPy.

Arguments: THREADS ROUNDS [WORD]. Only the expressions whose name holds the word run.
"""

import json
import sys
import time
from itertools import product

import numpy as np

import mountain_goat

OPENBLAS_SPIN_SECONDS = 0.15
SHAPES = {
    "square": (700, 700),
    "tall": (120_000, 4),
    "wide": (4, 120_000),
    "slab": (8000, 60),
    "tiny": (8, 8),
}
LAYOUTS = {
    "plain": ("x", "x"),
    "transposed": ("transpose(x)", "x.T"),
    "strided": ("x[:, ::2]", "x[:, ::2]"),
}

# `a` is laid out, `b` is plain, `r` is a row, `c` a column, `w` a matrix and `ids` picks rows.
# Each has its NumPy form, if that differs, and the gradient for `a` given the result's, `g`.
EXPRESSIONS = {
    "a + b": (None, "g.copy()"),
    "a * r[none, :]": ("a * r", "g * r"),
    "a / c[:, none]": ("a / c[:, None]", "g / c[:, None]"),
    "exp(a)": ("np.exp(a)", "g * np.exp(a)"),
    "log(a)": ("np.log(a)", "g / a"),
    "tanh(a)": ("np.tanh(a)", "g * (1 - np.tanh(a) ** 2)"),
    "sin(a)": ("np.sin(a)", "g * np.cos(a)"),
    "a ** 1.7": (None, "g * 1.7 * a ** 0.7"),
    "maximum(a, b)": ("np.maximum(a, b)", "g * (a > b)"),
    "sum(a)": ("a.sum()", "np.full(a.shape, g)"),
    "sum(a, axis = 0)": ("a.sum(0)", "np.broadcast_to(g, a.shape).copy()"),
    "sum(a, axis = 1)": ("a.sum(1)", "np.broadcast_to(g[:, None], a.shape).copy()"),
    "max(a, axis = 0)": ("a.max(0)", "(a == a.max(0)) * g"),
    "max(a, axis = 1)": ("a.max(1)", "(a == a.max(1, keepdims=True)) * g[:, None]"),
    "argmax(a, axis = 0)": ("a.argmax(0)", None),
    "argmax(a, axis = 1)": ("a.argmax(1)", None),
    "argmax(a)": ("a.argmax()", None),
    "cumsum(a, axis = 0)": ("a.cumsum(0)", "g[::-1].cumsum(0)[::-1]"),
    "cumsum(a, axis = 1)": ("a.cumsum(1)", "g[:, ::-1].cumsum(1)[:, ::-1]"),
    "argsort(a)": ("a.argsort()", None),
    "argsort(reshape(a, -1))": ("a.argsort(None)", None),
    "sort(a)": ("np.sort(a)", None),
    "top_k(reshape(a, -1), 10)[0]": ("np.sort(np.partition(a, -10, None)[-10:])[::-1]", None),
    "a[ids]": (None, "added(np.zeros(a.shape, a.dtype), ids, g)"),
    "add_at(b, ids, a)": ("added(b.copy(), ids, a)", "g[ids]"),
    "a[::-1, ::-1]": ("a[::-1, ::-1].copy()", "g[::-1, ::-1].copy()"),
    "concat((a, b), axis = 1)": ("np.concatenate((a, b), 1)", "g[:, : a.shape[1]].copy()"),
    "a @ r": (None, "np.outer(g, r)"),
    "c @ a": (None, "np.outer(c, g)"),
    "a @ w": (None, "g @ w.T"),
    "transpose(a) @ (b[:, :4])": ("a.T @ b[:, :4]", "b[:, :4] @ g.T"),
}


def added(table, ids, values):
    np.add.at(table, ids, values)
    return table


def inputs(shape, layout):
    """All of `x` differ, so that no order is left to a tie."""
    random, (rows, columns) = np.random.default_rng(0), shape
    stored = {"plain": shape, "transposed": shape[::-1], "strided": (rows, 2 * columns)}[layout]
    x = (random.permutation(np.prod(stored)).reshape(stored) + 1) / np.prod(stored)
    sizes = {"b": shape, "r": columns, "c": rows, "w": (columns, 8)}
    reals = {"x": x, **{name: random.uniform(1, 2, size) for name, size in sizes.items()}}
    return {n: y.astype(np.float32) for n, y in reals.items()} | {
        "ids": random.integers(rows, size=rows)
    }


def compare(name, ours, theirs, given, rounds):
    found, expected = ours(*given.values()), theirs(**given)
    np.testing.assert_allclose(found, expected, rtol=2e-3, atol=1e-4, err_msg=name)
    best = {ours: np.inf, theirs: np.inf}
    for _, function in product(range(rounds), best):
        if "@" in name and function is ours:
            time.sleep(OPENBLAS_SPIN_SECONDS)
        for _ in range(3):
            start = time.perf_counter()
            function(*given.values())
            best[function] = min(best[function], time.perf_counter() - start)
    print(json.dumps({"name": name, "ours": best[ours], "numpy": best[theirs]}), flush=True)
    return found


def main() -> None:
    threads, rounds, word = *map(int, sys.argv[1:3]), "".join(sys.argv[3:])
    for (text, (plain, slope)), (layout, (view, numpy_view)) in product(
        EXPRESSIONS.items(), LAYOUTS.items()
    ):
        names = "b, r, c, w, ids"
        source = f"""
            def f(a, {names}) = {text}
            def weighed(a, {names}, g) = sum(f(a, {names}) * g)
            def value(x, {names}) = f({view}, {names})
            def slope(x, {names}, g) = grad(weighed)({view}, {names}, g)
        """
        module = mountain_goat.compile(source, precision="f32", threads=threads)
        for kind, shape in SHAPES.items():
            if word not in (name := f"{text}, {kind}, {layout}"):
                continue
            given = inputs(shape, layout)
            theirs = eval(f"lambda x, {names}: (a := {numpy_view}, {plain or text})[1]")
            result = compare(name, module.value, theirs, given, rounds)
            if slope and layout != "strided":
                given["g"] = (
                    np.random.default_rng(1).uniform(1, 2, np.shape(result)).astype(np.float32)
                )
                theirs = eval(f"lambda x, {names}, g: (a := {numpy_view}, {slope})[1]")
                compare(f"gradient of {name}", module.slope, theirs, given, rounds)


if __name__ == "__main__":
    main()
