"""Training steps in JAX, as programs/*_steps.mg take them.

Arguments: loop|calls book|gpt FIRST ROUNDS STEPS
"""

import json
import sys
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from inputs import load_inputs
from jax_models import book_loss, gpt_loss


def book_step(state, inputs):
    w = state["weights"]
    loss, slope = jax.value_and_grad(book_loss)(w, inputs["tokens"], inputs["positions"])
    return {"weights": jax.tree.map(lambda x, g: x - 0.5 * g, w, slope), "loss": loss}


def gpt_step(state, inputs):
    tokens = inputs["tokens"][state["step"] % len(inputs["tokens"])]
    loss, slope = jax.value_and_grad(gpt_loss)(state["weights"], tokens)
    step = state["step"] + 1
    mean = jax.tree.map(lambda m, g: 0.9 * m + 0.1 * g, state["mean"], slope)
    square = jax.tree.map(lambda s, g: 0.99 * s + 0.01 * g * g, state["square"], slope)

    def adamw(x, m, s):
        move = m / (1 - 0.9**step) / (jnp.sqrt(s / (1 - 0.99**step)) + 1e-8)
        return x - 1e-3 * (move + 0.1 * x if x.ndim > 1 else move)

    weights = jax.tree.map(adamw, state["weights"], mean, square)
    return {"weights": weights, "loss": loss, "step": step, "mean": mean, "square": square}


def main() -> None:
    style, model = sys.argv[1:3]
    first, rounds, steps = map(int, sys.argv[3:])
    jax.config.update("jax_enable_x64", model == "book")
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    inputs = load_inputs(lambda x: x)
    weights = inputs.pop("weights")
    # NumPy makes the zeros: each shape that JAX made would be compiled first.
    state = {"weights": weights, "loss": weights["embed"].dtype.type(0)}
    if model == "gpt":
        zeros = partial(jax.tree.map, np.zeros_like, weights)
        state |= {"step": np.int32(0), "mean": zeros(), "square": zeros()}
    state, inputs = jax.device_put((state, inputs))
    step = book_step if model == "book" else gpt_step
    one_step = jax.jit(step, donate_argnums=0)

    @partial(jax.jit, donate_argnums=0)
    def loop(state, inputs, count):
        return jax.lax.fori_loop(0, count, lambda _, state: step(state, inputs), state)

    for count in [first] + [steps] * rounds:
        if style == "loop":
            state = loop(state, inputs, count)
        else:
            for _ in range(count):
                state = one_step(state, inputs)
        print(json.dumps({"loss": float(jax.block_until_ready(state)["loss"])}), flush=True)


if __name__ == "__main__":
    main()
