"""`narrow`, and the vars that go on rounding what is written to them."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import repeat
from typing import Any

from mountain_goat.diagnostics import did_you_mean
from mountain_goat.elaborate import checks, coerce
from mountain_goat.elaborate.context import Context
from mountain_goat.elaborate.messages import describe
from mountain_goat.elaborate.values import (
    Meaning,
    Tensor,
    Text,
    Variable,
    is_tree,
    leaves,
    map_leaves,
    replace_tensors,
    tensors_in,
)
from mountain_goat.formats import FORMATS, WRITABLE, Format
from mountain_goat.ir import sizes
from mountain_goat.ir import tensor_ops as ops
from mountain_goat.ir.types import Narrowness, Origin, Value, element_of, shape_of, type_of

_BLOCKS = {"f32": 1} | {format.name: format.block for format in WRITABLE}


def narrow(context: Context, x: Meaning, format: Meaning) -> Meaning:
    name = format.constant if isinstance(format, Text) else None
    if name is None:
        raise context.error(f"narrow needs its format as a constant string, not {describe(format)}")
    if name not in _BLOCKS:
        help = did_you_mean(name.lower(), _BLOCKS) or f"the formats are {', '.join(_BLOCKS)}"
        raise context.error(f"cannot narrow to {name!r}", help)
    block = _BLOCKS[name]

    def if_it_fits(leaf: Meaning) -> Meaning:
        if not (isinstance(leaf, Tensor) and element_of(leaf).is_real):
            return leaf
        shape = shape_of(leaf)
        fits = name == "f32" or (len(shape) > 1 and shape[-1] == _whole_blocks(leaf, block))
        return context.builder.build(ops.Narrow, leaf, format=name) if fits else leaf

    if is_tree(x):
        narrowed: Meaning = map_leaves(if_it_fits, coerce.concrete(context, x))
        return narrowed
    value = coerce.reals(context, x)
    if block > 1:
        length = shape_of(value)[-1] if shape_of(value) else 1
        message = [f"{name} has blocks of {block}, which do not divide a last axis of ", length]
        whole = checks.compare(context, "eq", length, _whole_blocks(value, block))
        checks.require(context, whole, message)
    return context.builder.build(ops.Narrow, value, format=name)


def _whole_blocks(value: Value, block: int) -> sizes.Size:
    return sizes.floordiv((1, *shape_of(value))[-1], block) * block


def asked_format(value: Value) -> Format | None:
    """The format of `value`, if the program asked for it with `narrow`."""
    narrow = type_of(value).narrow
    return narrow.format if narrow and narrow.origin is Origin.NARROW else None


def declare(first: Meaning) -> Variable:
    def kept(leaf: Meaning) -> str:
        format = asked_format(leaf) if isinstance(leaf, Tensor) else None
        return format.name if format and format.block == 1 else ""

    formats = map_leaves(kept, first)
    return Variable(first, formats if any(leaves(formats)) else None)


def _formats(variable: Variable) -> list[Format | None]:
    """The format that the var rounds each of its tensors to, if any."""
    names: Iterable[Any] = leaves(variable.formats) if variable.formats else repeat("")
    return [
        FORMATS.get(name) for x, name in zip(leaves(variable.value), names) if isinstance(x, Tensor)
    ]


def kept_by(variables: Iterable[Variable]) -> list[Narrowness | None]:
    """The narrow format that each tensor of these vars keeps, whatever is assigned to it."""
    return [x and Narrowness(x, Origin.NARROW) for each in variables for x in _formats(each)]


def write(context: Context, variable: Variable, meaning: Meaning) -> None:
    if variable.formats:
        pairs = zip(tensors_in(meaning), _formats(variable))
        meaning = replace_tensors(meaning, (_rounded(context, *pair) for pair in pairs))
    variable.value = meaning


def _rounded(context: Context, value: Value, format: Format | None) -> Value:
    """Where only a part is new, only that is rounded, so that the update can happen in place."""
    if not format or asked_format(value) == format:
        return value
    op = value.owner
    if isinstance(op, ops.Update) or (isinstance(op, ops.Scatter) and op.kind.data == "set"):
        parts = (_rounded(context, each, format) for each in op.operands[:2])
        return context.builder.build(type(op), *parts, *op.operands[2:], **op.settings)
    return context.builder.build(ops.Narrow, value, format=format.name)
