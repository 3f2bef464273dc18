"""The built-in names. A built-in is a Python function, and its signature is the language's."""

import math

from mountain_goat.elaborate.builtins import (
    constants,
    data,
    elementwise,
    output,
    random,
    reductions,
    shapes,
    structure,
    text,
)
from mountain_goat.elaborate.values import Builtin

_FAMILIES = elementwise, reductions, shapes, random, structure, data, constants, output, text
_ALL = {
    name: Builtin(name, function)
    for family in _FAMILIES
    for name, function in family.FUNCTIONS.items()
}

BUILTINS = {name: builtin for name, builtin in _ALL.items() if name[0] != "_"}
LIBRARY_BUILTINS = {name: builtin for name, builtin in _ALL.items() if name[0] == "_"}
"""These are for the standard library. No doc or advice names them, so they are free to change."""

CONSTANTS: dict[str, float | None] = {
    "true": True,
    "false": False,
    "none": None,
    "pi": math.pi,
    "inf": math.inf,
}

_IN_NN = (
    "softmax", "log_softmax", "layer_norm", "rms_norm", "gelu", "softplus", "dropout",
    "cross_entropy", "attention", "sample", "silu", "linear", "rotary",
)  # fmt: skip
FOREIGN_NAMES = {
    **{name: f"import nn, and write nn.{name}" for name in _IN_NN},
    **{name: f"add `import {name}` at the top" for name in ("nn", "optim")},
    **dict.fromkeys(["np", "jnp", "torch", "math"], "built-ins need no prefix: write exp(x)"),
    **dict.fromkeys(["matmul", "dot"], "the matrix product is a @ b"),
    **dict.fromkeys(["shape", ".shape"], "size(x, axis) gives one size"),
    **{name: f"write {name.lower()}" for name in ("True", "False", "None")},
    "pow": "a power is written a ** b",
    "float": "tensor(x) makes a real",
    "randn": "normal(a, b) draws from the standard normal distribution",
    "eye": "the identity matrix is one_hot(arange(n), n)",
    "argmin": "write argmax(-x)",
    "clip": "write minimum(maximum(x, low), high)",
    "relu": "relu is built in, and needs no prefix",
    ".T": "write transpose(x)",
}
"""What to say to someone who reaches for a name from another library."""
