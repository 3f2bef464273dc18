"""Times work on `Kept` values. The ways to do it take turns, and the best round of each counts."""

import json
import sys
import time
from functools import partial

import numpy as np

import mountain_goat

ROUNDS, TRIPS, TOKENS = 7, 200, 64

EXPERTS = f"""
precision f32
def made() {{
  let w = narrow(normal(64, 1536, 576), "q8_0")
  return w, w[0]
}}
def repeated(f) {{
  var x = ones(576)
  for _ in range({TRIPS}) {{ x = tanh(f(x)[:576]) + sum(f(x)) / 1000 }}
  return x
}}
def alone(w) = repeated(x => w @ x)
def by_index(w, ids) = repeated(x => w[ids[0] + int(x[0] > 1e30)] @ x)
def by_ids(w, ids) = repeated(x => (w[ids + int(x[0] > 1e30)] @ x)[0])
"""
MATRICES, COUNTS = 64, (1, 2, 4, 8, 16)
FEW_ROWS = f"""
precision f32
def made(format) = narrow(normal({MATRICES}, 3072, 1024), format)
def fixed(w, x) {{
  var total = 0.0
  for i in range({MATRICES}) {{ total += max(x @ transpose(w[i])) }}
  return total
}}
def varying(w, x: tensor[?, 1024]) = fixed(w, x)
"""
GENERATING = """
precision f32
import llama
def open(source) = llama.open(source, "q8_0")
def new_cache(model) = llama.new_cache(model, 512)
def next(model, var cache, token, at) = argmax(llama.step(model, var cache, reshape(token, 1), at))
def generate(model, var cache, count) {
  var token = 1
  for at in range(count) { token = next(model, var cache, token, at) }
  return token
}
"""


def best(ways):
    seconds = {name: [] for name in ways}
    for _ in range(ROUNDS):
        for name, way in ways.items():
            start = time.perf_counter()
            way()
            seconds[name].append(time.perf_counter() - start)
    return {name: min(times) for name, times in seconds.items()}


def experts(threads):
    module = mountain_goat.compile(EXPERTS, threads=threads)
    (all, one), ids = module.made.keep(), np.array([0])
    ways = {
        "The matrix alone": lambda: module.alone(one),
        "By a run-time index": lambda: module.by_index(all, ids),
        "By a tensor of ids": lambda: module.by_ids(all, ids),
    }
    first, *others = (way() for way in ways.values())
    for other in others:
        np.testing.assert_allclose(other, first, rtol=1e-4)
    return {name: seconds / TRIPS for name, seconds in best(ways).items()}


def few_rows(threads, format):
    """The matrices are together far larger than any cache."""
    module = mountain_goat.compile(FEW_ROWS, threads=threads)
    w, x = module.made.keep(format), np.random.default_rng(0).normal(size=(16, 1024)).astype("f4")
    ways = {
        f"{way} {n}": partial(getattr(module, way), w, x[:n])
        for way in ("fixed", "varying")
        for n in COUNTS
    }
    assert all(np.isclose(ways[f"fixed {n}"](), ways[f"varying {n}"](), 1e-4) for n in COUNTS)
    return {name: seconds / MATRICES for name, seconds in best(ways).items()}


def tokens(threads, source):
    module = mountain_goat.compile(GENERATING, threads=threads)
    model = module.open.keep(source)
    cache = module.new_cache.keep(model)

    def from_python():
        token = 1
        for at in range(TOKENS):
            token = module.next(model, cache, token, at)
        return token

    ways = {"Mountain Goat": lambda: module.generate(model, cache, TOKENS), "Python": from_python}
    assert len({int(way()) for way in ways.values()}) == 1
    return {name: TOKENS / seconds for name, seconds in best(ways).items()}


if __name__ == "__main__":
    part, threads, *rest = sys.argv[1:]
    parts = {"experts": experts, "few_rows": few_rows, "tokens": tokens}
    print(json.dumps(parts[part](int(threads), *rest)))
