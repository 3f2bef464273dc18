"""A primitive is spread over three tables. None of them may have a gap."""

import inspect

import numpy as np
import pytest

from mountain_goat.codegen.scalars import BASELINE, RULES
from mountain_goat.ir.elementwise import PRIMITIVES, apply
from mountain_goat.transforms.slopes import SLOPES

LOWERED = {*RULES, "convert"}
"""`lower` handles conversion itself, since it alone needs the result's type."""


def has_meaning(name):
    primitive = PRIMITIVES[name]
    try:
        for element in primitive.accepts:
            operands = [np.ones(2, element)] * primitive.arity
            assert apply(name, primitive.gives or element, *operands).shape == (2,)
    except (TypeError, AssertionError):
        return False
    return True


def has_slopes(name):
    if name not in SLOPES:
        return False
    rules, arity = SLOPES[name], PRIMITIVES[name].arity
    takes = {len(inspect.signature(rule).parameters) for rule in rules if rule}
    return not rules or (len(rules) == arity and takes == {arity + 2})


@pytest.mark.parametrize("name", sorted({*PRIMITIVES, *SLOPES, *LOWERED, *BASELINE}))
def test_primitive_is_complete(name):
    assert name in PRIMITIVES, f"{name} lacks a definition in ir/elementwise.py"
    parts = {
        "a NumPy meaning in ir/elementwise.py": has_meaning(name),
        "a slope for each operand in transforms/slopes.py": has_slopes(name),
        "a lowering in codegen/scalars.py": name in LOWERED,
    }
    missing = [part for part, present in parts.items() if not present]
    assert not missing, f"{name} lacks {' and '.join(missing)}"
