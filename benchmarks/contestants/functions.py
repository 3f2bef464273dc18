"""Transformations and linear algebra in f64, beside jitted JAX. Arguments: THREADS [NAME...]"""

import json
import sys
import time
import timeit
from functools import partial

import jax
import numpy as np
from jax import numpy as jnp

import mountain_goat

jax.config.update("jax_enable_x64", True)
random = np.random.default_rng(0).standard_normal
SOURCE = """
import linalg
def loss(w, x, y) = sum((tanh(tanh(x @ w[0]) @ w[1]) @ w[2] - y) ** 2)
def per_example(w, x, y) = vmap(grad(loss), (none, 0, 0))(w, x, y)
def tall_jacobian(x, a, b) = jacobian(x => sin(tanh(x @ a) @ b))(x)
def cholesky(a) = linalg.cholesky(a)
def solve(a, b) = linalg.solve(a, b)
def qr(a) = linalg.qr(a)
def eigh(a) = linalg.eigh(a)
def svd(a) = linalg.svd(a)
"""


def loss(w, x, y):
    return jnp.sum((jnp.tanh(jnp.tanh(x @ w[0]) @ w[1]) @ w[2] - y) ** 2)


def tall_jacobian(x, a, b):
    return jax.jacfwd(lambda x: jnp.sin(jnp.tanh(x @ a) @ b))(x)


def positive(n):
    a = random((n, n))
    return a @ a.T / n + np.eye(n)


WEIGHTS = tuple(random(shape) / 10 for shape in ((64, 128), (128, 128), (128, 10)))
WORK = {
    "per_example": (
        jax.vmap(jax.grad(loss), (None, 0, 0)),
        (WEIGHTS, random((128, 64)), random((128, 10))),
    ),
    "tall_jacobian": (tall_jacobian, (random(20), random((20, 256)) / 5, random((256, 10000)) / 9)),
    "cholesky": (jnp.linalg.cholesky, (positive(1000),)),
    "solve": (jnp.linalg.solve, (random((1000, 1000)), random(1000))),
    "qr": (jnp.linalg.qr, (random((200, 200)),)),
    "eigh": (jnp.linalg.eigh, (positive(200),)),
    "svd": (partial(jnp.linalg.svd, full_matrices=False), (random((200, 200)),)),
}

if __name__ == "__main__":
    module = mountain_goat.compile(SOURCE, threads=int(sys.argv[1]))
    for name in sys.argv[2:] or WORK:
        function, inputs = WORK[name]
        theirs = partial(jax.jit(function), *jax.device_put(inputs))
        calls = partial(getattr(module, name), *inputs), lambda f=theirs: jax.block_until_ready(f())
        for pair in zip(*(jax.tree.leaves(call()) for call in calls)):
            np.testing.assert_allclose(*map(np.abs, pair), atol=1e-8)  # Factors' signs may differ.
        best = [np.inf, np.inf]
        for _ in range(4):
            for index, call in enumerate(calls):
                time.sleep(0.15)  # Until the other's threads have stopped spinning.
                best[index] = min(best[index], *timeit.repeat(call, number=1, repeat=5))
        print(json.dumps([name, *best]), flush=True)
