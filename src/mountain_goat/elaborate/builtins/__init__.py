"""The built-in names. A built-in is a Python function, and its signature is the language's."""

import math

from mountain_goat.elaborate.builtins import (
    batching,
    constants,
    data,
    derivatives,
    einsum,
    elementwise,
    output,
    processes,
    random,
    reductions,
    shapes,
    structure,
    text,
    tokens,
)
from mountain_goat.elaborate.values import Builtin

_FAMILIES = (
    elementwise, reductions, shapes, einsum, random, structure, derivatives, batching, data,
    constants, output, text, tokens, processes,
)  # fmt: skip
BUILTINS = {
    name: Builtin(name, function)
    for family in _FAMILIES
    for name, function in family.FUNCTIONS.items()
}

CONSTANTS: dict[str, float | None] = {
    "true": True,
    "false": False,
    "none": None,
    "pi": math.pi,
    "inf": math.inf,
}
