"""An operation is spread over a few tables. None of them may have a gap."""

import inspect
import re
from pathlib import Path

import numpy as np
import pytest

from mountain_goat import elaborate
from mountain_goat.codegen.scalars import BASELINE, RULES
from mountain_goat.ir import tensor_ops as ops
from mountain_goat.ir.builder import Builder
from mountain_goat.ir.elementwise import PRIMITIVES, apply
from mountain_goat.schedule.lowering import LOWERINGS
from mountain_goat.transforms.derivatives import DERIVATIVES
from mountain_goat.transforms.pullbacks import PULLBACKS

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
    if name not in DERIVATIVES:
        return False
    rules, arity = DERIVATIVES[name], PRIMITIVES[name].arity
    takes = {len(inspect.signature(rule).parameters) for rule in rules if rule}
    return not rules or (len(rules) == arity and takes == {arity + 2})


@pytest.mark.parametrize("name", sorted({*PRIMITIVES, *DERIVATIVES, *LOWERED, *BASELINE}))
def test_primitive_is_complete(name):
    assert name in PRIMITIVES, f"{name} lacks a definition in ir/elementwise.py"
    parts = {
        "a NumPy meaning in ir/elementwise.py": has_meaning(name),
        "a slope for each operand in transforms/derivatives.py": has_slopes(name),
        "a lowering in codegen/scalars.py": name in LOWERED,
    }
    missing = [part for part, present in parts.items() if not present]
    assert not missing, f"{name} lacks {' and '.join(missing)}"


STRUCTURAL = [op for op in ops.TENSOR_OPS if not issubclass(op, ops.Elementwise)]


def is_built_by_the_elaborator(op):
    """Directly, or through a method of the builder."""
    methods = inspect.getmembers(Builder, inspect.isfunction)
    named = rf"\b{op.__name__}\b"
    ways = [rf"[bB]uilder\.{n}\b" for n, f in methods if re.search(named, inspect.getsource(f))]
    sources = Path(elaborate.__file__).parent.rglob("*.py")
    return any(re.search("|".join([rf"ops\.{named}", *ways]), path.read_text()) for path in sources)


@pytest.mark.parametrize("op", STRUCTURAL, ids=lambda op: op.name)
def test_structural_operation_is_complete(op):
    parts = {
        "a result_type in ir/tensor_ops/": op.result_type is not ops.TensorOp.result_type,
        "a meaning in ir/tensor_ops/": op.meaning is not ops.TensorOp.meaning,
        "a derivative in transforms/pullbacks.py": op in PULLBACKS,
        "a lowering in schedule/lowering.py": op in LOWERINGS,
        "a name in elaborate/builtins/": is_built_by_the_elaborator(op),
    }
    missing = [part for part, present in parts.items() if not present]
    assert not missing, f"{op.name} lacks {' and '.join(missing)}"
